//! What a rank shows the others while they make a new communicator out of theirs.
//!
//! It is read through the monitor, so it needs no working communicator. It holds no secret.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::error::name_ranks;

/// With these two bounds, a stance fits in a bulletin.
const MAX_RUNS: usize = 24;
const MAX_REASON_LEN: usize = 500;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stance {
    /// Orders attempts at shrinking. It rises with each of a rank's own, and to that of any rank that it finds ahead.
    pub round: u64,
    /// Whom the rank excludes.
    pub list: List,
    pub step: Step,
    /// Why it last gave up. This stays during its next attempt, for those who have yet to read it.
    pub setback: Option<Setback>,
}

/// How far a rank's shrink has got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Step {
    #[default]
    Idle,
    Waiting,
    /// The rank and all below it in the tree have the same round and list.
    Ready,
    /// So have all survivors, and they meet at this venue. It is empty if they are on one host.
    Meeting(Vec<u8>),
    /// The rank has its new communicator. Its last collective in the old one had this number.
    Done {
        last_call: u64,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct List {
    /// Of all the ranks, however many.
    pub digest: [u8; 16],
    pub ranks: Runs,
}

/// A set of ranks, of which only the first [`MAX_RUNS`] runs of consecutive ones are kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Runs(Vec<(u16, u16)>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setback {
    pub occasion: Occasion,
    /// Whether the culprits are gone or silent, which concerns only the ranks that count on them.
    pub is_loss: bool,
    pub culprits: Runs,
    reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Occasion {
    /// A shrink's round.
    Round(u64),
    /// Which of the communicator's splits and grows it was.
    Turn(u64),
}

impl Stance {
    pub(super) fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).unwrap_or_default()
    }

    /// A rank that has posted nothing is idle.
    pub(super) fn decode(bytes: &[u8]) -> Self {
        postcard::from_bytes(bytes).unwrap_or_default()
    }

    /// Whether the rank is inside a shrink.
    pub(crate) fn is_active(&self) -> bool {
        matches!(self.step, Step::Waiting | Step::Ready | Step::Meeting(_))
    }
}

impl List {
    /// `ranks` are ascending.
    pub(crate) fn of(ranks: &[usize]) -> Self {
        let digest = blake3::hash(&ranks.iter().flat_map(|&rank| (rank as u32).to_le_bytes()).collect::<Vec<_>>());
        Self { digest: std::array::from_fn(|index| digest.as_bytes()[index]), ranks: Runs::of(ranks) }
    }
}

impl Runs {
    /// `ranks` are ascending. No communicator has more than 2¹⁶.
    fn of(ranks: &[usize]) -> Self {
        let runs = ranks.chunk_by(|a, b| a + 1 == *b).take(MAX_RUNS);
        Self(runs.map(|run| (run[0] as u16, run[run.len() - 1] as u16)).collect())
    }

    pub(crate) fn contains(&self, rank: usize) -> bool {
        self.0.iter().any(|&(first, last)| (first.into()..=last.into()).contains(&rank))
    }

    /// Those that a communicator of `size` has, whatever a peer has written.
    pub(crate) fn below(&self, size: usize) -> Vec<usize> {
        let end = self.0.iter().map(|&(_, last)| usize::from(last) + 1).max().unwrap_or(0);
        (0..size.min(end)).filter(|&rank| self.contains(rank)).collect()
    }
}

impl Display for Runs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { f.write_str("no rank") } else { f.write_str(&name_ranks(&self.below(usize::MAX))) }
    }
}

impl Setback {
    /// `culprits` are ascending.
    pub(crate) fn new(occasion: Occasion, culprits: &[usize], mut reason: String) -> Self {
        reason.truncate(reason.floor_char_boundary(MAX_REASON_LEN));
        Self { occasion, is_loss: false, culprits: Runs::of(culprits), reason }
    }

    /// For a communicator of `size`.
    pub(crate) fn error(&self, size: usize) -> Error {
        Error::StartUp { ranks: self.culprits.below(size), reason: self.reason.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_stance_fits_in_a_bulletin() {
        let scattered: Vec<usize> = (60_000..1 << 16).step_by(2).collect();
        let setback = Setback::new(Occasion::Round(u64::MAX), &scattered, "é".repeat(5000));
        let step = Step::Meeting(vec![255; size_of::<crate::bootstrap::VenueBytes>()]);
        let stance = Stance { round: u64::MAX, list: List::of(&scattered), step, setback: Some(setback) };
        assert!(stance.encode().len() <= 1024);
        assert_eq!(Stance::decode(&stance.encode()), stance);
        assert_ne!(List::of(&scattered[..100]), stance.list, "lists differ beyond the runs that are kept");
    }
}
