//! [Notices](super::notices) for short broadcasts, whose root hears nothing back and may run far ahead.
//!
//! Each reader shows how many it has read of each rank's feed. It does so only now and then, since a root that is out
//! of room keeps taking that cache line away.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::notices::Notices;

const ROUNDS: usize = 32;
/// Readers that have caught up poll the next notice, and would take its lines back.
const AHEAD: usize = 2;
/// How many notices may be unread. The places after them are claimed meanwhile.
pub(super) const FEED_DEPTH: u64 = (ROUNDS - 1 - AHEAD) as u64;
/// A reader shows its count whenever that is a multiple of this.
pub(super) const RECEIPT_PERIOD: u64 = 8;
/// Counts in a pair of cache lines, which is the least that a reader has to itself.
const COUNTS_PER_LINE: usize = 16;

/// One rank's view of its host's feeds. Ranks go by their local numbers.
pub(crate) struct Feeds {
    pub notices: Notices<ROUNDS, AHEAD>,
    /// A row for each reader, with a count for each writer.
    receipts: NonNull<[AtomicU64]>,
    own: usize,
    /// What each rank was last seen to have read of this one's feed.
    read: Vec<u64>,
}

// SAFETY: `receipts` stands for a shared reference.
unsafe impl Send for Feeds {}

impl Feeds {
    /// How many receipts a reader has room for.
    fn row(ranks: usize) -> usize {
        ranks.next_multiple_of(COUNTS_PER_LINE)
    }

    /// The room that the feeds of so many `ranks` take.
    pub(super) fn bytes(ranks: usize) -> usize {
        ranks * (Notices::<ROUNDS>::BYTES_PER_RANK + Self::row(ranks) * size_of::<AtomicU64>())
    }

    /// # Safety
    ///
    /// The page at `start` begins [`Self::bytes`], which outlive this.
    pub(super) unsafe fn new(start: NonNull<u8>, own: usize, ranks: usize) -> Self {
        // SAFETY: the notices come first, and the receipts are within the bytes.
        let (notices, receipts) =
            unsafe { (Notices::new(start, own, ranks), start.add(ranks * Notices::<ROUNDS>::BYTES_PER_RANK)) };
        let receipts = NonNull::slice_from_raw_parts(receipts.cast(), ranks * Self::row(ranks));
        Self { notices, receipts, own, read: vec![0; ranks] }
    }

    #[inline]
    fn receipt(&self, reader: usize, writer: usize) -> &AtomicU64 {
        // SAFETY: by the promise made to `new`. Any contents are valid.
        let receipts = unsafe { self.receipts.as_ref() };
        &receipts[reader * Self::row(self.read.len()) + writer]
    }

    /// Whether `reader` is done with the notice that this rank's next one replaces.
    #[inline]
    pub(super) fn has_room(&mut self, reader: usize) -> bool {
        let pinned = self.notices.count(self.own);
        if pinned.wrapping_sub(self.read[reader]) >= FEED_DEPTH {
            // Pairs with the store in `pass`.
            self.read[reader] = self.receipt(reader, self.own).load(Acquire);
        }
        pinned.wrapping_sub(self.read[reader]) < FEED_DEPTH
    }

    /// Whether every reader [leaves room](Self::has_room).
    #[inline]
    pub(crate) fn has_room_everywhere(&mut self) -> bool {
        // Asking them all lets the cache misses overlap.
        (0..self.read.len()).fold(true, |all, reader| all & (reader == self.own || self.has_room(reader)))
    }

    /// Is done with the notice that has come, and says whether the writer can see that.
    #[inline]
    pub(crate) fn pass(&mut self, writer: usize) -> bool {
        self.notices.pass(writer);
        let count = self.notices.count(writer);
        let shows = count.is_multiple_of(RECEIPT_PERIOD);
        if shows {
            self.receipt(self.own, writer).store(count, Release);
        }
        shows
    }
}
