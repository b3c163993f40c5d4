//! The link between the ranks of a host. A message carries its data, or says where the receiver finds it: in a slot
//! of the sender's, in a [gift](gifts) or, as a [loan](loans), in the sender's own buffer, from which the
//! receiver may have to [pull](pulls) it. A short one for all is a [notice](notices), or in a [feed](feeds).

mod cache;
mod feeds;
mod file;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
mod gifts;
mod loans;
mod notices;
mod place;
mod pulls;
#[cfg(test)]
mod tests;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr;

use oxccl_plan::{Capacity, EDGE_DEPTH, SHARED_EDGE_DEPTH};

use self::feeds::Feeds;
use self::file::{Edges, File, Layout};
use self::gifts::Gifts;
pub(crate) use self::loans::Neighbour;
use self::notices::Notices;
pub(crate) use self::notices::{NOTICE_BYTES, shared_bytes};
pub(crate) use self::place::Place;
use self::pulls::Pulls;
use super::edge::{DEPTH, INLINE_BYTES, Receiver, Sender};
use super::slots::Slots;
use super::{Awaited, Incoming, Link, Outgoing, Port, Tenure, Traffic};
use crate::Result;
use crate::call::Signature;
use crate::memory::heap;

const _: () = assert!(DEPTH >= EDGE_DEPTH && DEPTH == SHARED_EDGE_DEPTH);

/// What this rank knows of one port.
struct Ends {
    sender: Sender,
    receiver: Receiver,
    /// Where the data of each outstanding message is, and how long.
    held: [(Place, usize); DEPTH],
    gifts: Gifts,
    /// The gift that the open message is in.
    opened: Option<u8>,
    pulls: Pulls,
}

/// A port, by the numbers that the file uses.
#[derive(Clone, Copy)]
struct Seat {
    local: usize,
    channel: usize,
    /// Where its `Ends` are.
    index: usize,
}

pub(crate) struct SharedMemory {
    file: File,
    /// This rank's local number.
    own: usize,
    /// The ranks that share the file, and for every rank its place among them or else `usize::MAX`.
    members: Vec<usize>,
    locals: Vec<usize>,
    neighbours: Vec<Neighbour>,
    one_process: bool,
    ends: Vec<Ends>,
    /// In `file`, and in the order of `ends`.
    edges: Vec<Edges>,
    notices: Notices,
    feeds: Feeds,
    /// By traffic, the slots and the one that was last given out.
    slots: [Slots; 2],
    given: [u32; 2],
}

impl SharedMemory {
    /// Makes the file for a host of so many ranks.
    pub(crate) fn create_file(ranks: usize, capacity: Capacity) -> Result<OwnedFd> {
        Layout::new(ranks, capacity).create_file()
    }

    /// The link of `rank` among `ranks` to the `members` of its host, which are in order and include it.
    pub(crate) fn new(
        file: BorrowedFd,
        capacity: Capacity,
        (rank, ranks): (usize, usize),
        members: Vec<(usize, Neighbour)>,
    ) -> Result<Self> {
        let (members, neighbours): (Vec<_>, Vec<_>) = members.into_iter().unzip();
        let layout = Layout::new(members.len(), capacity);
        let mut locals = vec![usize::MAX; ranks];
        members.iter().enumerate().for_each(|(local, &member)| locals[member] = local);
        let own = locals[rank];
        let ends = |index| Ends {
            sender: Sender::default(),
            receiver: Receiver::default(),
            held: [(Place::Inline, 0); DEPTH],
            // Only the first channel has any, where the index is the peer's local number.
            gifts: Gifts::new(layout.has_gifts && index < layout.ranks, own, index),
            opened: None,
            pulls: Pulls::default(),
        };
        let file = File::map(file, layout)?;
        // SAFETY: they are kept, and dropped, with the file.
        let edges = |index| unsafe { file.edges(index / layout.ranks, own, index % layout.ranks) };
        // SAFETY: likewise.
        let (notices, feeds) = unsafe { file.notices(own) };
        Ok(Self {
            edges: (0..layout.channels * layout.ranks).map(edges).collect(),
            notices,
            feeds,
            file,
            own,
            members,
            locals,
            one_process: neighbours.iter().all(|neighbour| matches!(neighbour, Neighbour::SameProcess)),
            neighbours,
            ends: (0..layout.channels * layout.ranks).map(ends).collect(),
            slots: layout.slots.map(Slots::new),
            given: [0; 2],
        })
    }

    #[inline]
    pub(crate) fn reaches(&self, peer: usize) -> bool {
        self.locals[peer] != usize::MAX
    }

    /// What [`Port::NOTICES`] and [`Port::SHARES`] stand for.
    #[inline]
    pub(crate) fn notices(&mut self) -> &mut Notices {
        &mut self.notices
    }

    /// What [`Port::FEED`] stands for.
    #[inline]
    pub(crate) fn feeds(&mut self) -> &mut Feeds {
        &mut self.feeds
    }

    #[inline]
    fn seat(&self, port: Port) -> Seat {
        let (local, channel) = (self.locals[port.peer], port.channel());
        Seat { local, channel, index: channel * self.members.len() + local }
    }

    #[inline]
    fn acknowledge(&mut self, seat: Seat, released: u32) {
        let ends = &mut self.ends[seat.index];
        for position in ends.sender.acknowledge(released) {
            if let (Place::Slot(slot), _) = ends.held[position % DEPTH] {
                self.slots[seat.channel % 2].release(slot);
            }
        }
    }

    /// Reads how many messages the peer has released, which costs a cache miss.
    fn refresh(&mut self, seat: Seat) {
        let released = self.ends[seat.index].sender.poll(self.edges[seat.index].to());
        self.acknowledge(seat, released);
    }

    #[inline(always)]
    pub(crate) fn has_arrived(&mut self, port: Port) -> bool {
        match port.stripe {
            Port::NOTICES | Port::SHARES => return self.notices.has_come(self.locals[port.peer]),
            Port::FEED => return self.feeds.notices.has_come(self.locals[port.peer]),
            _ => {}
        }
        let seat = self.seat(port);
        let news = self.ends[seat.index].receiver.peek(self.edges[seat.index].from());
        news.inspect(|&released| self.acknowledge(seat, released)).is_some()
    }

    /// Like [`Link::slot`], for a message that goes to no other port.
    #[inline]
    pub(crate) fn slot_for_one(&mut self, port: Port, bytes: usize) -> *mut u8 {
        if port.stripe >= Port::NOTICES {
            return self.slot(port, bytes);
        }
        assert!(bytes <= self.file.layout.slot_bytes[port.traffic as usize]);
        let seat = self.seat(port);
        match self.ends[seat.index].gifts.next() {
            Some(gift) => self.file.gift(self.own, seat.local, gift),
            None => self.slot(port, bytes),
        }
    }

    /// Starts to take the cell for the next message, of so many `bytes`, from the receiver's cache.
    #[inline]
    pub(crate) fn claim_cell(&self, port: Port, bytes: usize) {
        if bytes <= INLINE_BYTES {
            let index = self.seat(port).index;
            cache::claim(self.ends[index].sender.inline(self.edges[index].to()), bytes);
        }
    }

    /// The slot that holds this `data`. Several peers can read one, so it may be there already.
    ///
    /// # Safety
    ///
    /// The data can be read.
    unsafe fn fill_slot(&mut self, port: Port, data: *const u8, bytes: usize) -> u32 {
        let traffic = port.traffic as usize;
        if data != self.file.slot(port.traffic, self.own, self.given[traffic]) {
            // SAFETY: the caller's promise. The slot is free, and `slot` has checked that it is long enough.
            unsafe { self.slot(port, bytes).copy_from(data, bytes) };
        }
        self.slots[traffic].hold(self.given[traffic]);
        self.given[traffic]
    }
}

impl Link for SharedMemory {
    #[inline(always)]
    fn has_room(&mut self, port: Port) -> bool {
        match port.stripe {
            Port::NOTICES | Port::SHARES => return true,
            Port::FEED => return self.feeds.has_room(self.locals[port.peer]),
            _ => {}
        }
        let seat = self.seat(port);
        if !self.ends[seat.index].sender.has_room() {
            self.refresh(seat);
        }
        self.ends[seat.index].sender.has_room()
    }

    #[inline]
    fn slot(&mut self, port: Port, bytes: usize) -> *mut u8 {
        match port.stripe {
            Port::NOTICES => return self.notices.blank(bytes),
            Port::SHARES => return self.notices.blank_share(self.locals[port.peer], bytes),
            Port::FEED => return self.feeds.notices.blank(bytes),
            _ => {}
        }
        let traffic = port.traffic as usize;
        assert!(bytes <= self.file.layout.slot_bytes[traffic]);
        self.given[traffic] = self.slots[traffic].next();
        self.file.slot(port.traffic, self.own, self.given[traffic])
    }

    #[inline(always)]
    unsafe fn post(&mut self, port: Port, message: Outgoing) {
        let Outgoing { signature, data, bytes, tenure } = message;
        match port.stripe {
            // SAFETY: the caller's promise.
            Port::NOTICES => return unsafe { self.notices.pin(signature, data, bytes) },
            // SAFETY: likewise.
            Port::SHARES => return unsafe { self.notices.add_share(signature, self.locals[port.peer], data, bytes) },
            // SAFETY: likewise.
            Port::FEED => return unsafe { self.feeds.notices.pin(signature, data, bytes) },
            _ => {}
        }
        let seat = self.seat(port);
        let is_in = |gift| self.file.gift(self.own, seat.local, gift).cast_const() == data;
        let place = match tenure {
            _ if bytes <= INLINE_BYTES => Place::Inline,
            Tenure::Lent(Some(place @ Place::Heap(_))) => place,
            Tenure::Lent(Some(place)) if !self.ends[seat.index].pulls.is_refused => place,
            _ => match self.ends[seat.index].gifts.give(is_in) {
                Some(gift) => Place::Gift(gift),
                // SAFETY: the caller's promise.
                None => Place::Slot(unsafe { self.fill_slot(port, data, bytes) }),
            },
        };
        let (ends, edge) = (&mut self.ends[seat.index], self.edges[seat.index].to());
        if place == Place::Inline {
            // SAFETY: there is room, so the cell is ours, and the data is short enough for it.
            unsafe { ends.sender.inline(edge).copy_from_nonoverlapping(data, bytes) };
        }
        ends.held[ends.sender.outstanding().end % DEPTH] = (place, bytes);
        ends.sender.post(edge, place.header(signature), &ends.receiver);
    }

    #[inline]
    unsafe fn has_message(&mut self, port: Port, awaited: &Awaited) -> bool {
        // SAFETY: the caller's promise.
        self.has_arrived(port) && (port.stripe >= Port::NOTICES || unsafe { self.pull(self.seat(port), awaited) })
    }

    #[inline(always)]
    fn open(&mut self, port: Port, bytes: usize) -> (Signature, Option<Incoming>) {
        let pinned =
            |(signature, data): (_, Option<_>)| (signature, data.map(|data| Incoming { data, is_lent: false }));
        match port.stripe {
            Port::NOTICES => return pinned(self.notices.read(self.locals[port.peer], bytes)),
            Port::SHARES => return pinned(self.notices.read_share(self.locals[port.peer], bytes)),
            Port::FEED => return pinned(self.feeds.notices.read(self.locals[port.peer], bytes)),
            _ => {}
        }
        let Seat { local, index, .. } = self.seat(port);
        let (header, inline) = self.ends[index].receiver.open(self.edges[index].from());
        let (signature, place) = Place::of_header(header);
        let incoming = place.and_then(|place| {
            let data = match (place, &mut self.neighbours[local]) {
                (Place::Inline, _) if bytes <= INLINE_BYTES => inline,
                (Place::Slot(slot), _) if (slot as usize) < self.file.layout.slots[port.traffic as usize] => {
                    self.file.slot(port.traffic, local, slot)
                }
                (Place::Gift(gift), _) if self.ends[index].gifts.may_take(gift) => {
                    self.ends[index].opened = Some(gift);
                    self.file.gift(self.own, local, gift)
                }
                (Place::Heap(offset), Neighbour::OtherProcess(heap, _)) => heap.resolve(offset, bytes)?,
                (Place::Heap(offset), Neighbour::SameProcess) => heap::address_of(offset, bytes)?,
                (Place::Address(address), Neighbour::SameProcess) => ptr::with_exposed_provenance(address),
                (Place::Address(_), _) => ptr::with_exposed_provenance(self.ends[index].pulls.landed?),
                _ => return None,
            };
            Some(Incoming { data, is_lent: place.is_loan() })
        });
        (signature, incoming)
    }

    #[inline(always)]
    fn release(&mut self, port: Port) {
        match port.stripe {
            Port::NOTICES | Port::SHARES => return self.notices.pass(self.locals[port.peer]),
            Port::FEED => {
                self.feeds.pass(self.locals[port.peer]);
                return;
            }
            _ => {}
        }
        let index = self.seat(port).index;
        let ends = &mut self.ends[index];
        if let Some(gift) = ends.opened.take() {
            ends.gifts.take(gift);
        }
        ends.pulls.landed = None;
        ends.receiver.release(self.edges[index].from());
    }

    fn peek(&mut self, port: Port) -> Option<Signature> {
        self.has_arrived(port).then(|| self.open(port, 0).0)
    }

    fn unsettled(&mut self, traffic: Traffic, peer: Option<usize>) -> Option<usize> {
        self.borrower(traffic, peer)
    }

    fn recall(&mut self) {
        self.await_borrowers();
    }
}
