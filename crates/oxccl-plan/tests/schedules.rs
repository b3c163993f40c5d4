//! The proof of every schedule.

use std::collections::BTreeSet;

use oxccl_plan::check::{Cause, Claim};
use oxccl_plan::{Algorithm, Cost, EDGE_DEPTH, Hosts, Inside, Kind, Model, Pattern, Plan, Schedule, Site};

fn plans(schedule: Schedule, kind: Kind, hosts: &Hosts, root: usize) -> Vec<Plan> {
    (0..hosts.ranks()).map(|rank| schedule.plan(kind, rank, hosts, root)).collect()
}

fn kinds(schedule: Schedule) -> impl Iterator<Item = Kind> {
    Kind::ALL.iter().copied().filter(move |&kind| schedule.serves(kind))
}

/// Every root among a few ranks, and otherwise the last and one that moves with the count.
fn roots(kind: Kind, ranks: usize) -> BTreeSet<usize> {
    match ranks {
        _ if !kind.has_root() => [0].into(),
        ..=9 => (0..ranks).collect(),
        _ => [ranks - 1, 43 % ranks].into(),
    }
}

fn prove(schedule: Schedule, kind: Kind, hosts: &Hosts, depth: usize) {
    for root in roots(kind, hosts.ranks()) {
        let claim = Claim { kind, hosts, root, depth, pairwise: schedule.is_pairwise() };
        if let Err(flaw) = claim.prove(&plans(schedule, kind, hosts, root)) {
            let layout: Vec<_> = (0..hosts.ranks()).map(|rank| hosts.of(rank)).collect();
            panic!("{schedule:?} {kind} with root {root} on hosts {layout:?}: {flaw}");
        }
    }
}

fn prove_every_schedule(hosts: &Hosts) {
    for &schedule in Schedule::ALL {
        kinds(schedule).for_each(|kind| prove(schedule, kind, hosts, EDGE_DEPTH));
    }
}

#[test]
fn every_schedule_keeps_its_promises_on_one_host() {
    (1..=33).for_each(|ranks| prove_every_schedule(&Hosts::single(ranks)));
}

#[test]
fn every_schedule_keeps_its_promises_with_one_rank_on_each_host() {
    (2..=33).for_each(|ranks| prove_every_schedule(&Hosts::new(0..ranks)));
}

#[test]
fn every_schedule_keeps_its_promises_on_equal_hosts() {
    for (hosts, each) in [(2, 2), (2, 8), (3, 3), (4, 4), (5, 6), (9, 2)] {
        prove_every_schedule(&Hosts::new((0..hosts * each).map(|rank| rank / each)));
    }
}

/// Gives seeded numbers below a limit.
fn dice() -> impl FnMut(usize) -> usize {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    move |limit| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % limit
    }
}

/// With a `ring` for each host, and some that are `slow`.
fn arranged(hosts: Hosts, mut ring: impl FnMut() -> Vec<usize>, mut slow: impl FnMut(usize) -> bool) -> Hosts {
    let site =
        |host| Site { ring: ring(), gpu_links: None, bytes_per_second: Some(if slow(host) { 1e9 } else { 1e10 }) };
    let sites: Vec<_> = (0..hosts.count()).map(site).collect();
    Hosts::clone(&Model::of_sites(hosts, |host| &sites[host], Inside::SharedMemory, Cost::NOMINAL).hosts)
}

#[test]
fn every_schedule_keeps_its_promises_whatever_the_hosts_say_of_their_rings_and_rates() {
    let (mut below, mut place) = (dice(), dice());
    for ranks in 4..=13 {
        let count = 1 + below(ranks / 2);
        let hosts = Hosts::new((0..ranks).map(|_| below(count)));
        prove_every_schedule(&arranged(hosts, || (0..6).map(|_| place(6)).collect(), |_| below(3) == 0));
    }
}

const TREES: [Schedule; 4] = [Schedule::Tree, Schedule::TreeSliced, Schedule::DoubleTree, Schedule::ButterflySliced];

#[test]
fn trees_keep_their_promises_with_any_hosts_slow() {
    let mut below = dice();
    let few = (2..=5).flat_map(|count| (1..1 << count).map(move |set| (count, set)));
    let many = (6..=21).map(|count| (count, (below(1 << count) & below(1 << count)) | (3 << below(count - 1))));
    for (count, set) in few.chain(many).chain([(33, 1 << 32), (24, 0xff), (32, 0x17)]) {
        let hosts = &arranged(Hosts::new(0..count), Vec::new, |host| set >> host & 1 == 1);
        for schedule in TREES.into_iter().filter(|_| !hosts.slow().is_empty()) {
            for kind in [Kind::AllReduce, Kind::Reduce, Kind::Broadcast] {
                prove(schedule, kind, hosts, EDGE_DEPTH);
            }
        }
    }
}

#[test]
fn a_slow_host_sends_and_receives_each_slice_at_most_once_in_every_tree() {
    for (count, slow) in (2..=9).flat_map(|count| (0..count).map(move |slow| (count, slow))) {
        let hosts = &arranged(Hosts::new((0..2 * count).map(|rank| rank / 2)), Vec::new, |host| host == slow);
        // The routes of a butterfly, to and from a root, pass any host.
        let rooted = TREES[..3].iter().flat_map(|&tree| [(tree, Kind::Reduce), (tree, Kind::Broadcast)]);
        for (schedule, kind) in rooted.chain(TREES.map(|tree| (tree, Kind::AllReduce))) {
            let (plans, mut seen) = (plans(schedule, kind, hosts, 0), BTreeSet::new());
            for (rank, step) in plans.iter().enumerate().flat_map(|(rank, plan)| plan.steps().map(move |s| (rank, s))) {
                let leaves = hosts.of(rank) == slow;
                for _ in step.receivers.iter().filter(|&&peer| leaves != (hosts.of(peer) == slow)) {
                    assert!(seen.insert((leaves, step.slice)), "{schedule} {kind}, host {slow} of {count}");
                }
            }
        }
    }
}

#[test]
fn rings_pass_a_hosts_ranks_in_the_order_that_it_gives() {
    let hosts = &arranged(Hosts::new("aaaabbbb".chars()), || vec![2, 0, 3, 1], |_| false);
    let receivers = |schedule: Schedule, rank| -> BTreeSet<usize> {
        schedule.plan(Kind::AllReduce, rank, hosts, 0).steps().flat_map(|step| step.receivers.clone()).collect()
    };
    let next = [3, 6, 0, 1, 7, 2, 4, 5].map(|peer| BTreeSet::from([peer]));
    assert_eq!(std::array::from_fn(|rank| receivers(Schedule::Ring, rank)), next);
    let at_home = |rank| Vec::from_iter(receivers(Schedule::RingInside(Pattern::Tree), rank).range(..4).copied());
    assert_eq!(std::array::from_fn(at_home), [[3], [2], [0], [1]]);
}

#[test]
fn every_schedule_keeps_its_promises_on_uneven_and_interleaved_hosts() {
    let mut below = dice();
    for ranks in (3..=33).chain(3..=12) {
        let hosts = 2 + below(ranks / 2);
        prove_every_schedule(&Hosts::new((0..ranks).map(|_| below(hosts))));
    }
    for layout in ["aaab", "abbb", "abcabca", "aaaaaaaaab"] {
        prove_every_schedule(&Hosts::new(layout.chars()));
    }
}

#[test]
fn the_schedules_for_clusters_keep_their_promises_on_256_ranks_with_few_peers() {
    let hosts = &Hosts::new((0..256).map(|rank| rank / 4));
    for schedule in [Schedule::Tree, Schedule::Butterfly, Schedule::DirectInside(Pattern::ButterflySliced)] {
        prove(schedule, Kind::AllReduce, hosts, EDGE_DEPTH);
        assert!(schedule.plan(Kind::AllReduce, 0, hosts, 0).needs.peers <= 9, "{schedule}");
    }
}

#[test]
fn a_short_calls_plan_stays_short_among_thousands_of_ranks() {
    let hosts = &Hosts::new((0..8192).map(|rank| rank / 8));
    let calls = [Kind::AllReduce, Kind::Broadcast, Kind::Reduce, Kind::Barrier].map(|kind| (Schedule::Tree, kind));
    for (schedule, kind) in calls.into_iter().chain([Kind::AllReduce, Kind::Barrier].map(|k| (Schedule::Butterfly, k)))
    {
        for rank in [0, 4096, 8191] {
            let plan = schedule.plan(kind, rank, hosts, 0);
            assert!(plan.steps().count() <= 2 * 13 && plan.needs.peers <= 13, "{schedule} {kind}");
        }
    }
}

#[test]
fn calls_with_shares_take_a_logarithmic_number_of_phases() {
    use Kind::*;
    let hosts = &Hosts::new(0..1024);
    let butterflies =
        [(Schedule::Butterfly, AllGather), (Schedule::Butterfly, AllToAll), (Schedule::ButterflySliced, ReduceScatter)];
    for (schedule, kind) in butterflies.into_iter().chain([(Schedule::Tree, Gather), (Schedule::Tree, Scatter)]) {
        assert!(schedule.plan(kind, 0, hosts, 0).phases.len() <= 2 * 10 + 1, "{schedule} {kind}");
    }
}

#[test]
fn the_ring_leaves_each_host_once() {
    let hosts = &Hosts::new("abcabcab".chars());
    let leaves = |(rank, plan): &(usize, &Plan)| {
        plan.steps().flat_map(|step| &step.receivers).any(|&peer| hosts.of(peer) != hosts.of(*rank))
    };
    assert_eq!(plans(Schedule::Ring, Kind::AllReduce, hosts, 0).iter().enumerate().filter(leaves).count(), 3);
}

#[test]
fn every_rank_of_a_hierarchy_carries_a_share_across() {
    for layout in ["aaaabbbbccccdddd", "abacabaa"] {
        let hosts = &Hosts::new(layout.chars());
        for &schedule in Schedule::ALL.iter().filter(|schedule| schedule.algorithm() == Algorithm::Hierarchical) {
            for (rank, plan) in plans(schedule, Kind::AllReduce, hosts, 0).iter().enumerate() {
                let mut receivers = plan.steps().flat_map(|step| &step.receivers);
                assert!(receivers.any(|&peer| hosts.of(peer) != hosts.of(rank)), "{schedule}, rank {rank}");
            }
        }
    }
}

#[test]
fn direct_in_one_step_and_the_sliced_reduce_need_only_one_slot() {
    for hosts in [1, 2, 3, 8, 17].map(Hosts::single) {
        kinds(Schedule::Direct).for_each(|kind| prove(Schedule::Direct, kind, &hosts, 1));
        prove(Schedule::DirectSliced, Kind::Reduce, &hosts, 1);
    }
}

#[test]
fn one_slot_deadlocks_where_all_ranks_forward_at_once() {
    let rings = [Kind::AllReduce, Kind::AllGather, Kind::ReduceScatter].map(|kind| (Schedule::Ring, kind));
    for (schedule, kind) in rings.into_iter().chain([(Schedule::DirectSliced, Kind::AllReduce)]) {
        for hosts in &(3..=9).map(Hosts::single).collect::<Vec<_>>() {
            let claim = Claim { kind, hosts, root: 0, depth: 1, pairwise: false };
            let flaw = claim.prove(&plans(schedule, kind, hosts, 0)).unwrap_err();
            assert_eq!(flaw.to_string(), "rank 0, phase 1: the phase can never start");
        }
    }
}

#[test]
fn rings_and_double_trees_are_not_pairwise() {
    let hosts = &Hosts::new((0..12).map(|rank| rank / 3));
    for &schedule in Schedule::ALL.iter().filter(|schedule| !schedule.is_pairwise()) {
        for kind in kinds(schedule).filter(|kind| kind.reduces()) {
            let claim = Claim { kind, hosts, root: 11, depth: EDGE_DEPTH, pairwise: true };
            assert_eq!(claim.prove(&plans(schedule, kind, hosts, 11)).unwrap_err().cause, Cause::NotPairwise);
        }
    }
}

#[test]
fn plans_for_other_hosts_do_not_give_the_same_bits() {
    let (hosts, others) =
        (&Hosts::new("aabb".chars()), ["aaaa", "abab", "abcd"].map(|layout| Hosts::new(layout.chars())));
    for &schedule in Schedule::ALL {
        for others in &others {
            let claim = Claim { kind: Kind::AllReduce, hosts, root: 0, depth: EDGE_DEPTH, pairwise: true };
            assert_eq!(claim.prove(&plans(schedule, claim.kind, others, 0)).unwrap_err().cause, Cause::NotPairwise);
        }
    }
}

#[test]
fn direct_refuses_to_lend_in_place_only_where_that_is_unsafe() {
    let mut refusals = 0;
    for schedule in [Schedule::Direct, Schedule::DirectSliced] {
        for kind in kinds(schedule) {
            for hosts in &(2..=9).map(Hosts::single).collect::<Vec<_>>() {
                let plans = plans(schedule, kind, hosts, 0);
                for rank in (0..plans.len()).filter(|&rank| !plans[rank].lends_in_place) {
                    let mut rash = plans.clone();
                    rash[rank].lends_in_place = true;
                    let claim = Claim { kind, hosts, root: 0, depth: EDGE_DEPTH, pairwise: false };
                    let flaw = claim.prove(&rash).unwrap_err();
                    assert_eq!((flaw.rank, flaw.cause), (rank, Cause::LoanOverwritten), "{schedule:?} {kind}");
                    refusals += 1;
                }
            }
        }
    }
    assert!(refusals > 0);
}

#[test]
fn in_an_exchange_every_rank_sends_one_message_to_all_and_gets_one_from_each() {
    let mut exchanges = 0;
    for (&schedule, ranks) in Schedule::ALL.iter().flat_map(|schedule| (2..=9).map(move |ranks| (schedule, ranks))) {
        let all = kinds(schedule).map(|kind| plans(schedule, kind, &Hosts::single(ranks), 0));
        for plans in all.filter(|plans| plans.iter().any(|plan| plan.is_exchange)) {
            for (rank, plan) in plans.iter().enumerate() {
                let others: Vec<_> = (0..ranks).filter(|&peer| peer != rank).collect();
                let sends: Vec<_> = plan.steps().map(|step| &step.receivers).filter(|to| !to.is_empty()).collect();
                let mut senders: Vec<_> = plan.steps().flat_map(|step| step.senders()).collect();
                senders.sort_unstable();
                assert!(plan.is_exchange && sends == [&others] && senders == others, "{schedule:?}: {plan:?}");
            }
            exchanges += 1;
        }
    }
    assert!(exchanges > 0);
}

#[test]
fn in_one_hop_every_rank_sends_from_its_input_and_then_only_fills_its_output() {
    let mut hops = 0;
    for (&schedule, ranks) in Schedule::ALL.iter().flat_map(|schedule| (2..=9).map(move |ranks| (schedule, ranks))) {
        let all = kinds(schedule).map(|kind| plans(schedule, kind, &Hosts::single(ranks), ranks - 1));
        for plan in all.filter(|plans| plans.iter().any(|plan| plan.is_one_hop)).flatten() {
            let sends = plan.phases[0].iter().all(|step| step.copies_input() && !step.keep);
            let (sending, filling) = plan.phases.split_at(sends.into());
            let mut receivers: Vec<_> = sending.iter().flatten().flat_map(|step| &step.receivers).collect();
            receivers.sort_unstable();
            let fills = filling.iter().flatten().all(|step| step.keep && step.receivers.is_empty());
            let sends_once = receivers.is_sorted_by(|a, b| a < b);
            assert!(plan.is_one_hop && filling.len() <= 1 && fills && sends_once, "{schedule:?}: {plan:?}");
            for step in plan.steps().filter(|step| step.sources.len() > 1) {
                let in_order = step.sources.iter().enumerate().all(|(rank, from)| from.peer().unwrap_or(rank) == rank);
                assert!(in_order && step.sources.len() == ranks, "{schedule:?}: {plan:?}");
            }
            hops += 1;
        }
    }
    assert!(hops > 0);
}
