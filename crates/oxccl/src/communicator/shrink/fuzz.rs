//! The fuzz target for the stances that survivors read.

use std::time::Duration;

use super::muster::Muster;
use crate::communicator::lineage::{List, Occasion, Setback, Sighting, Stance, State, Step};
use crate::fuzzing::Input;

const SIZE: usize = 14;

/// One survivor's attempts, while the ranks that it reads post anything.
pub(crate) fn stances(mut input: Input) -> bool {
    let excluded = [input.below(SIZE)];
    let (survivors, list) = (Vec::from_iter((0..SIZE).filter(|rank| !excluded.contains(rank))), List::of(&excluded));
    let (index, mut waited, mut has_moved) = (input.below(SIZE - 1), Duration::ZERO, false);
    let mut muster = Muster::new(&survivors, index, list.clone(), Stance::default(), None);
    while !input.is_empty() && waited < Duration::from_secs(8) {
        let sighting = |rank| {
            let steps = [Step::Ready, Step::Waiting, Step::Meeting(vec![0; 4]), Step::Done { last_call: 1 }];
            let setback = (input.below(4) == 3).then(|| Setback::new(Occasion::Round(1), &[3, 5], "it failed".into()));
            let sound =
                Stance { round: input.word(1), list: list.clone(), step: steps[input.below(4)].clone(), setback };
            let stance = postcard::from_bytes(&input.variant_of(&sound)).unwrap_or_default();
            let states = [State::Answers, State::Silent, State::Unresponsive, State::Gone];
            Sighting { rank, state: states[input.word(0) as usize % 4], stance, last_call: input.word(1) }
        };
        let sightings: Vec<_> = muster.contacts(waited).into_iter().map(sighting).collect();
        if let Err(setback) = muster.advance(&sightings, waited) {
            let error = setback.error(SIZE);
            assert!(error.culprits().iter().all(|&rank| rank < SIZE), "{error}");
            let missed = Some((muster.stance.round, list.clone()));
            muster = Muster::new(&survivors, index, list.clone(), muster.give_up(setback), missed);
        }
        has_moved |= muster.stance.step != Step::Waiting;
        waited += Duration::from_secs(1);
    }
    has_moved
}
