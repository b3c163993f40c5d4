//! Every survivor names a rank that is killed, on every link.

use std::time::Duration;

use oxccl::{Calls, Communicator, Error};

use super::training::train_to_failure;
use super::{List, assert_works, scenarios};
use crate::harness::Layout::{Hosts, Mixed, Processes, Separated};
use crate::harness::{Fault, Rank, wait_until};

const PROMISED: Duration = Duration::from_secs(2);

pub fn add_to(list: &mut List) {
    let idle = scenarios![idle_ranks_learn_of_a_kill_once_one_rank_waits, a_forked_child_hides_no_kill];
    let busy =
        scenarios![a_kill_in_mid_call_names_rank_0, a_kill_in_mid_call_names_rank_1, a_kill_in_mid_call_names_rank_2];
    list.add_for_host(&[Processes(3), Separated("a a a"), Hosts("a b c"), Hosts("a a b")], &[idle, busy].concat());
    list.add_for_host(&[Mixed(&[1, 3]), Hosts("a b b c d e e"), Hosts("a bcdefghijklm")], idle);
}

#[track_caller]
fn assert_named_in_time(rank: &Rank, error: &Error, victim: usize) {
    let waited = rank.since_fault().unwrap();
    assert!(matches!(error, Error::Gone { rank, aborted: false, lost: true, .. } if *rank == victim), "{error}");
    assert_eq!(error.culprits(), [victim]);
    assert!(waited < PROMISED, "it was named only after {waited:?}");
}

fn kill_in_mid_call(rank: &Rank, victim: usize) {
    let comm = rank.try_join(&rank.unmeasured()).unwrap();
    let error = train_to_failure(rank, &comm, || {
        if rank.rank == victim {
            rank.inflict(Fault::Kill, &[victim]);
        }
    });
    assert_named_in_time(rank, &error, victim);
    assert_eq!(comm.barrier(), Err(error));
}

fn a_kill_in_mid_call_names_rank_0(rank: &Rank) {
    kill_in_mid_call(rank, 0);
}

fn a_kill_in_mid_call_names_rank_1(rank: &Rank) {
    kill_in_mid_call(rank, 1);
}

fn a_kill_in_mid_call_names_rank_2(rank: &Rank) {
    kill_in_mid_call(rank, 2);
}

/// Only the last rank waits for rank 0. The others make no call.
fn watch_rank_0_die(rank: &Rank, comm: &Communicator) {
    if rank.rank == rank.ranks - 1 {
        comm.recv(&mut [0u8], 0).unwrap_err();
    }
    wait_until(|| comm.check().is_err());
    assert_named_in_time(rank, &comm.check().unwrap_err(), 0);
    rank.meet();
}

/// No call has connected any two ranks.
fn idle_ranks_learn_of_a_kill_once_one_rank_waits(rank: &Rank) {
    let comm = rank.try_join(&rank.unmeasured()).unwrap();
    rank.meet();
    if rank.rank == 0 {
        rank.die();
    }
    watch_rank_0_die(rank, &comm);
}

/// The child lives until the others are done, since it takes its parent's place in their last meeting.
fn a_forked_child_hides_no_kill(rank: &Rank) {
    let comm = rank.try_join(&rank.unmeasured()).unwrap();
    assert_works(rank, &comm);
    rank.meet();
    if rank.rank == 0 {
        // SAFETY: the child uses only the harness's socket, and then exits.
        if unsafe { libc::fork() } == 0 {
            rank.meet();
            // SAFETY: ends the process, and runs nothing.
            unsafe { libc::_exit(0) }
        }
        rank.die();
    }
    watch_rank_0_die(rank, &comm);
}
