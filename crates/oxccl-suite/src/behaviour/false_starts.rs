//! Processes that spoil start-up. All that joined learn which did, and how.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use oxccl::{Calls, Communicator, Config, Error, Isa, LogLevel, LogSink, Result};

use super::{List, assert_works, scenarios};
use crate::harness::Layout::{Hosts, Processes};
use crate::harness::{Fault, Rank};

const TIMEOUT: Duration = Duration::from_secs(2);

pub fn add_to(list: &mut List) {
    let scenarios = scenarios![
        a_rank_that_fails_in_start_up_is_named_with_its_reason,
        a_rank_that_is_killed_in_start_up_is_named,
        a_repeated_rank_or_another_size_is_named,
        a_number_out_of_range_is_named_but_is_no_culprit,
    ];
    list.add_for_host(&[Processes(4), Hosts("a a b c")], scenarios);
    let slow = scenarios![a_rank_that_never_joins_is_named, a_rank_that_is_stopped_in_start_up_is_named];
    list.add_for_host(&[Hosts("a a b c")], slow);
}

#[track_caller]
fn assert_blames(result: Result<Communicator>, culprit: usize, words: &str) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::StartUp { .. }) && error.culprits() == [culprit], "{:?}: {error}", error.culprits());
    assert!(error.to_string().contains(words), "`{error}` lacks `{words}`");
}

fn a_rank_that_fails_in_start_up_is_named_with_its_reason(rank: &Rank) {
    for culprit in [0, 3] {
        let mut config = rank.unmeasured();
        if rank.rank == culprit {
            config.simd = Some(if cfg!(target_arch = "x86_64") { Isa::Neon } else { Isa::Avx2 });
            assert!(rank.try_join(&config).unwrap_err().to_string().contains("lacks the instruction set"));
        } else {
            assert_blames(rank.try_join(&config), culprit, "lacks the instruction set");
        }
    }
    assert_works(rank, &rank.try_join(&rank.unmeasured()).unwrap());
}

/// Rank 2 suffers `fault` at the first line that it logs, by when the ranks have met.
fn join_with_a_fault(rank: &Rank, mut config: Config, fault: Fault) -> Result<Communicator> {
    rank.meet();
    if rank.rank != 2 {
        return rank.try_join(&config);
    }
    let (logged, has_logged) = mpsc::channel();
    config.log_level = LogLevel::Info;
    config.log_sink = Some(LogSink::new(move |_, _, _| {
        logged.send(()).unwrap();
        loop {
            thread::park();
        }
    }));
    thread::scope(|threads| {
        threads.spawn(move || has_logged.recv().map(|()| rank.inflict(fault, &[2])));
        rank.try_join(&config)
    })
}

fn a_rank_that_is_killed_in_start_up_is_named(rank: &Rank) {
    assert_blames(join_with_a_fault(rank, rank.unmeasured(), Fault::Kill), 2, "exited");
    assert!(rank.since_fault().unwrap() < Duration::from_secs(2));
}

fn a_rank_that_is_stopped_in_start_up_is_named(rank: &Rank) {
    let mut config = rank.unmeasured();
    config.timeout = Some(TIMEOUT);
    assert_blames(join_with_a_fault(rank, config, Fault::Stop), 2, "did not answer");
}

fn a_rank_that_never_joins_is_named(rank: &Rank) {
    let mut config = rank.unmeasured();
    config.timeout = Some(TIMEOUT);
    let id = rank.next_id(&config);
    rank.meet();
    if rank.rank != 2 {
        assert_blames(Communicator::join(&id, rank.rank, rank.ranks, &config), 2, "did not join");
    }
}

fn a_repeated_rank_or_another_size_is_named(rank: &Rank) {
    let config = rank.unmeasured();
    for (odd, culprit, words) in [((1, 4), 1, "twice"), ((3, 5), 3, "5")] {
        let (number, size) = if rank.rank == 3 { odd } else { (rank.rank, 4) };
        let id = rank.next_id(&config);
        rank.meet();
        let error = Communicator::join(&id, number, size, &config).and_then(|comm| comm.barrier()).unwrap_err();
        assert!(error.culprits().contains(&culprit) && error.to_string().contains(words), "{error}");
    }
}

fn a_number_out_of_range_is_named_but_is_no_culprit(rank: &Rank) {
    let config = rank.unmeasured();
    let id = rank.next_id(&config);
    rank.meet();
    let error = Communicator::join(&id, if rank.rank == 3 { 9 } else { rank.rank }, 4, &config).unwrap_err();
    assert!(error.culprits().is_empty() && error.to_string().contains("rank 9 is out of range"), "{error}");
}
