//! Memory that the runner and all ranks of a job share, which works whoever is stopped or dead.

use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::time::{ClockId, clock_gettime};

/// The most ranks of a job that uses the board.
const RANKS: usize = 64;

#[repr(C)]
struct Cells {
    /// When the last fault began, in nanoseconds of the monotonic clock.
    fault: AtomicU64,
    /// How many of the orders that each rank waits for have been carried out.
    obeyed: [AtomicU64; RANKS],
    /// How many meetings the first rank has come to that the second has a part in.
    arrivals: [[AtomicU64; RANKS]; RANKS],
}

pub struct Board(NonNull<Cells>);

// SAFETY: it holds only atomics.
unsafe impl Sync for Board {}

impl Board {
    pub fn create() -> OwnedFd {
        let file = memfd_create("test-board", MemfdFlags::CLOEXEC).unwrap();
        ftruncate(&file, size_of::<Cells>() as u64).unwrap();
        file
    }

    pub fn map(file: impl AsFd) -> Self {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choice.
        let cells = unsafe { mmap(ptr::null_mut(), size_of::<Cells>(), access, MapFlags::SHARED, file, 0) };
        Self(NonNull::new(cells.unwrap().cast()).unwrap())
    }

    fn cells(&self) -> &Cells {
        // SAFETY: it is mapped until `self` is dropped, and any bits are valid atomics.
        unsafe { self.0.as_ref() }
    }

    pub fn mark_fault(&self) {
        self.cells().fault.store(now().as_nanos() as u64, SeqCst);
    }

    pub fn since_fault(&self) -> Option<Duration> {
        let then = self.cells().fault.load(SeqCst);
        (then != 0).then(|| now() - Duration::from_nanos(then))
    }

    pub fn obeyed(&self, rank: usize) -> &AtomicU64 {
        &self.cells().obeyed[rank]
    }

    pub fn arrivals(&self, of: usize, to_meet: usize) -> &AtomicU64 {
        &self.cells().arrivals[of][to_meet]
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the cells any more.
        unsafe { munmap(self.0.as_ptr().cast(), size_of::<Cells>()) }.unwrap();
    }
}

fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap()
}
