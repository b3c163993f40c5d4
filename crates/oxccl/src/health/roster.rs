//! The failure flag and every rank's status, in memory that all ranks of a host, and their GPUs, map. The boards of the
//! host's ranks follow, which no GPU sees.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::board::Board;
use super::cause::Report;
use super::gpu::{HostCalls, Lacks};
use crate::Result;
use crate::link::{Bell, Line};
use crate::memory::{self, Mapping};

/// The most ranks that a communicator with GPUs has on one host: a kernel keeps a set of them in a word.
pub(crate) const MAX_GPU_RANKS: usize = 64;
/// One lane for collectives, and one to and one from each peer.
pub(crate) const GPU_LANES: usize = 1 + 2 * MAX_GPU_RANKS;

/// What a rank shows its peers.
#[repr(C)]
pub(crate) struct Status {
    /// 0, or a [`Departure`](super::Departure).
    pub gone: AtomicU32,
    /// What the first of this rank's kernels to fail found.
    pub gpu_report: Report,
    pub bell: Line<Bell>,
    /// For each lane, the word that a stream waits on.
    pub gpu_bells: Line<[AtomicU32; GPU_LANES]>,
    pub gpu_lacks: Lacks,
    pub host_calls: Line<HostCalls>,
}

type Failure = Line<AtomicU32>;

/// A mapping of the roster.
pub(crate) struct Roster {
    mapping: Arc<Mapping>,
    ranks: usize,
    boards: Mapping,
    members: usize,
}

impl Roster {
    fn len(ranks: usize) -> usize {
        (size_of::<Failure>() + ranks * size_of::<Status>()).next_multiple_of(rustix::param::page_size())
    }

    /// For a host with so many `members` among the `ranks`.
    pub(crate) fn create_file(ranks: usize, members: usize) -> Result<OwnedFd> {
        memory::create_file("oxccl-roster", Self::len(ranks) + members * size_of::<Board>())
    }

    pub(crate) fn new(file: BorrowedFd, ranks: usize, members: usize) -> Result<Self> {
        let boards = Mapping::new(file, Self::len(ranks), members * size_of::<Board>(), true)?;
        Ok(Self { mapping: Arc::new(Mapping::new(file, 0, Self::len(ranks), true)?), ranks, boards, members })
    }

    /// By local rank.
    #[inline]
    pub(super) fn boards(&self) -> &[Board] {
        // SAFETY: the page-aligned mapping holds so many, and they hold nothing but atomics.
        unsafe { std::slice::from_raw_parts(self.boards.as_ptr().cast(), self.members) }
    }

    pub(crate) fn mapping(&self) -> &Arc<Mapping> {
        &self.mapping
    }

    /// 0, or one more than the rank whose board says why the communicator failed.
    pub(crate) fn failure(&self) -> &AtomicU32 {
        // SAFETY: the page-aligned mapping starts with the flag.
        unsafe { &*self.mapping.as_ptr().cast::<Failure>() }
    }

    pub(crate) fn statuses(&self) -> &[Status] {
        // SAFETY: `ranks` statuses follow the flag, aligned like it. They hold nothing but atomics.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr().cast::<Failure>().add(1).cast(), self.ranks) }
    }
}
