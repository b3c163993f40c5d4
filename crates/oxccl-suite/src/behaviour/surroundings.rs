//! Containers, sandboxes, too few cores and long lives.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, thread};

use oxccl::{Calls, DataType, Error, Kind, Op};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

use super::{LONG, List, SHORT, all_reduce, scenarios};
use crate::arena::Arena;
use crate::case::Case;
use crate::harness::Layout::{Hosts, Processes, Threads};
use crate::harness::{Fault, Rank, Test, Transcript, forbid_access_to_other_processes, setting, unshared};
use crate::staged::{MARGIN, Staged};

pub fn add_to(list: &mut List) {
    list.add_for_host(&[Processes(3)], scenarios![nothing_needs_access_to_another_process]);
    list.add_for_host(&[Processes(8), Threads(8)], scenarios![ranks_that_outnumber_their_cores_do_not_spin]);
    list.add_for_host(&[Processes(3), Hosts("a a b")], scenarios![memory_is_shared_where_that_can_be_proved]);
    list.add(
        "long_lives_are_harmless",
        &[Threads(3), Processes(3), Hosts("a a b")],
        scenarios![call_numbers_pass_31_and_32_bits],
    );
    if setting("OXCCL_TEST_SYSTEM") == Some(1) {
        for turn in 0..50 {
            let layout = [Processes(3), Hosts("a a b")][turn as usize / 2 % 2];
            list.tests.push(Test::new(&format!("all_are_killed::{turn}"), layout, move |rank| kill_all(rank, turn)));
        }
    }
}

/// The library's threads inherit the filter from the one that joins.
fn nothing_needs_access_to_another_process(rank: &Rank) {
    forbid_access_to_other_processes();
    let mut config = rank.unmeasured();
    let (log, comm) = (Transcript::of(&mut config), rank.try_join(&config).unwrap());
    for kind in [Kind::AllReduce, Kind::Broadcast, Kind::AllToAll] {
        let case = Case::collective(kind, DataType::U64, rank.ranks, 3 * LONG);
        for allocate in [Arena::private, Arena::shareable] {
            let arenas = [(); 2].map(|()| allocate(&rank.queue, case.buffer_bytes(rank.rank) + MARGIN));
            Staged::new(case.clone(), rank.rank, &rank.queue, arenas.into()).assert_runs(&comm);
        }
    }
    assert_eq!((comm.hosts(), log.with("")), (1, Vec::new()));
}

/// A waiter that spun would use up a time slice, of a millisecond or more, in each call. Time on the processor
/// tells that even on a busy machine.
fn ranks_that_outnumber_their_cores_do_not_spin(rank: &Rank) {
    const CALLS: u32 = 200;
    let (allowed, mut two) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).take(2).for_each(|core| two.set(core));
    sched_setaffinity(None, &two).unwrap();
    let (comm, sum) = (rank.join(), rank.stage(all_reduce(rank.ranks, SHORT)));
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    sum.assert_runs(&comm);
    let before = used();
    (0..CALLS).for_each(|_| sum.run(&comm).unwrap());
    let each = (used() - before) / CALLS;
    assert!(each < Duration::from_micros(250), "a call used {each:?} of a core");
    sum.assert_right();
}

/// All ranks have one host name and boot ID. `tests/system/faults` gives them namespaces of their own.
fn memory_is_shared_where_that_can_be_proved(rank: &Rank) {
    let comm = rank.join();
    for kind in unshared() {
        let mut namespaces = vec![0; rank.ranks];
        comm.all_gather((&[fs::metadata(format!("/proc/self/ns/{kind}")).unwrap().ino()], &mut namespaces)).unwrap();
        assert!(!namespaces[1..].contains(&namespaces[0]), "the ranks share a {kind} namespace");
    }
    for other in 0..rank.ranks {
        assert_eq!(comm.host_of(other) == comm.host_of(rank.rank), rank.hosts[other] == rank.hosts[rank.rank]);
    }
    assert!(fs::read_to_string("/proc/self/maps").unwrap().contains("memfd:oxccl"));
    rank.stage(all_reduce(rank.ranks, LONG)).assert_runs(&comm);
}

/// Calls are still matched, and a mismatch is still found and has its whole number.
fn call_numbers_pass_31_and_32_bits(rank: &Rank) {
    for boundary in [1 << 31, 1 << 32] {
        let mut config = rank.unmeasured();
        config.first_call = boundary - 3;
        let comm = rank.try_join(&config).unwrap();
        for (seed, count) in (0..6).zip([SHORT, LONG].into_iter().cycle()) {
            rank.stage(all_reduce(rank.ranks, count).seeded(seed)).assert_runs(&comm);
        }
        rank.meet();
        let error = comm.all_reduce(&mut vec![0; 1 + rank.rank / 2], Op::Sum).unwrap_err();
        assert!(matches!(error, Error::Mismatch { call, .. } if call == Some(boundary + 3)), "{error}");
        rank.meet();
    }
}

/// Even turns strike ever later in start-up, and odd ones among calls. `tests/system/faults` looks for what is left.
fn kill_all(rank: &Rank, turn: u32) {
    let (config, everybody) = (rank.unmeasured(), Vec::from_iter(0..rank.ranks));
    let strike = |is_time: bool| {
        if is_time && rank.rank == 0 {
            rank.inflict_after(Duration::from_micros(150) * turn, Fault::Kill, &everybody);
        }
    };
    rank.meet();
    strike(turn.is_multiple_of(2));
    // The signals do not arrive all at once, so anything may fail.
    if let Ok(comm) = rank.try_join(&config) {
        strike(!turn.is_multiple_of(2));
        let mut buffer = oxccl::SharedBuffer::<f32>::zeroed(LONG).unwrap();
        while comm.all_reduce(&mut buffer[..], Op::Sum).is_ok() {}
    }
    assert!(rank.since_fault().is_some(), "it failed before it was killed");
    loop {
        thread::park();
    }
}
