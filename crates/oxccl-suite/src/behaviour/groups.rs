//! Groups that span communicators, or ranks.

use oxccl::{Communicator, DataType, Group, Kind};

use super::{LONG, List, SHORT, all_reduce, scenarios};
use crate::case::Case;
use crate::harness::Layout::{Hosts, Processes, Separated, Threads};
use crate::harness::Rank;
use crate::queue::Queue;
use crate::staged::Staged;

pub fn add_to(list: &mut List) {
    let orders =
        scenarios![groups_may_take_communicators_in_opposite_orders, a_group_serves_its_communicators_in_any_order];
    list.add("groups_span_communicators", &[Threads(2), Processes(2), Hosts("ab")], orders);
    list.add_for_host(&[Hosts("a b")], orders);
    let both_paths = scenarios![a_group_spans_the_proxy_and_peer_access];
    list.add("proxy_and_peer_access_share_a_group", list.if_gpu(&[Threads(2)]), both_paths);
    list.add(
        "groups_share_the_gpu",
        &[Threads(4), Hosts("aabb")],
        scenarios![large_calls_on_many_communicators_fit_in_one_group],
    );
    list.add(
        "groups_span_ranks",
        &[Threads(1), Separated("a")],
        scenarios![one_thread_drives_all_ranks_through_a_group],
    );
}

/// Rank 0 makes a call on each of two communicators in a group, and rank 1 makes them the other way round.
fn in_opposite_orders(rank: &Rank, comms: &[Communicator; 2], both_use_groups: bool) {
    for count in [SHORT, LONG] {
        let calls = [1, 2].map(|seed| rank.stage(all_reduce(2, count).seeded(seed)));
        rank.meet();
        let mut group = Group::new();
        for which in [rank.rank, 1 - rank.rank] {
            match both_use_groups || rank.rank == 0 {
                true => calls[which].add_to(&mut group, &comms[which]).unwrap(),
                false => calls[which].run(&comms[which]).unwrap(),
            }
        }
        group.run().unwrap();
        calls.iter().for_each(Staged::assert_right);
    }
}

fn groups_may_take_communicators_in_opposite_orders(rank: &Rank) {
    in_opposite_orders(rank, &[rank.join(), rank.join()], true);
}

fn a_group_serves_its_communicators_in_any_order(rank: &Rank) {
    in_opposite_orders(rank, &[rank.join(), rank.join()], false);
}

/// Such a group runs two kernels side by side.
fn a_group_spans_the_proxy_and_peer_access(rank: &Rank) {
    let mut config = rank.config();
    config.peer_access = None;
    let comms = [rank.join(), rank.try_join(&config).unwrap()];
    in_opposite_orders(rank, &comms, true);
    in_opposite_orders(rank, &comms, false);

    let mut calls = [SHORT, LONG].map(|count| rank.stage(all_reduce(2, count)));
    rank.meet();
    let graph = rank.queue.capture(|| {
        let mut group = Group::new();
        [rank.rank, 1 - rank.rank].into_iter().try_for_each(|which| calls[which].add_to(&mut group, &comms[which]))?;
        group.run()
    });
    for round in 0..3 {
        calls.iter_mut().for_each(|staged| staged.refill(rank.seed.wrapping_add(round)));
        rank.meet();
        rank.queue.replay(&graph);
        calls.iter().for_each(Staged::assert_right);
    }
    rank.meet();
}

/// Each call alone would take the rank's whole share of the GPU's blocks.
fn large_calls_on_many_communicators_fit_in_one_group(rank: &Rank) {
    let comms = [(); 4].map(|()| rank.join());
    let calls = [1, 2, 3, 4].map(|seed| rank.stage(all_reduce(4, 8 * LONG).seeded(seed)));
    rank.meet();
    let mut group = Group::new();
    calls.iter().zip(&comms).for_each(|(staged, comm)| staged.add_to(&mut group, comm).unwrap());
    group.run().unwrap();
    calls.iter().for_each(Staged::assert_right);
}

fn one_thread_drives_all_ranks_through_a_group(rank: &Rank) {
    let queues = [(); 4].map(|()| Queue::new(rank.memory));
    let comms = Communicator::threads(4, &rank.config()).unwrap();
    for count in [SHORT, LONG] {
        let cases = [
            all_reduce(4, count),
            Case::sends(DataType::F32, 4, count, &[(0, 1), (1, 2), (2, 3), (3, 0)]),
            Case::collective(Kind::AllToAll, DataType::Bf16, 4, count),
        ];
        let stage = |own: usize| cases.clone().map(|case| Staged::allocate(case.seeded(rank.seed), own, &queues[own]));
        let calls: Vec<_> = (0..4).map(stage).collect();
        let mut group = Group::new();
        for (comm, calls) in comms.iter().zip(&calls) {
            calls.iter().for_each(|staged| staged.add_to(&mut group, comm).unwrap());
        }
        group.run().unwrap();
        calls.iter().flatten().for_each(Staged::assert_right);
    }
}
