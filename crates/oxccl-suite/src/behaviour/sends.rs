//! Sends and receives are ordered per peer and direction, and wait for nothing else.

use std::thread;

use oxccl::{DataType, Group};

use super::{LONG, List, SHORT, all_reduce, scenarios, send, start_then};
use crate::case::Case;
use crate::harness::Layout::{Hosts, Processes, Separated, Threads};
use crate::harness::Rank;

/// Elements of `f32` in the longest send that needs no receive.
const EAGER: usize = (64 << 10) / 4;

pub fn add_to(list: &mut List) {
    let scenarios = scenarios![
        small_sends_complete_without_a_receive,
        both_ranks_can_send_a_little_and_then_receive,
        both_ranks_can_send_a_lot_in_a_group,
        sends_to_one_peer_arrive_in_order,
        sends_to_oneself_match_their_receives_in_order,
        a_receive_does_not_hold_up_a_send_in_its_group,
        a_started_receive_does_not_hold_up_a_send,
        one_thread_can_receive_while_another_sends,
        a_started_receive_does_not_hold_up_a_collective,
        a_waiting_collective_does_not_hold_up_a_send,
    ];
    list.add("sends_and_receives_progress_independently", &[Threads(2), Processes(2), Hosts("ab")], scenarios);
    list.add_for_host(&[Hosts("a b"), Separated("a a")], scenarios);
}

fn small_sends_complete_without_a_receive(rank: &Rank) {
    let comm = rank.join();
    let sends = [2, EAGER].map(|count| rank.stage(send(0, count)));
    for turn in 0..2 {
        if rank.rank == turn {
            sends.iter().for_each(|send| send.assert_runs(&comm));
        }
        rank.meet();
    }
}

fn both_ranks_can_send_a_little_and_then_receive(rank: &Rank) {
    let comm = rank.join();
    for count in [0, 2, EAGER] {
        let [sent, received] = [rank.rank, 1 - rank.rank].map(|from| rank.stage(send(from, count)));
        sent.assert_runs(&comm);
        received.assert_runs(&comm);
    }
}

fn both_ranks_can_send_a_lot_in_a_group(rank: &Rank) {
    rank.stage(Case::sends(DataType::U64, 2, 8 << 20, &[(0, 1), (1, 0)])).assert_runs(&rank.join());
}

/// The sender uses a group, and the receiver does not.
fn sends_to_one_peer_arrive_in_order(rank: &Rank) {
    let comm = rank.join();
    let counts = [LONG, SHORT, SHORT, 0, LONG, EAGER, SHORT, SHORT, SHORT];
    let sends: Vec<_> = counts.into_iter().zip(0..).map(|(count, at)| rank.stage(send(0, count).seeded(at))).collect();
    rank.meet();
    let mut group = Group::new();
    for send in &sends {
        if rank.rank == 0 { send.add_to(&mut group, &comm) } else { send.issue(&comm) }.unwrap();
    }
    group.run().unwrap();
    sends.iter().for_each(|send| send.assert_right());
}

fn sends_to_oneself_match_their_receives_in_order(rank: &Rank) {
    let comm = rank.join();
    let to_self = |(count, seed)| rank.stage(Case::sends(DataType::F32, 2, count, &[(0, 0), (1, 1)]).seeded(seed));
    let copies = [(LONG, 1), (SHORT, 2), (LONG, 3)].map(to_self);
    let mut group = Group::new();
    // All receives come before the first send.
    for call in [1, 0].into_iter().flat_map(|end| copies.iter().map(move |copy| copy.calls()[end])) {
        // SAFETY: the buffers fit the calls, and outlive them.
        unsafe { rank.queue.add(&mut group, &comm, &call) }.unwrap();
    }
    group.run().unwrap();
    copies.iter().for_each(|copy| copy.assert_right());
}

/// Rank 1 answers only once it has received.
fn a_receive_does_not_hold_up_a_send_in_its_group(rank: &Rank) {
    let comm = rank.join();
    let [question, answer] = [0, 1].map(|from| rank.stage(send(from, LONG)));
    rank.meet();
    if rank.rank == 0 {
        let mut group = Group::new();
        answer.add_to(&mut group, &comm).and(question.add_to(&mut group, &comm)).unwrap();
        group.run().unwrap();
    } else {
        question.run(&comm).and(answer.run(&comm)).unwrap();
    }
    question.assert_right();
    answer.assert_right();
}

fn a_started_receive_does_not_hold_up_a_send(rank: &Rank) {
    let (second, comm) = (rank.second_queue(), rank.join());
    let (sent, received) = (rank.stage(send(rank.rank, LONG)), rank.stage_on(second, send(1 - rank.rank, LONG)));
    rank.meet();
    start_then(&received, &comm, |has_ended| {
        assert!(!has_ended());
        rank.meet();
        sent.run(&comm).unwrap();
    });
    received.assert_right();
    sent.assert_right();
}

fn one_thread_can_receive_while_another_sends(rank: &Rank) {
    let (second, comm) = (rank.second_queue(), rank.join());
    let (sent, received) = (rank.stage(send(rank.rank, LONG)), rank.stage_on(second, send(1 - rank.rank, LONG)));
    rank.meet();
    thread::scope(|threads| {
        for staged in [&received, &sent] {
            threads.spawn(|| (0..20).try_for_each(|_| staged.run(&comm)).unwrap());
        }
    });
    received.assert_right();
    sent.assert_right();
}

fn a_started_receive_does_not_hold_up_a_collective(rank: &Rank) {
    let (second, comm) = (rank.second_queue(), rank.join());
    let (collective, message) = (rank.stage(all_reduce(2, LONG)), rank.stage_on(second, send(1, LONG)));
    rank.meet();
    if rank.rank == 0 {
        start_then(&message, &comm, |_| collective.run(&comm).unwrap());
    } else {
        collective.run(&comm).and(message.run(&comm)).unwrap();
    }
    collective.assert_right();
    message.assert_right();
}

/// Rank 0's greeting, in one group with its collective, shows that the collective has started.
fn a_waiting_collective_does_not_hold_up_a_send(rank: &Rank) {
    let (second, comm) = (rank.second_queue(), rank.join());
    let (collective, greeting) = (rank.stage(all_reduce(2, LONG)), rank.stage(send(0, SHORT)));
    let message = rank.stage_on(second, send(1, LONG));
    rank.meet();
    if rank.rank == 0 {
        let mut group = Group::new();
        collective.add_to(&mut group, &comm).and(greeting.add_to(&mut group, &comm)).unwrap();
        thread::scope(|threads| {
            threads.spawn(|| {
                rank.meet();
                message.run(&comm).unwrap();
                rank.meet();
            });
            group.run().unwrap();
        });
    } else {
        greeting.run(&comm).unwrap();
        rank.meet();
        message.run(&comm).unwrap();
        rank.meet();
        collective.run(&comm).unwrap();
    }
    [collective, greeting, message].iter().for_each(|staged| staged.assert_right());
}
