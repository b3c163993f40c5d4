//! A call that waits for one rank still learns what is wrong with another.

use std::thread;
use std::time::Duration;

use oxccl::{Algorithm, Calls, Communicator, Error, Op, Result};

use super::{LONG, List, SHORT, scenarios};
use crate::harness::Layout::{Hosts, Processes, Threads};
use crate::harness::Rank;

pub fn add_to(list: &mut List) {
    list.add_for_host(
        &[Threads(3), Processes(3), Hosts("a b c"), Hosts("aab")],
        scenarios![
            a_late_rank_hides_no_mismatch,
            a_late_rank_hides_no_departure,
            a_stalled_call_accepts_uneven_and_later_messages
        ],
    );
    list.add_for_host(
        &[Threads(2), Processes(2)],
        scenarios![two_roots_that_wait_for_each_other_are_named, an_unread_message_is_traced_to_its_call],
    );
    list.add_for_host(&[Hosts("a b")], scenarios![an_unread_message_is_traced_to_its_call]);
}

/// Who sends to whom depends on the algorithm.
fn join(rank: &Rank) -> Communicator {
    let mut config = rank.config();
    config.algorithms = Algorithm::Direct.into();
    rank.try_join(&config).unwrap()
}

#[track_caller]
fn assert_mismatch(result: Result<()>, message: &str) {
    assert!(matches!(&result, Err(error @ Error::Mismatch { .. }) if error.to_string() == message), "{result:?}");
}

fn a_late_rank_hides_no_mismatch(rank: &Rank) {
    let comm = join(rank);
    match rank.rank {
        0 => drop(comm.reduce(&mut [1; 4], Op::Sum, 0).unwrap_err()),
        1 => drop(comm.broadcast(&mut [1; 4], 1)),
        _ => {}
    }
    rank.meet();
    assert_mismatch(rank.hear_of_failure(&comm), "call 1: rank 0 called reduce, rank 1 called broadcast");
}

fn a_late_rank_hides_no_departure(rank: &Rank) {
    // One step waits for both peers, or each has a step of its own.
    let calls: [fn(&Communicator) -> Result<()>; 2] =
        [|comm| comm.all_reduce(&mut [1], Op::Sum), |comm| comm.barrier()];
    for (call, gone) in calls.into_iter().flat_map(|call| [(call, 1), (call, 2)]) {
        let comm = join(rank);
        if rank.rank == gone {
            comm.abort();
        } else if rank.rank == 0 {
            let result = call(&comm);
            assert!(matches!(result, Err(Error::Gone { rank, waiter: 0, .. }) if rank == gone), "{result:?}");
        }
        rank.meet();
    }
}

fn a_stalled_call_accepts_uneven_and_later_messages(rank: &Rank) {
    let comm = join(rank);
    for late in [1, 2] {
        if rank.rank == late {
            // No event says that the others have stalled. Too short a pause only tests less.
            thread::sleep(Duration::from_millis(20));
        }
        comm.all_gather_v(&mut [0; 6], &[1, 2, 3]).unwrap();
        if rank.rank == late {
            thread::sleep(Duration::from_millis(20));
        }
        // The third rank goes on to the barrier while rank 0 waits here for the late one.
        comm.gather(&mut [0; 3], 0).unwrap();
        comm.barrier().unwrap();
    }
}

const TWO_ROOTS: &str = "call 1: rank 0 passed root 0 to broadcast, rank 1 passed 1";

fn two_roots_that_wait_for_each_other_are_named(rank: &Rank) {
    assert_mismatch(join(rank).broadcast(&mut vec![1f32; LONG], rank.rank), TWO_ROOTS);
}

fn an_unread_message_is_traced_to_its_call(rank: &Rank) {
    // The next call opens the message, or only waits beside it.
    let calls: [fn(&Communicator) -> Result<()>; 2] =
        [|comm| comm.barrier(), |comm| comm.broadcast(&mut vec![1f32; LONG], 0)];
    // Sockets hold enough for the root of that broadcast to wait for nobody.
    for next in &calls[..if rank.layout.is_remote() { 1 } else { 2 }] {
        let comm = join(rank);
        let sent = comm.broadcast(&mut [1f32; SHORT], rank.rank);
        // A root that has to wait for its connection may come upon the other's message meanwhile.
        if sent.is_err() && rank.layout.is_remote() {
            assert_mismatch(sent, TWO_ROOTS);
        } else {
            sent.unwrap();
        }
        rank.meet();
        if rank.rank == 0 {
            assert_mismatch(next(&comm), TWO_ROOTS);
        }
        rank.meet();
    }
}
