//! The pinned memory through which a rank's kernels and its monitor talk. `Ledger` in `kernels/abi.cuh` says what each
//! field means.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use oxccl_plan::Kind;

use crate::call::Signature;
use crate::health::GPU_LANES;
use crate::job::Lane;
use crate::memory::Mapping;

pub(super) const NOTES: usize = 32;
const DOUBTED: u64 = 1 << 32;
const LOW_56: u64 = (1 << 56) - 1;

#[repr(C)]
struct Cells {
    notes: [[AtomicU64; 4]; NOTES],
    stalls: [[AtomicU64; 2]; GPU_LANES],
    doubted_turn: AtomicU64,
    doubt: [AtomicU64; 7],
}

/// One of the last collectives that kernels have begun.
#[derive(Clone, Copy)]
pub(super) struct Note {
    /// The low bits of its turn.
    pub turn: u32,
    /// It has only the low 32 bits of its number.
    pub signature: Signature,
}

impl Note {
    /// How many turns it is after `turn`, which is near.
    fn after(self, turn: u32) -> i32 {
        let unknown_bits = 32 - (8 + NOTES.ilog2());
        (self.turn.wrapping_sub(turn) << unknown_bits).cast_signed() >> unknown_bits
    }
}

pub(super) struct Ledger(Arc<Mapping>);

impl Ledger {
    pub(super) fn bytes() -> usize {
        size_of::<Cells>().next_multiple_of(rustix::param::page_size())
    }

    /// # Safety
    ///
    /// `memory` has [`Self::bytes`], and nothing but this rank's kernels, which have yet to start, will use it.
    pub(super) unsafe fn new(memory: Arc<Mapping>) -> Self {
        // SAFETY: the caller's promise. The memory may have served another rank before.
        unsafe { memory.as_ptr().write_bytes(0, size_of::<Cells>()) };
        Self(memory)
    }

    fn cells(&self) -> &Cells {
        // SAFETY: the page-aligned memory is long enough, and the cells are all atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// Changes with each long wait of `lane`.
    pub(super) fn stall_mark(&self, lane: Lane) -> u64 {
        self.cells().stalls[lane.index()][1].load(Relaxed)
    }

    /// Of the last send or receive that had to wait in `lane`.
    pub(super) fn stalled_transfer(&self, lane: Lane) -> Signature {
        let call = self.cells().stalls[lane.index()][0].load(Relaxed);
        Signature { number: 0, count: call & LOW_56, terms: Kind::Send as u64 | call >> 56 << 8 }
    }

    /// The turn of `note`, if it is the last in which the first stripe had to wait.
    pub(super) fn stalled_turn(&self, note: Note) -> Option<u32> {
        Some(self.cells().stalls[Lane::Collectives.index()][0].load(Relaxed) as u32).filter(|&t| note.after(t) == 0)
    }

    /// In no order, and without one that is being written.
    fn notes(&self) -> impl Iterator<Item = Note> {
        self.cells().notes.iter().enumerate().filter_map(|(place, [words @ .., _])| {
            let read = || words.each_ref().map(|word| word.load(Relaxed));
            // The laps repeat within a pause of this thread, so they alone would not rule a torn note out.
            let words = Some(read()).filter(|&words| words != [0; 3] && words == read())?;
            let (laps, [number, count, terms]) = (words.map(|word| (word >> 56) as u8), words.map(|w| w & LOW_56));
            let turn = (usize::from(laps[0].wrapping_sub(1)) * NOTES + place) as u32;
            (laps == [laps[0]; 3]).then_some(Note { turn, signature: Signature { number, count, terms } })
        })
    }

    /// The oldest first.
    pub(super) fn history(&self) -> Vec<Note> {
        let mut notes = Vec::from_iter(self.notes());
        let any = notes.first().map_or(0, |note| note.turn);
        notes.sort_by_key(|note| note.after(any));
        notes
    }

    pub(super) fn latest_note(&self) -> Option<Note> {
        self.notes().reduce(|latest, note| if note.after(latest.turn) > 0 { note } else { latest })
    }

    /// Has the kernel that is stuck in `turn` report this mismatch, unless `peer` has taken that turn too. Says whether
    /// the doubt is new.
    pub(super) fn doubt(&self, turn: u32, peer: usize, expected: Signature, found: Signature) -> bool {
        let (cells, turn) = (self.cells(), DOUBTED | u64::from(turn));
        if cells.doubted_turn.load(Relaxed) == turn {
            return false;
        }
        let signatures = [expected, found].map(|Signature { number, count, terms }| [number, count, terms]);
        let words = [peer as u64].into_iter().chain(signatures.into_iter().flatten());
        cells.doubt.iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
        // Pairs with the load in the kernels' `examine_peer`.
        cells.doubted_turn.store(turn, Release);
        true
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;
    use std::os::fd::AsFd;

    use super::*;
    use crate::cuda::abi::assert_compiles;

    #[test]
    fn the_kernel_sees_the_same_ledger() {
        let mut source = "#include \"abi.cuh\"\n".to_owned();
        for (expression, value) in [
            ("NOTES", NOTES),
            ("DOUBTED", DOUBTED as usize),
            ("sizeof(Ledger)", size_of::<Cells>()),
            ("__builtin_offsetof(Ledger, stalls)", offset_of!(Cells, stalls)),
            ("__builtin_offsetof(Ledger, doubt.turn)", offset_of!(Cells, doubted_turn)),
            ("__builtin_offsetof(Ledger, doubt.peer)", offset_of!(Cells, doubt)),
        ] {
            source += &format!("static_assert({expression} == {value}ull);\n");
        }
        assert_compiles(&source);
    }

    #[test]
    fn the_latest_whole_note_is_found_across_every_wrap() {
        let file = crate::memory::create_file("test", Ledger::bytes()).unwrap();
        // SAFETY: the memory is new.
        let ledger = unsafe { Ledger::new(Arc::new(Mapping::new(file.as_fd(), 0, Ledger::bytes(), true).unwrap())) };
        assert!(ledger.latest_note().is_none());
        let first = u32::MAX - 300 * NOTES as u32;
        for number in 1..600 * NOTES as u64 {
            let turn = first.wrapping_add(number as u32);
            let lap = u64::from(turn / NOTES as u32 + 1) << 56;
            for (at, word) in ledger.cells().notes[turn as usize % NOTES][..3].iter().enumerate() {
                word.store(lap | number, Relaxed);
                let latest = ledger.latest_note().map_or(0, |note| note.signature.number);
                assert_eq!(latest, if at == 2 { number } else { number - 1 });
            }
            assert!(ledger.history().is_sorted_by_key(|note| note.signature.number));
            let note = ledger.latest_note().unwrap();
            assert_eq!(ledger.stalled_turn(note).filter(|_| number > 1), None);
            ledger.cells().stalls[Lane::Collectives.index()][0].store(turn.into(), Relaxed);
            assert_eq!(ledger.stalled_turn(note), Some(turn));
        }
    }
}
