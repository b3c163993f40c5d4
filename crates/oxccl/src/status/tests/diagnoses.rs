//! Who is to blame, given what the ranks say.

use std::collections::BTreeMap;
use std::time::Duration;

use oxccl_plan::Kind::{self, Barrier, Recv, Send};

use crate::call::Signature;
use crate::health::Record;
use crate::status::diagnosis::Sightings;
use crate::status::protocol::{Seat, Sighting};
use crate::status::{Call, Job, JobState, Place, Rank, RankState, Wait};

/// A rank of a communicator of four, which waits for `peers` if there are any.
fn seat(communicator: u64, rank: usize, peers: &[usize]) -> Seat {
    let call = Call { number: Some(1), text: String::new() };
    let wait = Wait { call, peers: peers.into(), waiting: Duration::from_secs(5), blocks: true };
    let (state, waits) = if peers.is_empty() { (RankState::Running, vec![]) } else { (RankState::Waiting, vec![wait]) };
    let calls = waits.iter().map(|_| record(Barrier)).collect();
    Seat { communicator, size: 4, rank: Rank { rank, state, waits, ..Rank::default() }, calls }
}

fn record(kind: Kind) -> Record {
    Record(Signature { number: kind.is_collective().into(), count: 1, terms: kind as u64 })
}

fn job(processes: Vec<Vec<Seat>>) -> Job {
    let mut sightings = Sightings::default();
    processes.into_iter().for_each(|seats| sightings.add(Sighting { process: None, seats }));
    sightings.into_job(None, Vec::new(), &BTreeMap::new())
}

fn pairs(places: &[Place]) -> Vec<(u64, usize)> {
    places.iter().map(|place| (place.communicator, place.rank)).collect()
}

#[test]
fn a_chain_of_waits_is_followed_across_communicators_to_its_end() {
    let job = job(vec![
        vec![seat(1, 0, &[1])],
        vec![seat(1, 1, &[2])],
        vec![seat(1, 2, &[]), seat(2, 0, &[3])],
        vec![seat(2, 3, &[])],
    ]);
    assert_eq!((job.state, pairs(&job.awaited), pairs(&job.cycle)), (JobState::Waiting, vec![(2, 3)], vec![]));
}

#[test]
fn a_cycle_leaves_out_those_who_only_wait_for_it() {
    let job = job(vec![
        vec![seat(1, 0, &[1])],
        vec![seat(1, 1, &[2]), seat(2, 1, &[])],
        vec![seat(1, 2, &[]), seat(2, 2, &[1])],
    ]);
    assert_eq!((job.state, pairs(&job.awaited)), (JobState::Deadlocked, vec![]));
    assert_eq!(pairs(&job.cycle), [(1, 1), (2, 2)]);
    assert_eq!(job.communicators[0].ranks[2].waits_in, Some(Place { communicator: 2, rank: 2 }));
}

#[test]
fn ranks_that_wait_for_each_other_in_matching_calls_lack_messages_and_hide_no_deadlock() {
    let held = |rank: usize, kind| vec![Seat { calls: vec![record(kind)], ..seat(1, rank, &[rank ^ 1]) }];
    for [first, second] in [[Barrier, Barrier], [Send, Recv]] {
        let alone = job(vec![held(0, first), held(1, second)]);
        assert_eq!((alone.state, pairs(&alone.starved)), (JobState::Waiting, vec![(1, 0), (1, 1)]));
        let both = job(vec![held(0, first), held(1, second), held(2, Recv), held(3, Recv)]);
        assert_eq!((both.state, pairs(&both.cycle)), (JobState::Deadlocked, vec![(1, 2), (1, 3)]));
        assert_eq!(both.starved, alone.starved);
    }
}

#[test]
fn ranks_that_lack_each_other_and_a_late_one_are_no_cycle() {
    let job = job(vec![vec![seat(1, 0, &[1])], vec![seat(1, 1, &[0, 2])], vec![seat(1, 2, &[])]]);
    assert_eq!((job.state, pairs(&job.awaited)), (JobState::Waiting, vec![(1, 2)]));
}

#[test]
fn what_a_silent_rank_last_waited_for_is_not_followed() {
    let mut silent = seat(1, 1, &[0]);
    silent.rank.state = RankState::Silent;
    let job = job(vec![vec![seat(1, 0, &[1])], vec![silent]]);
    assert_eq!((job.state, pairs(&job.awaited)), (JobState::Waiting, vec![(1, 1)]));
}

#[test]
fn a_rank_outside_its_communicator_is_dropped_and_an_unseen_one_may_be_awaited() {
    let job = job(vec![vec![seat(1, 0, &[3])], vec![seat(1, usize::MAX, &[0])]]);
    assert_eq!((job.communicators[0].ranks.len(), pairs(&job.awaited)), (1, vec![(1, 3)]));
}
