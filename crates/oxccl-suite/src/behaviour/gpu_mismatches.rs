//! Ranks whose calls on streams disagree are named even if they never exchange a message, and no others are.

use oxccl::{Algorithm, Calls, Communicator, DataType, Error, GpuWait, Kind, Op};

use super::gpu_stalls::{self, await_stall};
use super::{LONG, List, SHORT, all_reduce, assert_works, scenarios};
use crate::case::Case;
use crate::harness::Layout::{Hosts, Processes, Threads};
use crate::harness::{Rank, Transcript, wait_until};
use crate::staged::Staged;

/// More than a kernel keeps notes of.
const GOOD_CALLS: u64 = 40;
/// Kernels count in 32 bits, which those calls outgrow.
const FIRST: u64 = (1 << 32) - GOOD_CALLS / 2;

pub fn add_to(list: &mut List) {
    let promise = "ranks_that_never_meet_are_named";
    let scenarios = scenarios![
        two_roots_that_wait_for_each_other_are_named,
        a_refused_call_is_named,
        host_memory_against_gpu_memory_is_named,
        replays_among_host_calls_are_no_mismatch,
    ];
    list.add(promise, &[Threads(2), Processes(2), Hosts("a b"), Hosts("ab")], scenarios);
    list.add(promise, &[Processes(3)], scenarios![a_rank_that_comes_last_and_only_sends_is_named]);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Launch {
    Plain,
    PlainAfterCapture,
    Replayed,
}

/// Runs `scenario` on a new communicator for each way to launch. Between processes, kernels also poll once.
fn in_every_way(rank: &Rank, scenario: impl Fn(&Communicator, &Transcript, Launch)) {
    let polled = matches!(rank.layout, Processes(_)).then_some((Launch::Replayed, Some(GpuWait::Poll)));
    let usual = [Launch::Plain, Launch::PlainAfterCapture, Launch::Replayed].map(|launch| (launch, None));
    for (launch, wait) in usual.into_iter().chain(polled) {
        // Who sends to whom depends on the algorithm.
        let (comm, log) = gpu_stalls::join(rank, wait, |config| {
            (config.algorithms, config.first_call) = (Algorithm::Direct.into(), FIRST)
        });
        scenario(&comm, &log, launch);
        rank.meet();
    }
}

/// Captures `staged` if need be, and returns what puts it on its stream and says whether that went well.
fn prepare<'a>(comm: &'a Communicator, staged: &'a Staged, launch: Launch) -> impl Fn() -> bool {
    let graph = (launch != Launch::Plain).then(|| staged.queue.capture(|| staged.issue(comm)));
    move || match graph.as_ref().filter(|_| launch == Launch::Replayed) {
        Some(graph) => graph.launch(staged.queue.stream().raw()).is_ok(),
        None => staged.issue(comm).is_ok(),
    }
}

fn reduce_to(rank: &Rank, root: usize) -> Staged {
    let mut case = Case::collective(Kind::Reduce, DataType::F32, rank.ranks, SHORT);
    case.call.root = root;
    rank.stage(case)
}

/// The call, the field and the values of the mismatch that has failed `comm`.
#[track_caller]
fn mismatch(rank: &Rank, comm: &Communicator) -> (u64, &'static str, [String; 2]) {
    rank.queue.drain();
    wait_until(|| comm.check().is_err());
    let result = comm.check();
    let Err(Error::Mismatch { call: Some(call), field, values, .. }) = result else { panic!("{result:?}") };
    (call, field, *values)
}

/// This is also what a skipped call looks like. With plain launches, the host is far ahead by then.
fn two_roots_that_wait_for_each_other_are_named(rank: &Rank) {
    in_every_way(rank, |comm, log, launch| {
        let (good, odd) = (rank.stage(all_reduce(2, 256)), reduce_to(rank, rank.rank));
        let (run_good, run_odd) = (prepare(comm, &good, launch), prepare(comm, &odd, launch));
        for _ in 0..GOOD_CALLS {
            assert!(run_good());
            rank.queue.drain();
        }
        good.assert_right();
        rank.meet();
        let is_launched = run_odd();
        if launch == Launch::Plain {
            (0..100).for_each(|_| _ = run_good());
        }
        assert_eq!(mismatch(rank, comm), (FIRST + GOOD_CALLS, "root", ["0".into(), "1".into()]), "{launch:?}");
        if is_launched {
            odd.assert_failed_safely();
        }
        if launch == Launch::Replayed {
            log.wait_for(&format!("call {} (all_reduce of 256 f32, sum, cuda)", FIRST + GOOD_CALLS - 1));
        }
    });
    assert_works(rank, &rank.join());
}

/// Rank 1 waits in its first call, and rank 0 in its second.
fn a_refused_call_is_named(rank: &Rank) {
    in_every_way(rank, |comm, _, launch| {
        let staged = reduce_to(rank, rank.rank);
        let run = prepare(comm, &staged, launch);
        rank.meet();
        if rank.rank == 0 {
            assert!(matches!(comm.reduce(&mut [0f32], Op::Xor, 1), Err(Error::Refused { .. })));
        }
        if run() {
            staged.assert_failed_safely();
        }
        assert_eq!(mismatch(rank, comm).0, FIRST, "{launch:?}");
    });
}

fn host_memory_against_gpu_memory_is_named(rank: &Rank) {
    in_every_way(rank, |comm, _, launch| {
        let staged = rank.stage(all_reduce(2, SHORT));
        let run = prepare(comm, &staged, launch);
        assert!(run());
        staged.assert_right();
        comm.barrier().unwrap();
        rank.meet();
        if rank.rank == 0 {
            comm.all_reduce(&mut [0f32; SHORT], Op::Sum).unwrap_err();
        } else if run() {
            staged.assert_failed_safely();
        }
        let (_, field, values) = mismatch(rank, comm);
        assert_eq!((field, values), ("memory", ["host".into(), "cuda".into()]), "{launch:?}");
    });
}

/// The host does not count replays, so the two kinds of call have numbers in common. Each kind stalls once.
fn replays_among_host_calls_are_no_mismatch(rank: &Rank) {
    for late_on_host in [false, true] {
        let ((comm, log), staged) = (gpu_stalls::join(rank, None, |_| {}), rank.stage(all_reduce(2, LONG)));
        let run = prepare(&comm, &staged, Launch::Replayed);
        for _ in 0..3 {
            assert!(
                run() && {
                    rank.queue.drain();
                    run()
                }
            );
            comm.barrier().unwrap();
        }
        rank.meet();
        std::thread::scope(|threads| {
            let (log, both) = (&log, || {
                if late_on_host {
                    comm.barrier().unwrap();
                }
                assert!(run());
                comm.barrier().unwrap();
            });
            if rank.rank == 0 {
                threads.spawn(move || {
                    await_stall(log);
                    rank.meet();
                });
            } else {
                rank.meet();
            }
            both();
        });
        staged.assert_right();
        assert_eq!(comm.check(), Ok(()));
        rank.meet();
    }
}

/// By then the stream of rank 0 waits, and nothing that rank 2 sends wakes it.
fn a_rank_that_comes_last_and_only_sends_is_named(rank: &Rank) {
    in_every_way(rank, |comm, log, launch| {
        let staged = reduce_to(rank, rank.rank / 2);
        let run = prepare(comm, &staged, launch);
        assert!(rank.rank == 2 || run());
        if rank.rank == 0 {
            await_stall(log);
        }
        rank.meet();
        assert!(rank.rank != 2 || run());
        assert_eq!(mismatch(rank, comm), (FIRST, "root", ["0".into(), "1".into()]), "{launch:?}");
        staged.assert_failed_safely();
    });
}
