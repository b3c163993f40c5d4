//! What a rank posts for the other ranks of its host. They can read it while it is stopped, and after it is gone.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::life::Life;
use super::record::Records;

pub(super) const BULLETIN_BYTES: usize = 8 << 10;
const VERDICT_BYTES: usize = 4 << 10;
/// A writer that is stopped half-way never finishes.
const READINGS: usize = 8;

/// Nothing but integers that are atomic, and valid when zero.
#[repr(C, align(128))]
pub(super) struct Board {
    pub records: Records,
    pub life: Life,
    /// Counts the monitor's ticks.
    pub beats: AtomicU32,
    /// Not 0 if a peer would like a fresh bulletin. It guards no memory.
    pub wanted: AtomicU32,
    pub bulletin: Sheet<{ BULLETIN_BYTES / 8 }>,
    /// Written once, before the roster's failure flag names this rank.
    pub verdict: Sheet<{ VERDICT_BYTES / 8 }>,
}

/// An encoded value with one writer at a time. Readers decode their own copy, so they trust nothing in it.
#[repr(C)]
pub(super) struct Sheet<const WORDS: usize> {
    /// Odd while it is being written.
    edition: AtomicU32,
    len: AtomicU32,
    words: [AtomicU64; WORDS],
}

impl<const WORDS: usize> Sheet<WORDS> {
    /// A value that does not fit leaves the sheet unreadable.
    pub(super) fn write(&self, value: &impl Serialize) {
        let bytes = postcard::to_stdvec(value).ok().filter(|bytes| bytes.len() <= 8 * WORDS).unwrap_or_default();
        let edition = self.edition.load(Relaxed) | 1;
        self.edition.store(edition, Relaxed);
        // Pairs with the fence in `read`: who sees a new word also sees that the edition has changed.
        fence(Release);
        self.len.store(bytes.len() as u32, Relaxed);
        for (word, part) in self.words.iter().zip(bytes.chunks(8)) {
            word.store(u64::from_le_bytes(std::array::from_fn(|at| part.get(at).copied().unwrap_or(0))), Relaxed);
        }
        // Pairs with the load in `edition`.
        self.edition.store(edition.wrapping_add(1), Release);
    }

    pub(super) fn edition(&self) -> u32 {
        self.edition.load(Acquire)
    }

    pub(super) fn read<T: DeserializeOwned>(&self) -> Option<T> {
        for _ in 0..READINGS {
            let (edition, len) = (self.edition(), self.len.load(Relaxed) as usize);
            let bytes: Vec<u8> =
                self.words.iter().flat_map(|word| word.load(Relaxed).to_le_bytes()).take(len).collect();
            fence(Acquire);
            if edition.is_multiple_of(2) && self.edition.load(Relaxed) == edition {
                return postcard::from_bytes(&bytes).ok();
            }
            std::thread::yield_now();
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sheet() -> Sheet<8> {
        Sheet { edition: AtomicU32::new(u32::MAX - 9), len: AtomicU32::new(0), words: Default::default() }
    }

    #[test]
    fn a_reader_never_gets_a_mixture_of_two_values() {
        let (sheet, done) = (sheet(), std::sync::atomic::AtomicBool::new(false));
        std::thread::scope(|threads| {
            threads.spawn(|| {
                (0..20_000).for_each(|round| sheet.write(&vec![round as u8; 1 + round % 60]));
                done.store(true, Release);
            });
            while !done.load(Acquire) {
                let value = sheet.read::<Vec<u8>>().unwrap_or_default();
                assert!(value.iter().all(|&byte| byte == value[0]), "{value:?}");
            }
        });
        assert_eq!(sheet.read(), Some(vec![19_999u32 as u8; 20]));
    }

    #[test]
    fn a_blank_overlong_or_unfinished_sheet_has_no_value() {
        let sheet = sheet();
        assert_eq!(sheet.read::<Vec<u8>>(), None);
        sheet.write(&vec![1u8; 64]);
        assert_eq!(sheet.read::<Vec<u8>>(), None);
        sheet.write(&vec![1u8; 63]);
        sheet.len.store(u32::MAX, Relaxed);
        assert_eq!(sheet.read(), Some(vec![1u8; 63]));
        sheet.edition.fetch_add(1, Relaxed);
        assert_eq!(sheet.read::<Vec<u8>>(), None);
    }
}
