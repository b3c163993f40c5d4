//! Checks that the cases which were run leave nothing out.

use oxccl_reference::{Call, Counts, DataType, Flavour, Kind, Operator, Order};

use super::switches::{self, Path};
use crate::case::Case;

fn of_kind(cases: &[Case], kind: Kind) -> Vec<&Case> {
    let kind = if kind == Kind::Recv { Kind::Send } else { kind };
    cases.iter().filter(|case| case.kind() == kind).collect()
}

pub fn assert_every_call_type_and_operator(cases: &[Case], ranks: usize) {
    for &kind in Kind::ALL {
        let cases = of_kind(cases, kind);
        for (&data_type, &operator) in DataType::ALL.iter().flat_map(|t| Operator::ALL.iter().map(move |o| (t, o))) {
            if !operator.applies_to(data_type) || (!kind.reduces() && operator != Operator::Sum) {
                continue;
            }
            let matches = |case: &&&Case| (case.call.data_type, case.call.operator) == (data_type, operator);
            let covers = |what: &str, holds: &dyn Fn(&Case) -> bool| {
                let found = cases.iter().filter(matches).any(|case| case.share_bytes() > 0 && holds(case));
                assert!(found, "no {kind} of {data_type} with {operator} is {what}");
            };
            covers("ordinary", &|case| case.call.inputs.flavour == Flavour::Ordinary);
            covers("wild", &|case| case.call.inputs.flavour == Flavour::Wild);
            covers("out of place", &|case| (0..ranks).all(|rank| !case.is_in_place(rank)));
            if kind.is_collective() && kind != Kind::AllToAllV {
                covers("in place", &|case| (0..ranks).all(|rank| case.is_in_place(rank)));
            }
        }

        let covers = |what: &str, holds: &dyn Fn(&Case) -> bool| {
            assert!(cases.iter().any(|case| holds(case)), "no {kind} has {what}");
        };
        covers("no elements", &|case| case.share_bytes() == 0);
        covers("an odd count", &|case| case.shares().iter().any(|share| share % 2 == 1));
        if ranks > 1 {
            covers("fewer elements than ranks", &|case| {
                case.shares().iter().all(|&n| n < ranks) && case.share_bytes() > 0
            });
        }
        if ranks > 1 && kind.is_uneven() {
            covers("an empty share among others", &|case| case.shares().contains(&0) && case.share_bytes() > 0);
        }
        for root in (0..ranks).filter(|_| kind.has_root()) {
            covers(&format!("root {root}"), &|case| case.call.root == root && case.share_bytes() > 0);
        }
    }
}

pub fn assert_both_sides_of_every_switch(cases: &[Case], path: Path, ranks: usize) {
    for &kind in Kind::ALL.iter().filter(|&&kind| kind != Kind::Barrier) {
        let sizes: Vec<usize> = of_kind(cases, kind).iter().map(|case| case.share_bytes()).collect();
        for switch in switches::switches(path, kind, ranks) {
            for side in [switch.saturating_sub(64 * ranks + 8)..switch, switch + 1..switch + 9] {
                assert!(sizes.iter().any(|size| side.contains(size)), "no {kind} has shares of {side:?} bytes");
            }
        }
        let many = switches::many_chunks(path, kind, ranks);
        assert!(sizes.iter().any(|&size| size > many), "no {kind} has many chunks");
    }
}

/// Checks that a library which folded in a ring, or took the ranks for one host or for one each, would be caught.
pub fn assert_other_orders_show(cases: &[Case], hosts: &[usize]) {
    let ranks = hosts.len();
    let shows = |change: &dyn Fn(&mut Call)| {
        of_kind(cases, Kind::AllReduce).iter().any(|case| {
            let promised = Call { counts: Counts::Equal(case.shares()[0].min(500)), ..case.call.clone() };
            let mut other = promised.clone();
            change(&mut other);
            other.expected(0) != promised.expected(0)
        })
    };
    let spans_hosts = hosts.iter().any(|&host| host != hosts[0]);
    let shares_hosts = (1..ranks).any(|rank| hosts[..rank].contains(&hosts[rank]));
    assert!(ranks < 3 || shows(&|call| call.order = Order::Ring), "a ring would pass");
    assert!(!spans_hosts || shows(&|call| call.hosts.clear()), "a fold without hosts would pass");
    assert!(!shares_hosts || shows(&|call| call.hosts = (0..ranks).collect()), "a host for each rank would pass");
}
