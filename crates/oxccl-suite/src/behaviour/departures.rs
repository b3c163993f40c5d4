//! Ranks that abort, leave or are late.

use std::panic::{self, AssertUnwindSafe};
use std::thread;
use std::time::Duration;

use oxccl::{Calls, Communicator, DataType, Error, GpuWait, Group, Kind};

use super::{LONG, List, SHORT, all_reduce, assert_works, broadcast_from_rank_1, scenarios, send, start_then};
use crate::case::Case;
use crate::harness::Layout::{Hosts, Processes, Threads};
use crate::harness::Rank;

/// Start-up must fit in it too.
const TIMEOUT: Duration = Duration::from_secs(2);

pub fn add_to(list: &mut List) {
    let everywhere = scenarios![
        abort_from_another_thread_frees_a_blocked_call,
        a_rank_that_closes_after_its_last_call_fails_nobody,
        a_rank_that_has_closed_is_named_once_its_sends_are_used_up,
    ];
    // On a stream, a rank waits on the host only for the ranks of its own process.
    let threads = scenarios![a_timeout_names_the_rank_that_is_awaited];
    list.add(
        "no_wait_outlasts_an_abort_a_departure_or_a_timeout",
        &[Threads(2), Hosts("ab")],
        &[everywhere, threads].concat(),
    );
    list.add_for_host(&[Processes(2), Hosts("a b")], threads);

    let on_gpu = list.if_gpu(scenarios![abort_frees_a_kernel_that_polls_for_another_process]);
    let processes = scenarios![a_barrier_waits_for_a_late_rank, a_rank_that_exits_after_its_last_call_fails_nobody];
    list.add("a_rank_is_missed_only_once_it_is_awaited", &[Processes(2)], &[everywhere, on_gpu, processes].concat());
    list.add("a_rank_is_missed_only_once_it_is_awaited", &[Hosts("a b")], &[everywhere, processes].concat());
    list.add_for_host(
        &[Threads(2), Processes(2), Hosts("a b")],
        scenarios![a_panic_in_a_scope_aborts_its_unfinished_calls],
    );
}

/// Rank 1 waits for rank 0, which has left.
#[track_caller]
fn assert_rank_0_is_missed(rank: &Rank, comm: &Communicator, by_abort: bool) {
    let receive = rank.stage(send(0, LONG));
    let result = receive.run(comm);
    assert!(
        matches!(result, Err(Error::Gone { rank: 0, waiter: 1, aborted, .. }) if aborted == by_abort),
        "{result:?}"
    );
    receive.assert_failed_safely();
}

fn abort_frees_a_call(rank: &Rank, wait: Option<GpuWait>) {
    let mut config = rank.config();
    config.gpu_wait = wait;
    let comm = rank.try_join(&config).unwrap();
    // The greeting is in one group with the call that blocks, so its arrival shows that the call has started.
    let (greeting, blocked) = (rank.stage(send(0, SHORT)), rank.stage(broadcast_from_rank_1()));
    rank.meet();
    if rank.rank == 0 {
        let mut group = Group::new();
        blocked.add_to(&mut group, &comm).and(greeting.add_to(&mut group, &comm)).unwrap();
        let result = thread::scope(|threads| {
            threads.spawn(|| {
                rank.meet();
                comm.abort();
            });
            let issued = group.run();
            rank.queue.drain();
            issued
        });
        // A call that is on its stream may have returned long before.
        assert!(result == Err(Error::Aborted) || (blocked.is_on_gpu() && result.is_ok()), "{result:?}");
        assert_eq!(comm.check(), Err(Error::Aborted));
        blocked.assert_failed_safely();
        assert_eq!(greeting.run(&comm), Err(Error::Aborted));
        rank.meet();
    } else {
        greeting.assert_runs(&comm);
        rank.meet();
        rank.meet();
        assert_eq!(comm.check(), Ok(()), "nobody has waited for the rank that aborted");
        assert_rank_0_is_missed(rank, &comm, true);
    }
    rank.meet();
    assert_works(rank, &rank.try_join(&config).unwrap());
}

fn abort_from_another_thread_frees_a_blocked_call(rank: &Rank) {
    abort_frees_a_call(rank, None);
}

fn abort_frees_a_kernel_that_polls_for_another_process(rank: &Rank) {
    abort_frees_a_call(rank, Some(GpuWait::Poll));
}

fn a_rank_that_closes_after_its_last_call_fails_nobody(rank: &Rank) {
    for kind in [Kind::AllReduce, Kind::Broadcast, Kind::Reduce] {
        for count in [SHORT, LONG] {
            let staged = rank.stage(Case::collective(kind, DataType::F32, 2, count));
            let comm = rank.join();
            staged.issue(&comm).unwrap();
            drop(comm);
            staged.assert_right();
        }
    }
}

fn a_rank_that_has_closed_is_named_once_its_sends_are_used_up(rank: &Rank) {
    let (comm, last) = (rank.join(), rank.stage(send(0, 1000)));
    if rank.rank == 0 {
        last.assert_runs(&comm);
        drop(comm);
        rank.meet();
    } else {
        rank.meet();
        last.assert_runs(&comm);
        assert_rank_0_is_missed(rank, &comm, false);
    }
}

/// No scenario can follow this one in a job.
fn a_rank_that_exits_after_its_last_call_fails_nobody(rank: &Rank) {
    let (comm, collective, last) = (rank.join(), rank.stage(all_reduce(2, LONG)), rank.stage(send(0, 1000)));
    collective.run(&comm).unwrap();
    if rank.rank == 0 {
        last.run(&comm).unwrap();
        // SAFETY: ends the process, and runs nothing.
        unsafe { libc::_exit(0) };
    }
    rank.meet();
    collective.assert_right();
    last.assert_runs(&comm);
}

fn a_timeout_names_the_rank_that_is_awaited(rank: &Rank) {
    let mut config = rank.config();
    config.timeout = (rank.rank == 0).then_some(TIMEOUT);
    let blocked = rank.stage(broadcast_from_rank_1());
    rank.meet();
    let comm = rank.try_join(&config).unwrap();
    let own = (rank.rank == 0).then(|| blocked.run(&comm));
    rank.meet();
    let result = rank.hear_of_failure(&comm);
    assert!(matches!(result, Err(Error::Timeout { rank: 1, waiter: 0, after: TIMEOUT, .. })), "{result:?}");
    if let Some(own) = own {
        assert_eq!(own, result);
        blocked.assert_failed_safely();
    }
}

fn a_barrier_waits_for_a_late_rank(rank: &Rank) {
    let (comm, barrier) = (rank.join(), rank.stage(Case::collective(Kind::Barrier, DataType::U8, 2, 0)));
    if rank.rank == 0 {
        start_then(&barrier, &comm, |has_ended| {
            rank.meet();
            assert!(!has_ended());
            rank.meet();
        });
    } else {
        rank.meet();
        rank.meet();
        barrier.run(&comm).unwrap();
    }
    assert_works(rank, &comm);
}

fn a_panic_in_a_scope_aborts_its_unfinished_calls(rank: &Rank) {
    let comm = rank.join();
    if rank.rank == 0 {
        let mut buffer = vec![0f32; LONG];
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            oxccl::scope::<()>(|scope| {
                scope.on(&comm).broadcast(&mut buffer, 1)?;
                // Unlike `panic!`, this does not run the hook that ends a failed rank.
                panic::resume_unwind(Box::new("the payload"))
            })
        }));
        assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"the payload"));
        assert_eq!(comm.check(), Err(Error::Aborted));
    }
    rank.meet();
    if rank.rank == 1 {
        assert_rank_0_is_missed(rank, &comm, true);
    }
    // A host that has never heard from a rank can learn how it left only by asking it.
    rank.meet();
}
