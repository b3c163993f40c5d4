//! Processes that end without destroying their communicator, while their peers are on other hosts.

use std::time::{Duration, Instant};

use oxccl::{DataType, Error, Kind};

use super::{LONG, List, SHORT, all_reduce, scenarios};
use crate::case::Case;
use crate::harness::Layout::Hosts;
use crate::harness::Rank;

/// The time within which a rank that is gone must be named.
const PROMISED: Duration = Duration::from_secs(2);

/// A process ends in each scenario, so no two can share a job.
pub fn add_to(list: &mut List) {
    let last_calls = scenarios![
        the_root_of_a_broadcast_can_exit_at_once,
        ranks_that_reduce_to_another_can_exit_at_once,
        ranks_can_exit_at_once_after_an_all_reduce,
    ];
    list.add_for_host(&[Hosts("a b c d"), Hosts("a a b b")], last_calls);
    list.add_for_host(&[Hosts("a b")], scenarios![a_sender_can_exit_with_messages_unread]);

    let kills = scenarios![a_killed_rank_is_named, a_rank_that_is_killed_before_its_first_call_is_named];
    list.add_for_host(&[Hosts("a b c d"), Hosts("a a b")], kills);
    list.add_for_host(&[Hosts("a b c")], scenarios![a_forked_child_does_not_hide_that_its_parent_was_killed]);
    list.add("a_killed_rank_frees_its_peers_streams", list.if_gpu(&[Hosts("aa b")]), &kills[..1]);
}

fn exit() -> ! {
    // SAFETY: ends the process, and runs nothing.
    unsafe { libc::_exit(0) }
}

/// Even ranks exit while most of what they sent is still on its way.
fn exit_after(rank: &Rank, kind: Kind, root: usize) {
    let mut case = Case::collective(kind, DataType::U64, rank.ranks, 10 * LONG);
    case.call.root = root;
    let (comm, last) = (rank.join(), rank.stage(case));
    last.run(&comm).unwrap();
    if rank.rank.is_multiple_of(2) {
        exit();
    }
    rank.meet();
    last.assert_right();
    assert_eq!(comm.check(), Ok(()));
}

fn the_root_of_a_broadcast_can_exit_at_once(rank: &Rank) {
    exit_after(rank, Kind::Broadcast, 0);
}

fn ranks_that_reduce_to_another_can_exit_at_once(rank: &Rank) {
    exit_after(rank, Kind::Reduce, 3);
}

fn ranks_can_exit_at_once_after_an_all_reduce(rank: &Rank) {
    exit_after(rank, Kind::AllReduce, 0);
}

/// A socket that is closed with unread data resets its connection, and drops what it has not yet sent.
fn a_sender_can_exit_with_messages_unread(rank: &Rank) {
    let comm = rank.join();
    let send = |from, count| rank.stage(Case::sends(DataType::U8, 2, count, &[(from, 1 - from)]));
    let (unread, last) = (send(1, SHORT), [send(0, 64 << 10), send(0, SHORT)]);
    if rank.rank == 1 {
        unread.run(&comm).unwrap();
    }
    rank.meet();
    if rank.rank == 0 {
        last.iter().for_each(|send| send.run(&comm).unwrap());
        exit();
    }
    rank.meet();
    last.iter().for_each(|receive| receive.assert_runs(&comm));
}

/// Rank 2 is killed after so many good calls and `at_last`.
fn kill_after(rank: &Rank, calls: usize, at_last: fn(&Rank)) {
    let comm = rank.join();
    (0..calls).for_each(|_| rank.stage(all_reduce(rank.ranks, LONG)).assert_runs(&comm));
    let doomed = rank.stage(all_reduce(rank.ranks, LONG));
    rank.meet();
    if rank.rank == 2 {
        at_last(rank);
        rank.die();
    }
    let started = Instant::now();
    let result = doomed.run(&comm);
    let waited = started.elapsed();
    assert!(matches!(result, Err(Error::Gone { rank: 2, aborted: false, .. })), "{result:?}");
    // The driver may take longer than that to tear a process down, and its sockets close only then.
    assert!(waited < PROMISED || doomed.is_on_gpu(), "it was named only after {waited:?}");
    doomed.assert_failed_safely();
    assert_eq!(comm.check(), result);
    rank.meet();
}

fn a_killed_rank_is_named(rank: &Rank) {
    kill_after(rank, 1, |_| {});
}

fn a_rank_that_is_killed_before_its_first_call_is_named(rank: &Rank) {
    kill_after(rank, 0, |_| {});
}

/// The child lives until the others are done, since it takes its parent's place in their last meeting.
fn a_forked_child_does_not_hide_that_its_parent_was_killed(rank: &Rank) {
    kill_after(rank, 1, |rank| {
        // SAFETY: the child uses only the harness's socket, and then exits.
        if unsafe { libc::fork() } == 0 {
            rank.meet();
            exit();
        }
    });
}
