//! What a rank has found to be wrong, before it has looked for what lies behind that.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use super::{Health, Trail};
use crate::call::Signature;

#[derive(Clone, Debug)]
pub(crate) enum Cause {
    Mismatch {
        peer: usize,
        expected: Signature,
        found: Signature,
    },
    Gone {
        peer: usize,
    },
    Unreadable {
        peer: usize,
    },
    Unresponsive {
        peer: usize,
        after: Duration,
    },
    Timeout {
        trail: Trail,
        after: Duration,
    },
    /// The driver refused to put the rank's part of a call on its stream.
    Launch,
    /// The rank could not connect to `peer`, or if that is itself, could not take calls.
    Unreachable {
        peer: usize,
        reason: String,
    },
}

/// A kernel's cause as words: its code (0 until it is filed), the peer, and two signatures. `Report` in the kernels.
#[repr(C)]
pub(crate) struct Report {
    code: AtomicU64,
    words: [AtomicU64; 7],
}

impl Report {
    pub(super) fn is_filed(&self) -> bool {
        self.code.load(Relaxed) != 0
    }

    /// `None` for nonsense.
    pub(super) fn read(&self, health: &Health) -> Option<Cause> {
        // Pairs with the kernel's fence before it stores the code.
        let code = self.code.load(Acquire);
        let [peer, details @ ..] = self.words.each_ref().map(|word| word.load(Relaxed));
        let peer = usize::try_from(peer).ok().filter(|&peer| peer < health.ranks)?;
        let signature =
            |at: usize| health.widen(Signature { number: details[at], count: details[at + 1], terms: details[at + 2] });
        match code {
            1 => Some(Cause::Mismatch { peer, expected: signature(0), found: signature(3) }),
            2 => Some(Cause::Gone { peer }),
            3 => Some(Cause::Unreadable { peer }),
            _ => None,
        }
    }
}
