//! Ranks that disagree on a call are all told who and on what, and none takes a wrong result for success.

use oxccl::{Algorithm, DataType, Error, Kind};
use oxccl_reference::{Counts, Operator, Order};

use super::{LONG, List, SHORT, all_reduce, assert_works, scenarios};
use crate::case::Case;
use crate::harness::Layout::{Hosts, Processes, Threads};
use crate::harness::Rank;

pub fn add_to(list: &mut List) {
    let scenarios = scenarios![
        differing_counts_are_named,
        differing_shares_are_named,
        differing_types_are_named,
        differing_operators_are_named,
        differing_roots_are_named,
        differing_calls_are_named,
        a_receive_that_differs_from_its_send_is_named,
    ];
    list.add("mismatches_name_the_ranks_and_both_values", &[Threads(3), Processes(3), Hosts("abc")], scenarios);
    list.add_for_host(&[Hosts("a a b"), Hosts("a b b")], scenarios);
}

/// After one good collective, ranks 0 and 1 make the `usual` call and rank 2 the `odd` one.
fn assert_named(rank: &Rank, algorithm: Option<Algorithm>, [usual, odd]: [Case; 2], field: &str, values: [&str; 2]) {
    rank.note(format_args!("{usual} against {odd}"));
    let number = usual.kind().is_collective().then_some(2);
    let mut config = rank.config();
    config.algorithms = algorithm.map(Into::into).unwrap_or_default();
    let comm = rank.try_join(&config).unwrap();
    rank.stage(Case::collective(Kind::Barrier, DataType::U8, 3, 0)).assert_runs(&comm);
    let staged = rank.stage(if rank.rank == 2 { odd } else { usual });
    rank.meet();

    let issued = staged.issue(&comm);
    let verdict = || staged.judge(if algorithm == Some(Algorithm::Ring) { Order::Ring } else { Order::Pairwise });
    match &issued {
        // The caller has been told, so the output may hold anything.
        Err(_) => drop(staged.output().unwrap()),
        Ok(()) if staged.is_on_gpu() && verdict().is_err() => staged.assert_failed_safely(),
        Ok(()) => verdict().unwrap(),
    }
    let first_check = comm.check();
    rank.meet();

    let error = rank.hear_of_failure(&comm).expect_err("every rank learns of the mismatch");
    let Error::Mismatch { call, field: found, ranks, values: both, .. } = &error else { panic!("{error:?}") };
    assert_eq!((*call, *found, &**both), (number, field, &values.map(String::from)), "{error}");
    // A rank that is slow to reach the call is not listed, and records do not hold the shares of an uneven call.
    assert!(matches!(ranks[0][..], [0 | 1] | [0, 1]) && ranks[1] == [2], "{error}");
    let usual_ranks = if ranks[0].len() == 2 { "ranks 0-1".into() } else { format!("rank {}", ranks[0][0]) };
    for words in [&usual_ranks, "rank 2", values[0], values[1]] {
        assert!(error.to_string().contains(words), "`{error}` lacks `{words}`");
    }
    assert_eq!(format!("{error:?}"), error.to_string());
    for earlier in [issued, first_check].into_iter().filter_map(Result::err) {
        assert_eq!(earlier, error);
    }
    assert_eq!(rank.stage(all_reduce(3, SHORT)).run(&comm), Err(error), "the communicator stays failed");
    rank.meet();
}

fn differing_counts_are_named(rank: &Rank) {
    for counts in [[409_600, 409_598], [409_600, 32_768_000], [409_600, 16], [SHORT, 0]] {
        let values = counts.map(|count| count.to_string());
        assert_named(rank, None, counts.map(|count| all_reduce(3, count)), "count", [&values[0], &values[1]]);
    }
    assert_works(rank, &rank.join());
}

fn differing_shares_are_named(rank: &Rank) {
    let cases = [100, 98].map(|last| {
        let mut case = Case::collective(Kind::AllGatherV, DataType::F32, 3, 0);
        case.call.counts = Counts::PerRank(vec![50, 70, last]);
        case
    });
    assert_named(rank, None, cases, "count", ["100", "98"]);
}

fn differing_types_are_named(rank: &Rank) {
    for odd in [DataType::Bf16, DataType::I32] {
        let cases = [DataType::F32, odd].map(|data_type| Case::collective(Kind::AllReduce, data_type, 3, LONG));
        assert_named(rank, None, cases, "type", ["f32", odd.name()]);
    }
}

fn differing_operators_are_named(rank: &Rank) {
    let mut cases = [all_reduce(3, SHORT), all_reduce(3, SHORT)];
    cases[1].call.operator = Operator::Max;
    assert_named(rank, None, cases, "operator", ["sum", "max"]);
}

/// In a ring, ranks with different roots still send to each other.
fn differing_roots_are_named(rank: &Rank) {
    let mut cases = [(); 2].map(|()| Case::collective(Kind::Reduce, DataType::F32, 3, SHORT));
    cases[1].call.root = 1;
    assert_named(rank, Some(Algorithm::Ring), cases, "root", ["0", "1"]);
}

fn differing_calls_are_named(rank: &Rank) {
    let cases = [Kind::AllReduce, Kind::AllGather].map(|kind| Case::collective(kind, DataType::F32, 3, 1000));
    assert_named(rank, None, cases, "call", ["all_reduce", "all_gather"]);
}

fn a_receive_that_differs_from_its_send_is_named(rank: &Rank) {
    let to_rank_2 = |data_type, count| Case::sends(data_type, 3, count, &[(0, 2)]);
    for counts in [[1024, 512], [1024, 2048], [LONG, 512]] {
        let (cases, values) = (counts.map(|count| to_rank_2(DataType::F32, count)), counts.map(|n| n.to_string()));
        assert_named(rank, None, cases, "count", [&values[0], &values[1]]);
    }
    let cases = [DataType::F32, DataType::U32].map(|data_type| to_rank_2(data_type, SHORT));
    assert_named(rank, None, cases, "type", ["f32", "u32"]);
}
