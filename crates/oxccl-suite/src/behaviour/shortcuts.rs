//! A call that is pushed in packets, or folded in the buffers that ranks offer, keeps the promises of any other call.

use oxccl::{DataType, Error, Kind};

use super::gpu_stalls::{await_stall, join};
use super::{List, all_reduce, scenarios};
use crate::case::Case;
use crate::harness::Layout::{Processes, Threads};
use crate::harness::{Rank, wait_until};
use crate::staged::Staged;

/// Elements of `f32` that are pushed by several blocks, and that are offered.
const COUNTS: [usize; 2] = [5000, 600_000];

pub fn add_to(list: &mut List) {
    let scenarios = scenarios![
        a_late_rank_is_seen_and_changes_nothing,
        a_rank_that_comes_after_an_abort_leaves_the_output_alone,
        differing_types_are_named_and_fill_all_outputs,
        sums_stay_right_while_old_packets_are_wiped,
        a_late_rank_changes_nothing_in_the_other_calls,
        a_root_that_runs_ahead_overwrites_nothing,
        each_call_in_a_graph_sees_the_result_of_the_one_before,
    ];
    list.add("shortcuts_are_as_safe_as_the_plan", &[Threads(2), Threads(3)], scenarios);
    list.add("slots_are_divided_anew_only_when_empty", &[Processes(3)], scenarios![long_and_short_calls_alternate]);
}

fn stage(rank: &Rank, case: Case) -> Staged {
    Staged::allocate(case.seeded(rank.seed).aligned(), rank.rank, &rank.queue)
}

fn a_late_rank_is_seen_and_changes_nothing(rank: &Rank) {
    for count in COUNTS {
        let (comm, log) = join(rank, None, |_| {});
        let staged = stage(rank, Case { in_place: u64::MAX, ..all_reduce(rank.ranks, count) });
        let graph = rank.queue.capture(|| staged.issue(&comm));
        rank.meet();
        if rank.rank > 0 {
            rank.queue.replay(&graph);
            assert!(await_stall(&log).contains("all_reduce"));
        }
        rank.meet();
        if rank.rank == 0 {
            rank.queue.replay(&graph);
        }
        staged.assert_right();
        assert_eq!(comm.check(), Ok(()));
        rank.meet();
    }
}

/// The others find its messages. With packets, those are all that they need.
fn a_rank_that_comes_after_an_abort_leaves_the_output_alone(rank: &Rank) {
    for count in COUNTS {
        let ((comm, log), staged) = (join(rank, None, |_| {}), stage(rank, all_reduce(rank.ranks, count)));
        let graph = rank.queue.capture(|| staged.issue(&comm));
        rank.meet();
        if rank.rank == 0 {
            rank.queue.replay(&graph);
            await_stall(&log);
            comm.abort();
            staged.assert_failed_safely();
        }
        rank.meet();
        if rank.rank > 0 {
            rank.queue.replay(&graph);
            rank.queue.drain();
        }
        rank.meet();
        if rank.rank == 0 || count == COUNTS[1] {
            staged.assert_failed_safely();
            wait_until(|| comm.check().is_err());
        } else {
            staged.assert_right();
        }
        rank.meet();
    }
}

/// The ranks send as many bytes, so only the signatures differ.
fn differing_types_are_named_and_fill_all_outputs(rank: &Rank) {
    for count in COUNTS {
        let data_type = if rank.rank == 1 { DataType::Bf16 } else { DataType::F16 };
        let staged = stage(rank, Case::collective(Kind::AllReduce, data_type, rank.ranks, 2 * count));
        let comm = rank.join();
        let graph = rank.queue.capture(|| staged.issue(&comm));
        rank.meet();
        rank.queue.replay(&graph);
        staged.assert_failed_safely();
        wait_until(|| comm.check().is_err());
        assert!(matches!(comm.check(), Err(Error::Mismatch { field: "type", .. })), "{:?}", comm.check());
        rank.meet();
    }
}

/// That happens after each 1,024 messages.
fn sums_stay_right_while_old_packets_are_wiped(rank: &Rank) {
    let (comm, mut staged) = (rank.join(), stage(rank, all_reduce(rank.ranks, COUNTS[0])));
    rank.meet();
    (0..1020).for_each(|_| staged.issue(&comm).unwrap());
    for seed in 0..10 {
        staged.assert_right();
        staged.refill(seed);
        rank.meet();
        staged.issue(&comm).unwrap();
    }
    staged.assert_right();
}

/// Those that wait for it hand over to the interpreter, with their packets sent.
fn a_late_rank_changes_nothing_in_the_other_calls(rank: &Rank) {
    let shift: Vec<_> = (0..rank.ranks).map(|from| (from, (from + 1) % rank.ranks)).collect();
    let kinds = [Kind::AllGather, Kind::ReduceScatter, Kind::AllToAll, Kind::Broadcast, Kind::Gather];
    let collectives = kinds.map(|kind| Case::collective(kind, DataType::F32, rank.ranks, COUNTS[0]));
    for case in collectives.into_iter().chain([Case::sends(DataType::F32, rank.ranks, COUNTS[0], &shift)]) {
        // The one rank that waits in each case, and the one that it waits for.
        let (early, late) = if case.kind() == Kind::Gather { (0, 1) } else { (1, 0) };
        let (comm, log) = join(rank, None, |_| {});
        let staged = stage(rank, Case { in_place: u64::MAX, ..case });
        let graph = rank.queue.capture(|| staged.issue(&comm));
        rank.meet();
        if rank.rank != late {
            rank.queue.replay(&graph);
        }
        if rank.rank == early {
            await_stall(&log);
        }
        rank.meet();
        if rank.rank == late {
            rank.queue.replay(&graph);
        }
        staged.assert_right();
        assert_eq!(comm.check(), Ok(()));
        rank.meet();
    }
}

/// Makes the `cases` one after another, on data of their own, with no wait between.
fn run_in_a_row(rank: &Rank, cases: impl Iterator<Item = Case>, in_graph: bool) {
    let stage = |(seed, case): (u64, Case)| Staged::allocate(case.seeded(seed << 8).aligned(), rank.rank, &rank.queue);
    let (calls, comm): (Vec<_>, _) = ((rank.seed..).zip(cases).map(stage).collect(), rank.join());
    let issue = || calls.iter().try_for_each(|call| call.issue(&comm));
    let graph = in_graph.then(|| rank.queue.capture(issue));
    rank.meet();
    match &graph {
        Some(graph) => rank.queue.replay(graph),
        None => issue().unwrap(),
    }
    calls.iter().for_each(Staged::assert_right);
    rank.meet();
}

fn a_root_that_runs_ahead_overwrites_nothing(rank: &Rank) {
    let kinds = [Kind::Broadcast, Kind::Scatter, Kind::Reduce];
    let collectives = kinds.map(|kind| Case::collective(kind, DataType::F32, rank.ranks, COUNTS[0]));
    let cases = collectives.into_iter().chain([Case::sends(DataType::F32, rank.ranks, COUNTS[0], &[(0, 1)])]);
    run_in_a_row(rank, cases.flat_map(|case| vec![case; 12]), true);
}

/// A captured kernel may start before the one ahead of it has ended. Each sum in place feeds on the last.
fn each_call_in_a_graph_sees_the_result_of_the_one_before(rank: &Rank) {
    for count in [256, COUNTS[0], COUNTS[1]] {
        let (comm, case) = (rank.join(), Case { in_place: u64::MAX, ..all_reduce(rank.ranks, count) });
        let (stepwise, captured) = (stage(rank, case.clone()), stage(rank, case));
        rank.meet();
        (0..20).for_each(|_| stepwise.run(&comm).unwrap());
        let graph = rank.queue.capture(|| (0..20).try_for_each(|_| captured.issue(&comm)));
        rank.meet();
        rank.queue.replay(&graph);
        assert!(captured.output().unwrap() == stepwise.output().unwrap(), "{count} elements");
        rank.meet();
    }
}

/// Between processes on one GPU, a long all-reduce takes the room of the slots that the others have for each peer.
fn long_and_short_calls_alternate(rank: &Rank) {
    let shares = |kind| Case::collective(kind, DataType::I64, rank.ranks, 500_000);
    let long = Case::collective(Kind::AllReduce, DataType::I64, rank.ranks, 3_000_000);
    let cases = [shares(Kind::Scatter), long.clone(), shares(Kind::AllToAll), long.clone(), long, shares(Kind::Gather)];
    [false, true].into_iter().for_each(|in_graph| run_in_a_row(rank, cases.iter().cloned(), in_graph));
}
