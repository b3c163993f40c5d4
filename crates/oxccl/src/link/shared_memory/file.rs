//! The unnamed file that all ranks of a host map: an edge for each ordered pair of ranks and each channel, then
//! every rank's notices, their feeds, their slots, and every pair's gifts. It is sparse, so a page is committed when it
//! is first used. Ranks go by their local numbers.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::NonNull;

use oxccl_plan::{Capacity, SHORT_MESSAGE_BYTES};

use super::feeds::Feeds;
use super::gifts::GIFTS;
use super::notices::Notices;
use crate::Result;
use crate::link::Traffic;
use crate::link::edge::{DEPTH, Edge};
use crate::memory::{self, Mapping};

pub(super) const PAGE: usize = 4096;

/// Where things lie in the file. The arrays are by traffic.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub ranks: usize,
    pub channels: usize,
    /// One for every message that a rank's edges can hold.
    pub slots: [usize; 2],
    pub slot_bytes: [usize; 2],
    /// Collectives have them where no network takes a share of the memory.
    pub has_gifts: bool,
    notices: usize,
    feeds: usize,
    pub first_slot: usize,
}

impl Layout {
    pub(super) fn new(ranks: usize, capacity: Capacity) -> Self {
        let (channels, per_stripe) = (2 * capacity.stripes, DEPTH * (ranks - 1));
        let notices = (channels * ranks * ranks * size_of::<Edge>()).next_multiple_of(PAGE);
        let feeds = notices + ranks * <Notices>::BYTES_PER_RANK;
        Self {
            ranks,
            channels,
            slots: [capacity.stripes * per_stripe, per_stripe],
            slot_bytes: [capacity.long_message_bytes, SHORT_MESSAGE_BYTES],
            has_gifts: capacity.stripes == 1,
            notices,
            feeds,
            first_slot: (feeds + Feeds::bytes(ranks)).next_multiple_of(PAGE),
        }
    }

    pub(super) fn create_file(&self) -> Result<OwnedFd> {
        memory::create_file("oxccl-links", self.len())
    }

    fn slot(&self, traffic: Traffic, owner: usize, slot: usize) -> usize {
        let [collective, point_to_point] = [0, 1].map(|traffic| self.slots[traffic] * self.slot_bytes[traffic]);
        let first = self.first_slot + owner * (collective + point_to_point);
        first + traffic as usize * collective + slot * self.slot_bytes[traffic as usize]
    }

    #[inline]
    fn gift(&self, (lower, higher): (usize, usize), gift: usize) -> usize {
        let pair = higher * (higher - 1) / 2 + lower;
        self.slot(Traffic::Collective, self.ranks, pair * GIFTS + gift)
    }

    fn len(&self) -> usize {
        if self.has_gifts { self.gift((0, self.ranks), 0) } else { self.slot(Traffic::Collective, self.ranks, 0) }
    }
}

/// The edges to a peer and from it, found once.
pub(super) struct Edges([NonNull<Edge>; 2]);

// SAFETY: they stand for shared references, and an edge is `Sync`.
unsafe impl Send for Edges {}

impl Edges {
    #[inline]
    pub(super) fn to(&self) -> &Edge {
        // SAFETY: the file is still mapped, by the promise made to `File::edges`.
        unsafe { self.0[0].as_ref() }
    }

    #[inline]
    pub(super) fn from(&self) -> &Edge {
        // SAFETY: as above.
        unsafe { self.0[1].as_ref() }
    }
}

pub(super) struct File {
    mapping: Mapping,
    pub layout: Layout,
}

impl File {
    pub(super) fn map(file: BorrowedFd, layout: Layout) -> Result<Self> {
        Ok(Self { mapping: Mapping::new(file, 0, layout.len(), true)?, layout })
    }

    /// # Safety
    ///
    /// They are not used once this is dropped.
    pub(super) unsafe fn edges(&self, channel: usize, own: usize, peer: usize) -> Edges {
        Edges([self.edge(channel, own, peer).into(), self.edge(channel, peer, own).into()])
    }

    /// # Safety
    ///
    /// They are not used once this is dropped.
    pub(super) unsafe fn notices(&self, own: usize) -> (Notices, Feeds) {
        let Layout { notices, feeds, ranks, .. } = self.layout;
        // SAFETY: the layout gives each whole pages of the mapping, which is not at address 0.
        unsafe {
            let start = NonNull::new_unchecked(self.mapping.as_ptr());
            (Notices::new(start.add(notices), own, ranks), Feeds::new(start.add(feeds), own, ranks))
        }
    }

    pub(super) fn edge(&self, channel: usize, from: usize, to: usize) -> &Edge {
        let Layout { ranks, channels, .. } = self.layout;
        let index = (channel * ranks + from) * ranks + to;
        assert!(index < channels * ranks * ranks);
        // SAFETY: the mapping is page-aligned, and starts with that many edges. An edge is valid with any
        // contents, and all of it is atomic or in an `UnsafeCell`.
        unsafe { &*self.mapping.as_ptr().cast::<Edge>().add(index) }
    }

    #[inline]
    pub(super) fn slot(&self, traffic: Traffic, owner: usize, slot: u32) -> *mut u8 {
        self.mapping.as_ptr().wrapping_add(self.layout.slot(traffic, owner, slot as usize))
    }

    /// One of the pair of `a` and `b`, which differ.
    #[inline]
    pub(super) fn gift(&self, a: usize, b: usize, gift: u8) -> *mut u8 {
        self.mapping.as_ptr().wrapping_add(self.layout.gift((a.min(b), a.max(b)), gift.into()))
    }
}
