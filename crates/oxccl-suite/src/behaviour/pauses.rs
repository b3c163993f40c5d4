//! Processes that are stopped and continued.

use std::time::{Duration, Instant};

use oxccl::{Calls, Communicator, Error};

use super::training::{train_during, train_to_failure};
use super::{List, assert_works, scenarios};
use crate::harness::Layout::{Hosts, Processes, Separated};
use crate::harness::{Fault, Rank};

/// Long enough that no running rank is taken for a stopped one on a busy machine.
const PEER_TIMEOUT: Duration = Duration::from_millis(1500);

pub fn add_to(list: &mut List) {
    let scenarios = scenarios![
        pauses_shorter_than_the_peer_timeout_do_not_add_up,
        a_rank_that_is_stopped_past_the_peer_timeout_is_named,
        a_stopped_rank_fails_nobody_until_it_is_awaited,
        the_whole_job_can_be_stopped_past_both_timeouts,
    ];
    list.add_for_host(&[Processes(3), Hosts("a b c")], scenarios);
    list.add_for_host(&[Hosts("a a b"), Separated("a a a")], &scenarios[1..2]);
}

fn join(rank: &Rank, timeout: Option<Duration>) -> Communicator {
    let mut config = rank.unmeasured();
    (config.peer_timeout, config.timeout) = (PEER_TIMEOUT, timeout);
    rank.meet();
    rank.try_join(&config).unwrap()
}

fn pauses_shorter_than_the_peer_timeout_do_not_add_up(rank: &Rank) {
    let comm = join(rank, None);
    for victim in [0, 2, 2, 2] {
        train_during(rank, &comm, 1, || rank.inflict(Fault::Pause(PEER_TIMEOUT * 2 / 5), &[victim])).unwrap();
    }
}

/// The rank that was stopped fails too once it goes on, and takes nothing wrong for a result.
fn a_rank_that_is_stopped_past_the_peer_timeout_is_named(rank: &Rank) {
    let comm = join(rank, None);
    let error = train_to_failure(rank, &comm, || {
        if rank.rank == 1 {
            rank.inflict(Fault::Stop, &[0]);
        }
    });
    assert!(matches!(error, Error::Unresponsive { rank: 0, .. }), "{error}");
    if rank.rank != 0 {
        let waited = rank.since_fault().unwrap();
        assert!(waited > PEER_TIMEOUT * 2 / 3 && waited < PEER_TIMEOUT * 3, "it was named after {waited:?}");
        assert!(error.to_string().contains("OXCCL_PEER_TIMEOUT"), "{error}");
        rank.meet_without(&[0]);
        rank.inflict(Fault::Continue, &[0]);
    }
    rank.meet();
    assert_eq!(comm.check(), Err(error), "the communicator stays failed");
}

fn a_stopped_rank_fails_nobody_until_it_is_awaited(rank: &Rank) {
    let comm = join(rank, None);
    assert_works(rank, &comm);
    rank.meet();
    let mut goes_on = [1u8];
    match rank.rank {
        0 => {
            rank.inflict(Fault::Stop, &[2]);
            let start = Instant::now();
            while goes_on == [1] {
                comm.send(&[u8::from(start.elapsed() < PEER_TIMEOUT * 4 / 3)], 1).unwrap();
                comm.recv(&mut goes_on, 1).unwrap();
            }
            rank.inflict(Fault::Continue, &[2]);
        }
        1 => {
            while goes_on == [1] {
                comm.recv(&mut goes_on, 0).unwrap();
                // Not a wait for anything: rank 0 is to be seen waiting, but for a rank that runs.
                std::thread::sleep(Duration::from_millis(200));
                comm.send(&goes_on, 0).unwrap();
            }
        }
        _ => {}
    }
    assert_works(rank, &comm);
}

/// As when a scheduler suspends it. Ranks 1 and 2 are in a call throughout.
fn the_whole_job_can_be_stopped_past_both_timeouts(rank: &Rank) {
    let timeout = Duration::from_secs(2);
    let comm = join(rank, Some(timeout));
    assert_works(rank, &comm);
    if rank.rank == 0 {
        // Not a wait for anything: the others' clocks are to be running when they stop.
        std::thread::sleep(Duration::from_millis(300));
        rank.inflict(Fault::Pause(timeout * 5 / 4), &[0, 1, 2]);
        std::thread::sleep(Duration::from_millis(300));
    }
    assert_works(rank, &comm);
}
