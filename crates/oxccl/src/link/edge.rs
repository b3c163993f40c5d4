//! A bounded first-in first-out queue of messages from one rank to another, in memory that both map.
//! All zeros is an empty edge. Counters wrap.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::sync::{AtomicU32, AtomicU64, fence};

/// How many messages an edge holds. A power of two, so that positions survive the counters' wrapping.
pub(crate) const DEPTH: usize = 4;

/// Data up to this size travels in the same cache lines as its flag.
pub(crate) const INLINE_BYTES: usize = 216;

/// What a message says about itself. The edge does not look inside.
pub(crate) type Header = [u64; 4];

/// Keeps a value to a pair of cache lines, which some CPUs fetch together.
#[derive(Default)]
#[repr(C, align(128))]
pub(crate) struct Line<T>(T);

impl<T> Deref for Line<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

#[repr(C, align(128))]
struct Cell {
    /// Low half: the message's number, from 1. High half: how many messages its sender had released
    /// on the edge that runs the other way, which saves reading that edge's `released`.
    stamp: AtomicU64,
    header: [AtomicU64; 4],
    inline: UnsafeCell<[u8; INLINE_BYTES]>,
}

impl Default for Cell {
    fn default() -> Self {
        Self { stamp: AtomicU64::default(), header: Default::default(), inline: UnsafeCell::new([0; INLINE_BYTES]) }
    }
}

/// The shared part of an edge.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Edge {
    cells: [Cell; DEPTH],
    /// How many messages the receiver is done with.
    released: Line<AtomicU32>,
    /// 1 while the receiver may be reading the sender's own memory.
    borrowing: Line<AtomicU32>,
    /// 1 from the receiver's refusal until the sender's answer.
    refusal: Line<AtomicU32>,
}

// SAFETY: `inline` is reached only through raw pointers, whose users follow the protocol.
unsafe impl Sync for Edge {}

impl Edge {
    fn cell(&self, position: u32) -> &Cell {
        &self.cells[position as usize % DEPTH]
    }

    /// The receiver calls this, then checks that the sender has not failed, and only then reads a loan.
    /// The fence pairs with that of [`Self::is_borrowing`], so one of the two sees the other.
    pub(crate) fn start_borrowing(&self) {
        self.borrowing.store(1, Relaxed);
        fence(SeqCst);
    }

    /// `Release` pairs with the `Acquire` of [`Self::is_borrowing`].
    pub(crate) fn stop_borrowing(&self) {
        self.borrowing.store(0, Release);
    }

    /// Once a sender that has seen itself failed gets `false`, the receiver has left its memory for good.
    pub(crate) fn is_borrowing(&self) -> bool {
        fence(SeqCst);
        self.borrowing.load(Acquire) != 0
    }

    /// The receiver cannot reach the data of its next message, and reads no more until the sender has answered.
    /// `Release` pairs with the `Acquire` of [`Self::has_refused`].
    pub(crate) fn refuse(&self) {
        self.refusal.store(1, Release);
    }

    /// Whether there is a refusal that is yet to be answered.
    pub(crate) fn has_refused(&self) -> bool {
        self.refusal.load(Acquire) != 0
    }

    /// Between a refusal and its answer, the sender may change the header at an [outstanding](Sender::outstanding)
    /// `position`.
    pub(crate) fn amend(&self, position: usize, change: impl FnOnce(Header) -> Header) {
        let words = &self.cells[position % DEPTH].header;
        let header = change(words.each_ref().map(|word| word.load(Relaxed)));
        words.iter().zip(header).for_each(|(word, value)| word.store(value, Relaxed));
    }

    /// Publishes the amended messages. `Release` pairs with the receiver's `Acquire` in [`Self::has_refused`].
    pub(crate) fn answer_refusal(&self) {
        self.refusal.store(0, Release);
    }
}

/// The sender's own view of an edge.
#[derive(Default)]
pub(crate) struct Sender {
    sent: u32,
    released: u32,
}

impl Sender {
    /// The positions of the messages that are not known to be released.
    #[inline]
    pub(crate) fn outstanding(&self) -> std::ops::Range<usize> {
        let first = self.released as usize % DEPTH;
        first..first + self.sent.wrapping_sub(self.released) as usize
    }

    /// Whether a message can be posted, as far as is known.
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.outstanding().len() < DEPTH
    }

    /// The receiver's own word on how many messages it has released, for [`Self::acknowledge`].
    pub(crate) fn poll(&self, edge: &Edge) -> u32 {
        // Pairs with the store in `Receiver::release`.
        edge.released.load(Acquire)
    }

    /// Notes that `released` messages are released, and returns the positions that this frees.
    /// Old news and nonsense free none.
    #[inline]
    pub(crate) fn acknowledge(&mut self, released: u32) -> std::ops::Range<usize> {
        let (outstanding, freed) = (self.outstanding(), released.wrapping_sub(self.released) as usize);
        if freed > outstanding.len() {
            return 0..0;
        }
        self.released = released;
        outstanding.start..outstanding.start + freed
    }

    /// Where the next message's inline data goes. It may be written while there is room.
    #[inline]
    pub(crate) fn inline(&self, edge: &Edge) -> *mut u8 {
        edge.cell(self.sent).inline.get().cast()
    }

    /// Publishes a message and all that was written before it. `back` is this rank's end of the edge
    /// that runs the other way.
    #[inline]
    pub(crate) fn post(&mut self, edge: &Edge, header: Header, back: &Receiver) {
        debug_assert!(self.has_room());
        let cell = edge.cell(self.sent);
        for (word, value) in cell.header.iter().zip(header) {
            word.store(value, Relaxed);
        }
        self.sent = self.sent.wrapping_add(1);
        // Pairs with the load in `Receiver::peek`.
        cell.stamp.store(u64::from(self.sent) | u64::from(back.received) << 32, Release);
    }
}

/// The receiver's own view of an edge.
#[derive(Default)]
pub(crate) struct Receiver {
    received: u32,
}

impl Receiver {
    /// If the next message is there, what it acknowledges of the edge that runs the other way.
    #[inline]
    pub(crate) fn peek(&self, edge: &Edge) -> Option<u32> {
        let stamp = edge.cell(self.received).stamp.load(Acquire);
        (stamp as u32 == self.received.wrapping_add(1)).then_some((stamp >> 32) as u32)
    }

    /// The header and the inline data of the message that [`Self::peek`] found.
    #[inline]
    pub(crate) fn open(&self, edge: &Edge) -> (Header, *const u8) {
        let cell = edge.cell(self.received);
        (cell.header.each_ref().map(|word| word.load(Relaxed)), cell.inline.get().cast_const().cast())
    }

    /// Gives the message's cell, and whatever it points to, back to the sender.
    #[inline]
    pub(crate) fn release(&mut self, edge: &Edge) {
        self.received = self.received.wrapping_add(1);
        edge.released.store(self.received, Release);
    }
}

/// An edge and its ends after `count` messages were sent and released, for tests that wrap the counters.
/// Those are not in this file, which the `loom` test compiles too.
#[cfg(test)]
pub(crate) fn after(count: u32) -> (Edge, Sender, Receiver) {
    let mut edge = Edge { released: Line(AtomicU32::new(count)), ..Edge::default() };
    for old in count.saturating_sub(DEPTH as u32)..count {
        edge.cells[old as usize % DEPTH].stamp = AtomicU64::new(u64::from(old + 1));
    }
    (edge, Sender { sent: count, released: count }, Receiver { received: count })
}
