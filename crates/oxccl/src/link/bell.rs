//! How a rank's threads sleep, and how anyone wakes them.
//!
//! A sleeper arms the bell and then looks for news once more; a ringer publishes its news and then
//! looks at the bell. Both have a `SeqCst` fence between the two, so at least one sees the other.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::sync::{self, AtomicU32, fence};

/// Odd while a thread sleeps or is about to. A ring makes it even, and different from before.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct Bell(AtomicU32);

/// The state of a bell that has not rung since it was armed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Armed(u32);

impl Bell {
    /// Announces a sleep. The caller must look for news after this and before it sleeps.
    pub(crate) fn arm(&self) -> Armed {
        let armed = self.0.fetch_or(1, Relaxed) | 1;
        fence(SeqCst);
        Armed(armed)
    }

    /// Sleeps until the bell has rung since it was `armed`, at most for `limit`, and perhaps for less.
    pub(crate) fn sleep(&self, armed: Armed, limit: Duration) {
        sync::sleep(&self.0, armed.0, limit);
    }

    /// Wakes any sleeper, even one that a ringer owes a wake-up and will never give it, being stopped or dead.
    #[cfg_attr(test, allow(dead_code))]
    pub(crate) fn shake(&self) {
        sync::wake(&self.0);
    }

    /// Wakes all who sleep on these bells, to see what this thread has written. Makes no system call,
    /// and writes nothing, where nobody sleeps.
    pub(crate) fn ring<'a>(bells: impl IntoIterator<Item = &'a Self>) {
        fence(SeqCst);
        for Self(word) in bells {
            let seen = word.load(Relaxed);
            // Whoever beats us to the change does the waking.
            if seen & 1 == 1 && word.compare_exchange(seen, seen.wrapping_add(1), Relaxed, Relaxed).is_ok() {
                sync::wake(word);
            }
        }
    }
}
