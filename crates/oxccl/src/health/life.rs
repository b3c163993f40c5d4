//! A word in shared memory that the kernel changes when a process ends, however it ends.
//!
//! It is a robust futex that the monitor's thread holds. Unlike a socket, it costs no descriptor, no forked child
//! inherits it, and it is released before the process's memory and its GPU are torn down, which can take seconds.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

/// `FUTEX_OWNER_DIED` in `linux/futex.h`.
const ENDED: u32 = 1 << 30;

/// 0, then the holder's thread ID, then [`ENDED`].
#[repr(transparent)]
pub(super) struct Life(AtomicU32);

/// `robust_list_head`. The list is in private memory, so no peer can bend it.
#[repr(C)]
struct Head {
    first: *const Entry,
    /// From an entry to its word.
    offset: isize,
    pending: *const Entry,
}

#[repr(C)]
struct Entry {
    next: Cell<*const Head>,
}

/// Gives the thread its former list back, and ends the life.
struct Holder<'a> {
    life: &'a Life,
    former: *const Head,
}

impl Life {
    /// If so, the holder's process has written all that it did before it began to end.
    pub(super) fn has_ended(&self) -> bool {
        // Pairs with the store in `drop`, or with the kernel's.
        self.0.load(Acquire) & ENDED != 0
    }

    /// Lasts until `body` or this thread ends. `body` is told whether the kernel will report the latter.
    pub(super) fn hold(&self, body: impl FnOnce(bool)) {
        let entry = Entry { next: Cell::new(ptr::null()) };
        let offset = self.0.as_ptr().expose_provenance().wrapping_sub(ptr::from_ref(&entry).addr()).cast_signed();
        let head = Head { first: &entry, offset, pending: ptr::null() };
        entry.next.set(&head);
        self.0.store(rustix::thread::gettid().as_raw_pid().cast_unsigned(), Release);

        let (mut former, mut len) = (ptr::null::<Head>(), 0usize);
        // SAFETY: the first call writes one pointer and one length. The list that the second names stays in this frame
        // until `_holder`, which is dropped first, has put the former one back.
        let is_watched = unsafe {
            libc::syscall(libc::SYS_get_robust_list, 0, &raw mut former, &raw mut len);
            libc::syscall(libc::SYS_set_robust_list, &raw const head, size_of::<Head>()) == 0
        };
        let _holder = Holder { life: self, former };
        body(is_watched);
    }
}

impl Drop for Holder<'_> {
    fn drop(&mut self) {
        self.life.0.store(ENDED, Release);
        // SAFETY: the C library's list, or null, which the kernel takes for an empty one.
        unsafe { libc::syscall(libc::SYS_set_robust_list, self.former, size_of::<Head>()) };
    }
}
