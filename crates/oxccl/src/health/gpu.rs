//! What a rank's health holds for the sake of calls on streams.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use super::{Health, MAX_GPU_RANKS};
use crate::call::Signature;
use crate::job::Lane;

/// The peers that a rank's kernels have waited long for, or its streams wait for. `lack_of` in the kernels.
///
/// There are flags for collectives and for sends and receives, and in each for a message and for room.
#[repr(C)]
pub(crate) struct Lacks([[[AtomicU8; MAX_GPU_RANKS]; 2]; 2]);

impl Lacks {
    /// Whether `lane` waits for `peer`.
    pub(crate) fn has(&self, lane: Lane, peer: usize) -> bool {
        let [collectives, [receives, sends]] = &self.0;
        let is_set = |flags: &[AtomicU8; MAX_GPU_RANKS]| flags[peer].load(Relaxed) != 0;
        match lane {
            Lane::Collectives => collectives.iter().any(is_set),
            Lane::To(to) => to == peer && is_set(sends),
            Lane::From(from) => from == peer && is_set(receives),
        }
    }
}

/// A rank's collectives in host memory. It begins each only once its collectives on streams have ended.
///
/// Ranks agree on their count even where call numbers tell nothing, because only the GPU has counted replays.
#[repr(C)]
pub(crate) struct HostCalls {
    count: AtomicU64,
    latest: [AtomicU64; 3],
}

impl HostCalls {
    /// The caller holds the host executor's lock.
    #[inline]
    pub(crate) fn note(&self, Signature { number, count, terms }: Signature) {
        self.latest.iter().zip([number, count, terms]).for_each(|(word, value)| word.store(value, Relaxed));
        // Pairs with the load in `beyond`.
        self.count.store(self.count.load(Relaxed) + 1, Release);
    }

    /// The latest, if there are more than `other` has. Its fields may be of different calls while the rank goes on.
    pub(crate) fn beyond(&self, other: &Self) -> Option<Signature> {
        (self.count.load(Acquire) > other.count.load(Relaxed)).then(|| {
            let [number, count, terms] = self.latest.each_ref().map(|word| word.load(Relaxed));
            Signature { number, count, terms }
        })
    }
}

impl Health {
    /// Gives the rest of its number to a collective's signature from a kernel, which counts in 32 bits.
    pub(crate) fn widen(&self, signature: Signature) -> Signature {
        if !signature.is_collective() {
            return signature;
        }
        let known = self.calls.load(Relaxed).max(self.gpu_calls.load(Relaxed));
        let number = nearest(signature.number as u32, known);
        self.gpu_calls.fetch_max(number, Relaxed);
        Signature { number, ..signature }
    }
}

/// The number that ends in `low` and is nearest to `known`.
fn nearest(low: u32, known: u64) -> u64 {
    known.checked_add_signed(low.wrapping_sub(known as u32).cast_signed().into()).unwrap_or(low.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_widened_across_a_wrap_either_way() {
        let wrap = 1 << 32;
        for (number, known) in [(5, 1000), (wrap + 5, wrap - 5), (wrap - 5, wrap + 5), (wrap, wrap), (wrap - 5, 0)] {
            assert_eq!(nearest(number as u32, known), number);
        }
    }
}
