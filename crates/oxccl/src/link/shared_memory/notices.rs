//! Short messages that one rank writes and all others read. A rank then writes a few cache lines once, where edges
//! would have it write them once for every peer. A notice may also hold a *share* for each peer, who reads only that.
//!
//! Nothing here says when a notice has been read. In a call in which every rank pins one and reads everyone's, a rank
//! that has read all of one round knows that all have read the round before. Other calls use [feeds](super::feeds).

use std::cell::UnsafeCell;
use std::mem::offset_of;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use oxccl_fold::prefetch;

use super::cache;
use crate::call::Signature;

/// The most data in a notice.
pub(crate) const NOTICE_BYTES: usize = 2048;

/// How much of a notice's data can share the stamp's cache line.
const BESIDE_STAMP: usize = 32;
const _: () = assert!(offset_of!(Notice, data) + BESIDE_STAMP == cache::LINE);

/// The room that so many `shares` of so many `bytes` take in a notice.
#[inline]
pub(crate) fn shared_bytes(shares: usize, bytes: usize) -> usize {
    shares * bytes.next_multiple_of(8)
}

#[inline]
fn share_offset(writer: usize, reader: usize, bytes: usize) -> usize {
    shared_bytes(reader - usize::from(reader > writer), bytes)
}

/// Copies `data` unless it was built in its `place`.
///
/// # Safety
///
/// Both have so many `bytes`.
#[inline]
unsafe fn fill(place: *mut u8, data: *const u8, bytes: usize) {
    if data != place.cast_const() {
        // SAFETY: the caller's promise.
        unsafe { place.copy_from(data, bytes) };
    }
}

/// All zeros is none. It has a page to itself, which keeps the readers' prefetchers from taking the next one's lines.
#[repr(C, align(4096))]
struct Notice {
    /// Its round, from 1. The writer's `Release` pairs with the readers' `Acquire`.
    stamp: AtomicU64,
    signature: [AtomicU64; 3],
    data: UnsafeCell<[u8; BESIDE_STAMP + NOTICE_BYTES]>,
}

impl Notice {
    #[inline]
    fn start(&self) -> *const u8 {
        ptr::from_ref(self).cast()
    }

    /// Where it has data of so many `bytes`. Unless all fits beside the stamp, that line is left alone, since readers
    /// that poll would take it away between the data's store and the stamp's.
    #[inline]
    fn data(&self, bytes: usize) -> *mut u8 {
        self.data.get().cast::<u8>().wrapping_add(if bytes > BESIDE_STAMP { BESIDE_STAMP } else { 0 })
    }
}

/// One rank's view of its host's notices. Ranks go by their local numbers, and each has so many `ROUNDS` of them. It
/// needs one that may still be read, one to write, and one whose lines it claims meanwhile. That one is so many `AHEAD`
/// of the next, which readers may be polling already.
pub(crate) struct Notices<const ROUNDS: usize = 4, const AHEAD: usize = 0> {
    of_all: NonNull<[[Notice; ROUNDS]]>,
    own: usize,
    /// How many of each rank's notices this rank is done with, or for itself, has pinned.
    rounds: Vec<u64>,
    /// The call that its last one was for.
    last_call: Option<u64>,
    /// How many shares its next one has so far.
    shares: usize,
}

// SAFETY: `of_all` stands for a shared reference, and the data is reached only through raw pointers.
unsafe impl<const ROUNDS: usize, const AHEAD: usize> Send for Notices<ROUNDS, AHEAD> {}

impl<const ROUNDS: usize, const AHEAD: usize> Notices<ROUNDS, AHEAD> {
    pub(super) const BYTES_PER_RANK: usize = size_of::<[Notice; ROUNDS]>();

    /// # Safety
    ///
    /// The page at `start` begins [`Self::BYTES_PER_RANK`] for each of the `ranks`, which outlive this.
    pub(super) unsafe fn new(start: NonNull<u8>, own: usize, ranks: usize) -> Self {
        let of_all = NonNull::slice_from_raw_parts(start.cast(), ranks);
        Self { of_all, own, rounds: vec![0; ranks], last_call: None, shares: 0 }
    }

    #[inline]
    fn next(&self, rank: usize) -> &Notice {
        self.later(rank, 0)
    }

    #[inline]
    fn later(&self, rank: usize, rounds: usize) -> &Notice {
        // SAFETY: by the promise made to `new`. Any contents are valid, and what peers write is atomic or in a cell.
        let of_all = unsafe { self.of_all.as_ref() };
        &of_all[rank][(self.rounds[rank] as usize + rounds) % ROUNDS]
    }

    #[inline]
    fn peers(&self) -> usize {
        self.rounds.len() - 1
    }

    /// Whether two ranks answer each other. Several readers lose by the hints that speed that up, and so does a feed.
    #[inline]
    fn is_dialogue(&self) -> bool {
        AHEAD == 0 && self.peers() == 1
    }

    /// Where to build this rank's next notice, of so many `bytes`.
    #[inline]
    pub(super) fn blank(&self, bytes: usize) -> *mut u8 {
        assert!(bytes <= NOTICE_BYTES);
        let notice = self.next(self.own);
        if self.is_dialogue() {
            // The peer may be polling it, and this lets the wait for it overlap with the data's.
            prefetch::for_writing(notice.start());
        }
        notice.data(bytes)
    }

    /// Shows a call's message to all, unless it is there already.
    ///
    /// # Safety
    ///
    /// `data` has so many `bytes`, and nobody reads the blank notice: this rank has read all of the last round, or its
    /// feed has room.
    #[inline]
    pub(crate) unsafe fn pin(&mut self, signature: Signature, data: *const u8, bytes: usize) {
        if self.last_call.replace(signature.number) == Some(signature.number) {
            return;
        }
        // SAFETY: the caller's promise.
        unsafe { fill(self.blank(bytes), data, bytes) };
        self.publish(signature, bytes);
    }

    /// Where to build the share of `reader` in this rank's next notice.
    #[inline]
    pub(super) fn blank_share(&self, reader: usize, bytes: usize) -> *mut u8 {
        self.blank(shared_bytes(self.peers(), bytes)).wrapping_add(share_offset(self.own, reader, bytes))
    }

    /// Adds the share of `reader`, and shows the notice once it has those of all others.
    ///
    /// # Safety
    ///
    /// As for [`Self::pin`].
    #[inline]
    pub(super) unsafe fn add_share(&mut self, signature: Signature, reader: usize, data: *const u8, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { fill(self.blank_share(reader, bytes), data, bytes) };
        self.shares += 1;
        if self.shares == self.peers() {
            self.shares = 0;
            self.publish(signature, shared_bytes(self.peers(), bytes));
        }
    }

    /// Shows each other rank its share of `data`.
    ///
    /// # Safety
    ///
    /// As for [`Self::pin`], with so many `bytes` for each rank.
    #[inline]
    pub(crate) unsafe fn pin_shares(&mut self, signature: Signature, data: *const u8, bytes: usize) {
        let own = self.own;
        for reader in (0..self.rounds.len()).filter(|&reader| reader != own) {
            // SAFETY: the caller's promise.
            unsafe { self.add_share(signature, reader, data.add(reader * bytes), bytes) };
        }
    }

    #[inline]
    fn publish(&mut self, signature: Signature, bytes: usize) {
        let notice = self.next(self.own);
        let Signature { number, count, terms } = signature;
        notice.signature.iter().zip([number, count, terms]).for_each(|(word, value)| word.store(value, Relaxed));
        notice.stamp.store(self.rounds[self.own] + 1, Release);
        if self.is_dialogue() {
            cache::hand_on(notice.data(bytes), bytes);
            prefetch::hand_on(notice.start());
        }
        self.rounds[self.own] += 1;
        // Later calls are likely to be as long.
        let later = self.later(self.own, AHEAD);
        if AHEAD > 0 || self.is_dialogue() {
            prefetch::for_writing(later.start());
        }
        cache::claim(later.data(bytes), bytes);
    }

    #[inline]
    pub(crate) fn has_come(&self, rank: usize) -> bool {
        self.next(rank).stamp.load(Acquire) == self.rounds[rank] + 1
    }

    /// The notice that [has come](Self::has_come), with its data unless that cannot be `bytes` long.
    #[inline]
    pub(crate) fn read(&self, rank: usize, bytes: usize) -> (Signature, Option<*const u8>) {
        self.read_part(rank, bytes, 0, bytes)
    }

    /// The same for this rank's share of it.
    #[inline]
    pub(crate) fn read_share(&self, rank: usize, bytes: usize) -> (Signature, Option<*const u8>) {
        self.read_part(rank, shared_bytes(self.peers(), bytes), share_offset(rank, self.own, bytes), bytes)
    }

    /// The `bytes` at `offset`, in data that is `whole` bytes long.
    #[inline]
    fn read_part(&self, rank: usize, whole: usize, offset: usize, bytes: usize) -> (Signature, Option<*const u8>) {
        let notice = self.next(rank);
        let [number, count, terms] = notice.signature.each_ref().map(|word| word.load(Relaxed));
        let data = (whole <= NOTICE_BYTES).then(|| notice.data(whole).wrapping_add(offset).cast_const());
        if let Some(data) = data {
            prefetch::for_reading(data);
            cache::fetch(data, bytes);
        }
        (Signature { number, count, terms }, data)
    }

    /// How many notices of `rank` this rank is done with, or for itself, has pinned.
    #[inline]
    pub(super) fn count(&self, rank: usize) -> u64 {
        self.rounds[rank]
    }

    /// Is done with the one that has come.
    #[inline]
    pub(super) fn pass(&mut self, rank: usize) {
        self.rounds[rank] += 1;
    }

    /// Is done with everyone's in the round that it has pinned last.
    #[inline]
    pub(crate) fn pass_all(&mut self) {
        let round = self.rounds[self.own];
        self.rounds.fill(round);
    }
}
