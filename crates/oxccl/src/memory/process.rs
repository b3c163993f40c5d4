//! Telling processes apart, forked children included.
//!
//! Nothing here uses `Once` or a lock: a child has only the thread that forked, and would wait for ever on the others.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};
use std::time::SystemTime;

use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};

/// Names a process. Unlike a pid, it is not reused and means the same in every namespace.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub(crate) struct ProcessId(pub(super) [u8; 16]);

impl ProcessId {
    pub(crate) fn current() -> Self {
        *Self::in_memory()
    }

    /// The current one, where it stays for as long as the process lives.
    pub(super) fn in_memory() -> &'static Self {
        static CURRENT: PerProcess<ProcessId> = PerProcess::new();
        CURRENT.get_or_insert_with(Self::draw)
    }

    fn draw() -> Self {
        // The ID must be unique but need not be secret, so the rest will do where the kernel has no randomness.
        let mut random = [0u8; 32];
        let _ = getrandom(&mut random, GetRandomFlags::NONBLOCK);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut id = [0; 16];
        blake3::Hasher::new()
            .update(&random)
            .update(&now.as_nanos().to_le_bytes())
            .update(&std::process::id().to_le_bytes())
            .update(&random.as_ptr().addr().to_le_bytes())
            .finalize_xof()
            .fill(&mut id);
        Self(id)
    }
}

/// Functions to run around every `fork`. Threads that race to install them may each succeed, so they must bear being
/// run twice.
pub(crate) struct ForkHooks {
    installed: AtomicBool,
    before: Hook,
    in_parent: Hook,
    in_child: Hook,
}

type Hook = Option<extern "C" fn()>;

impl ForkHooks {
    pub(crate) const fn new(before: Hook, in_parent: Hook, in_child: Hook) -> Self {
        Self { installed: AtomicBool::new(false), before, in_parent, in_child }
    }

    pub(crate) fn install(&self) {
        // Acquire pairs with the Release below: whoever skips the call knows that it has been made.
        if self.installed.load(Ordering::Acquire) {
            return;
        }
        let for_c = |hook: Hook| hook.map(|hook| hook as unsafe extern "C" fn());
        // SAFETY: the hooks are safe functions, and the C library forgets them if this library is unloaded.
        if unsafe { libc::pthread_atfork(for_c(self.before), for_c(self.in_parent), for_c(self.in_child)) } == 0 {
            self.installed.store(true, Ordering::Release);
        }
    }
}

/// Greater in a child than in its parent. Relaxed needs no partner: it changes only while a process has one thread.
static GENERATION: AtomicU64 = AtomicU64::new(0);

extern "C" fn next_generation() {
    GENERATION.fetch_add(1, Ordering::Relaxed);
}

/// Tells the process that made a value from the children that inherit it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ForkGuard {
    generation: u64,
}

impl ForkGuard {
    pub(crate) fn new() -> Self {
        static HOOKS: ForkHooks = ForkHooks::new(None, None, Some(next_generation));
        HOOKS.install();
        Self { generation: GENERATION.load(Ordering::Relaxed) }
    }

    /// Whether this is a child forked since the guard was made.
    #[inline]
    pub(crate) fn forked(self) -> bool {
        GENERATION.load(Ordering::Relaxed) != self.generation
    }
}

/// A static that is empty again in a forked child. The parent's value, with any lock in it, is left where it lies.
pub(crate) struct PerProcess<T> {
    latest: AtomicPtr<(ForkGuard, T)>,
    shares: PhantomData<T>,
}

impl<T: Send + Sync + 'static> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self { latest: AtomicPtr::new(ptr::null_mut()), shares: PhantomData }
    }

    #[inline]
    fn load(&self) -> Option<&'static (ForkGuard, T)> {
        // SAFETY: a published entry is never changed or freed. Acquire pairs with the Release that published it.
        unsafe { self.latest.load(Ordering::Acquire).as_ref() }
    }

    /// This process's value.
    #[inline]
    pub(super) fn get(&self) -> Option<&'static T> {
        self.load().filter(|(guard, _)| !guard.forked()).map(|(_, value)| value)
    }

    /// This process's value, or else that of its nearest ancestor with one.
    pub(super) fn latest(&self) -> Option<&'static T> {
        self.load().map(|(_, value)| value)
    }

    /// Racing threads may each `make` a value; all get the same one back.
    pub(crate) fn get_or_insert_with(&self, make: impl FnOnce() -> T) -> &'static T {
        let seen = match self.load() {
            Some((guard, value)) if !guard.forked() => return value,
            inherited => inherited.map_or(ptr::null(), ptr::from_ref).cast_mut(),
        };
        let mine = Box::into_raw(Box::new((ForkGuard::new(), make())));
        // Release pairs with the Acquire in `load`, and with the one here in a thread that loses.
        let winner = match self.latest.compare_exchange(seen, mine, Ordering::Release, Ordering::Acquire) {
            Ok(_) => mine,
            Err(winner) => {
                // SAFETY: `mine` is the box from above, and was never published.
                drop(unsafe { Box::from_raw(mine) });
                winner
            }
        };
        // SAFETY: `winner` is a published entry, and those are never changed or freed.
        unsafe { &(*winner).1 }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;
    use crate::memory::child::in_child;

    #[test]
    fn a_guard_trips_in_children_only() {
        let guard = ForkGuard::new();
        in_child(|| {
            let own = ForkGuard::new();
            assert!(guard.forked() && !own.forked());
            in_child(|| assert!(guard.forked() && own.forked()));
        });
        assert!(!guard.forked());
    }

    #[test]
    fn threads_share_an_id_and_a_child_gets_its_own() {
        let parent = ProcessId::current();
        in_child(|| assert!(ProcessId::current() != parent && ProcessId::current() == ProcessId::current()));
        assert_eq!(thread::spawn(ProcessId::current).join().unwrap(), parent);
    }

    #[test]
    fn threads_that_race_to_make_a_value_get_the_same_one() {
        let (cell, both_making) = (PerProcess::new(), Barrier::new(2));
        let get = |value| *cell.get_or_insert_with(|| (both_making.wait(), value).1);
        thread::scope(|scope| {
            let other = scope.spawn(|| get(1));
            assert_eq!(get(2), other.join().unwrap());
        });
    }
}
