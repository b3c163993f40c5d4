//! Calls on which one rank disagrees with the rest.

use oxccl::{DataType, Kind};
use oxccl_reference::Operator;

use super::round::{Round, Trouble};
use crate::case::Case;
use crate::random::Random;

pub struct Discord {
    pub usual: Vec<Case>,
    /// What the saboteur does instead.
    pub odd: Vec<Case>,
    /// What differs, unless several things do.
    pub field: Option<&'static str>,
}

impl Discord {
    pub fn new(round: &Round, ranks: usize) -> Self {
        use Kind::*;
        let random = &mut round.random("discord", 0);
        let field = random.pick(&["count", "type", "operator", "root", "call"]);
        let even = [AllReduce, Reduce, ReduceScatter, Broadcast, AllGather, AllToAll, Gather, Scatter];
        let kinds = even.into_iter().filter(|kind| match field {
            "operator" => kind.reduces(),
            "root" => kind.has_root(),
            _ => true,
        });
        let (kind, data_type) = (random.pick(&Vec::from_iter(kinds)), random.pick(DataType::ALL));
        let counts = [0, 1, 25, 26, 1000, 20_000, 20_002, 150_000];
        let (count, root, seed) = (random.pick(&counts), random.below(ranks), random.bits());
        let collective = |kind: Kind, data_type, count| {
            let mut case = Case::collective(kind, data_type, ranks, count).seeded(seed);
            case.call.root = if kind.has_root() { root } else { 0 };
            case
        };
        let usual = collective(kind, data_type, count);
        let (other_type, other_count) = (other(random, DataType::ALL, data_type), other(random, &counts, count));
        if round.trouble == Trouble::Skip {
            // No library could tell that the first of two equal calls was skipped.
            let next = collective(random.pick(&even), other_type, other_count);
            return Self { usual: vec![usual, next.clone()], odd: vec![next], field: None };
        }
        let pair = [(other(random, &Vec::from_iter(0..ranks), round.saboteur), round.saboteur)];
        let send = |data_type, count| Case::sends(data_type, ranks, count, &pair).seeded(seed);
        let is_a_send = random.one_in(4);
        let mut odd = usual.clone();
        let (usual, odd) = match field {
            "count" if is_a_send => (send(data_type, count), send(data_type, other_count)),
            "type" if is_a_send => (send(data_type, count), send(other_type, count)),
            "count" => (usual, collective(kind, data_type, other_count)),
            "type" => (usual, collective(kind, other_type, count)),
            "call" => (usual, collective(other(random, &even, kind), data_type, count)),
            "operator" => {
                odd.call.operator = random.pick(&[Operator::Prod, Operator::Min, Operator::Max, Operator::Avg]);
                (usual, odd)
            }
            _ => {
                odd.call.root = other(random, &Vec::from_iter(0..ranks), root);
                (usual, odd)
            }
        };
        Self { usual: vec![usual], odd: vec![odd], field: Some(field) }
    }
}

fn other<T: Copy + PartialEq>(random: &mut Random, choices: &[T], than: T) -> T {
    random.pick(&Vec::from_iter(choices.iter().copied().filter(|&choice| choice != than)))
}
