//! Calls that are captured in a graph, and replayed.

use oxccl::{Calls, Error};
use oxccl_cuda::{Event, Graph};

use super::{LONG, List, SHORT, all_reduce, assert_works, scenarios};
use crate::harness::Layout::{Hosts, Processes, Threads};
use crate::harness::Rank;
use crate::queue::Queue;
use crate::staged::Staged;

pub fn add_to(list: &mut List) {
    list.add(
        "replays_are_right_or_fail_safely",
        &[Threads(2), Processes(2), Hosts("ab")],
        scenarios![
            replays_take_their_turn_among_plain_calls,
            every_replay_of_a_failed_call_fills_its_output,
            a_replay_does_not_stand_in_for_a_refused_call,
            a_graph_outlives_its_communicator_and_then_fails,
        ],
    );
    // So many threads get no branch for their events.
    list.add("replays_keep_their_order", &[Threads(3)], scenarios![a_plain_call_follows_a_replay_on_two_streams]);
}

/// Replays `graph` on fresh data, and waits for it.
fn replay(rank: &Rank, graph: &Graph, staged: &mut Staged, round: u64) {
    staged.refill(rank.seed.wrapping_add(round));
    rank.meet();
    rank.queue.replay(graph);
    rank.queue.drain();
}

/// The plain calls are on another stream, so only the library orders them with the replays.
fn replays_take_their_turn_among_plain_calls(rank: &Rank) {
    let second = rank.second_queue();
    let comm = rank.join();
    let mut captured = [SHORT.next_multiple_of(4), LONG].map(|count| rank.stage(all_reduce(2, count)));
    let mut plain = rank.stage_on(second, all_reduce(2, LONG + 1));
    let graphs = captured.each_ref().map(|staged| rank.queue.capture(|| staged.issue(&comm)));
    captured.iter().for_each(Staged::assert_untouched);
    for round in 0..6 {
        captured.iter_mut().chain([&mut plain]).for_each(|staged| staged.refill(rank.seed.wrapping_add(round)));
        rank.meet();
        rank.queue.replay(&graphs[0]);
        plain.issue(&comm).unwrap();
        (0..=round).for_each(|_| rank.queue.replay(&graphs[1]));
        if round % 2 == 1 {
            comm.barrier().unwrap();
        }
        captured.iter().chain([&plain]).for_each(Staged::assert_right);
    }
    assert_works(rank, &comm);
}

/// Only the library orders the two captured calls with each other, and with the plain one.
fn a_plain_call_follows_a_replay_on_two_streams(rank: &Rank) {
    let (first, second, comm) = (&rank.queue, rank.second_queue(), rank.join());
    let mut calls = [(first, SHORT), (second, 40 * LONG), (second, LONG)]
        .map(|(queue, count)| rank.stage_on(queue, all_reduce(rank.ranks, count)));
    let event = Event::new(first.stream().device()).unwrap();
    let tie = |from: &Queue, to: &Queue| {
        event.record(from.stream().raw()).and_then(|()| to.stream().raw().wait_event(&event)).map_err(Error::from)
    };
    let graph = first.capture(|| {
        tie(first, second)?;
        calls[..2].iter().try_for_each(|call| call.issue(&comm))?;
        tie(second, first)
    });
    for round in 0..3 {
        calls.iter_mut().for_each(|call| call.refill(rank.seed.wrapping_add(round)));
        rank.meet();
        first.replay(&graph);
        rank.meet();
        calls[2].issue(&comm).unwrap();
        calls.iter().for_each(Staged::assert_right);
        rank.meet();
    }
}

fn every_replay_of_a_failed_call_fills_its_output(rank: &Rank) {
    let comm = rank.join();
    let mut staged = rank.stage(all_reduce(2, LONG + rank.rank));
    let graph = rank.queue.capture(|| staged.issue(&comm));
    for round in 0..3 {
        replay(rank, &graph, &mut staged, round);
        staged.assert_failed_safely();
        let result = comm.check();
        let Err(Error::Mismatch { field, ranks, values, .. }) = result else { panic!("{result:?}") };
        assert_eq!(
            (field, ranks, *values),
            ("count", [vec![0], vec![1]], [LONG, LONG + 1].map(|count| count.to_string()))
        );
    }
}

fn a_replay_does_not_stand_in_for_a_refused_call(rank: &Rank) {
    let comm = rank.join();
    let mut staged = rank.stage(all_reduce(2, SHORT));
    let graph = rank.queue.capture(|| staged.issue(&comm));
    let refuse = || assert!(matches!(comm.broadcast(&mut [0u8], 2), Err(Error::Refused { .. })));

    // Refused on all ranks, it changes nothing.
    refuse();
    replay(rank, &graph, &mut staged, 0);
    staged.assert_right();
    assert_works(rank, &comm);

    if rank.rank == 0 {
        refuse();
    }
    replay(rank, &graph, &mut staged, 1);
    staged.assert_failed_safely();
    // Only the proxy knows the numbers of replays, and so can tell which call was refused.
    let expected = if rank.layout.is_remote() { "call" } else { "call number" };
    let result = comm.check();
    assert!(matches!(result, Err(Error::Mismatch { field, .. }) if field == expected), "{result:?}");
}

fn a_graph_outlives_its_communicator_and_then_fails(rank: &Rank) {
    let comm = rank.join();
    let mut staged = rank.stage(all_reduce(2, LONG));
    let graph = rank.queue.capture(|| staged.issue(&comm));
    replay(rank, &graph, &mut staged, 0);
    staged.assert_right();
    rank.meet();
    drop(comm);
    for round in 1..3 {
        replay(rank, &graph, &mut staged, round);
        staged.assert_failed_safely();
    }
    drop(graph);
    assert_works(rank, &rank.join());
}
