//! An all-gather over the tree: notes go up to rank 0, and all of them come down to everyone.
//!
//! A rank takes in all that it is to get before it passes any on. Linux lets a user have only `ulimit -n` descriptors
//! in flight, so senders may have to wait, and that way they wait only for ranks that are reading.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::message::{Failure, MAX_FILES_PER_NOTE, MAX_NOTE_LEN, Message, Note};
use super::tree::{News, Patience, Tree};
use crate::net::{Interests, MAX_FILES_PER_MESSAGE};

pub(super) type Entry = (Note, Vec<OwnedFd>);

/// One exchange, as one rank sees it.
pub(super) struct Exchange<'a> {
    pub(super) tree: &'a mut Tree,
    pub(super) ranks: usize,
    pub(super) patience: Patience<'a>,
}

impl Exchange<'_> {
    /// Gives `read` each rank's entry, in rank order. Returns once that has succeeded on all ranks.
    pub(super) fn run(mut self, mine: Entry, read: impl FnMut(Entry) -> Result<(), Failure>) -> Result<(), Failure> {
        let (parent, children) = (self.tree.parent(), self.tree.children());
        let mut entries = self.collect(children.clone())?;
        entries.push(mine);
        if !parent.is_empty() {
            self.deliver(&std::mem::take(&mut entries), parent.clone())?;
            entries = self.collect(parent.clone())?;
        }
        entries.sort_by_key(|(note, _)| note.rank);
        if let Some(rank) = (0..self.ranks).find(|&rank| entries.get(rank).is_none_or(|(note, _)| note.rank != rank)) {
            return Err(Failure::unreadable(rank));
        }
        if let Some((surplus, _)) = entries.get(self.ranks) {
            return Err(Failure::unreadable(surplus.rank));
        }
        self.deliver(&entries, children.clone())?;
        entries.into_iter().try_for_each(read)?;

        self.expect(children, &Message::Ready)?;
        parent.clone().try_for_each(|to| self.tree.send(to, &Message::Ready, &[], self.patience.deadline))?;
        self.expect(parent, &Message::Done)?;
        self.tree.release_children();
        Ok(())
    }

    fn collect(&mut self, from: Range<usize>) -> Result<Vec<Entry>, Failure> {
        let (mut awaited, mut entries): (Vec<_>, _) = (from.collect(), Vec::new());
        while !awaited.is_empty() {
            let (index, message, files) = self.next(&awaited)?;
            let (notes, is_last) = match message {
                Message::Notes { notes, is_last } if entries.len() + notes.len() <= self.ranks => (notes, is_last),
                _ => return Err(Failure::unreadable(self.tree.relatives[index].rank)),
            };
            let mut files = files.into_iter();
            for note in notes {
                let own = files.by_ref().take(note.files).collect();
                entries.push((note, own));
            }
            if is_last {
                awaited.retain(|&other| other != index);
            } else {
                self.tree.send(index, &Message::Received, &[], self.patience.deadline)?;
            }
        }
        Ok(entries)
    }

    /// A batch at a time, which a socket can hold, so that this rank is listening if the other is slow.
    fn deliver(&mut self, entries: &[Entry], to: Range<usize>) -> Result<(), Failure> {
        let mut rest = if to.is_empty() { &[] } else { entries };
        while !rest.is_empty() {
            let (notes, files) = take_batch(&mut rest);
            let message = Message::Notes { notes, is_last: rest.is_empty() };
            to.clone().try_for_each(|index| self.tree.send(index, &message, &files, self.patience.deadline))?;
            if !rest.is_empty() {
                self.expect(to.clone(), &Message::Received)?;
            }
        }
        Ok(())
    }

    fn expect(&mut self, from: Range<usize>, expected: &Message) -> Result<(), Failure> {
        let mut awaited: Vec<_> = from.collect();
        while !awaited.is_empty() {
            let (index, message, _) = self.next(&awaited)?;
            if message != *expected {
                return Err(Failure::unreadable(self.tree.relatives[index].rank));
            }
            awaited.retain(|&other| other != index);
        }
        Ok(())
    }

    /// The next message from one of the `awaited`. Any relative that fails, leaves or speaks out of turn is an error.
    fn next(&mut self, awaited: &[usize]) -> Result<(usize, Message, Vec<OwnedFd>), Failure> {
        loop {
            return match self.tree.listen(awaited, &mut self.patience, Interests::default())? {
                None => continue,
                Some(News::Lost(_, failure) | News::Said(_, Message::Failed(failure), _)) => Err(failure),
                Some(News::Said(index, message, files)) if awaited.contains(&index) => Ok((index, message, files)),
                Some(News::Said(index, ..)) => Err(Failure::unreadable(self.tree.relatives[index].rank)),
            };
        }
    }
}

fn take_batch<'a>(entries: &mut &'a [Entry]) -> (Vec<Note>, Vec<BorrowedFd<'a>>) {
    let (mut notes, mut files, mut len) = (Vec::new(), Vec::new(), 0);
    while files.len() + MAX_FILES_PER_NOTE <= MAX_FILES_PER_MESSAGE && len < MAX_NOTE_LEN {
        let Some((note, own)) = entries.split_off_first() else { break };
        notes.push(note.clone());
        files.extend(own.iter().map(AsFd::as_fd));
        len += size_of::<Note>() + note.bytes.len();
    }
    (notes, files)
}
