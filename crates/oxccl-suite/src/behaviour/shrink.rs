//! Going on without some ranks, while all are alive.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use oxccl::{Calls, Communicator, Config, Error, LogLevel, LogSink, Result};
use rustix::process::{Resource, Rlimit, setrlimit};

use super::{LONG, List, all_reduce, assert_works_on, scenarios};
use crate::harness::Layout::{Cluster, Hosts, Mixed, Threads};
use crate::harness::{Rank, Transcript, setting};

/// Long enough that a busy machine does not look like a stopped rank.
pub(super) const PEER_TIMEOUT: Duration = Duration::from_millis(1500);

pub fn add_to(list: &mut List) {
    let everywhere = scenarios![
        a_working_communicator_shrinks_in_order_and_still_works,
        a_shrink_refuses_an_excluded_caller_and_a_rank_out_of_range,
        an_aborted_communicator_shrinks_with_calls_unfinished,
        a_shrunk_communicator_splits_and_shrinks_down_to_one_rank,
    ];
    list.add("communicators_shrink_as_asked", &[Mixed(&[3, 1]), Hosts("abab")], everywhere);
    list.add_for_host(
        &[Threads(4), Hosts("a b a c")],
        scenarios![
            differing_lists_fail_every_shrink_and_a_retry_excludes_both,
            lists_that_differ_in_the_lowest_survivor_fail_every_shrink,
            a_rank_that_the_others_shrank_without_is_told,
            a_minority_yields_to_ranks_that_are_shrinking_without_it,
            a_minority_is_warned_of_live_ranks_that_may_yet_shrink,
            a_shrink_waits_for_a_late_survivor_and_warns,
            abort_ends_a_shrink,
            abort_ends_a_shrink_whose_ranks_are_meeting,
        ],
    );
    list.add_for_host(&[Threads(3)], scenarios![a_shrink_names_a_survivor_that_never_calls]);
    list.add_for_host(
        &[Cluster(setting("OXCCL_TEST_HOSTS").unwrap_or(5), 4)],
        scenarios![a_cluster_shrinks_with_few_sockets],
    );
}

/// Checks which ranks of the job `comm` has, in order, and that it works. Only they call this.
#[track_caller]
pub(super) fn assert_members(rank: &Rank, comm: &Communicator, expected: &[usize]) {
    // No communicator is still starting while a kernel of another waits.
    let absent: Vec<_> = (0..rank.ranks).filter(|other| !expected.contains(other)).collect();
    rank.meet_without(&absent);
    let mut members = vec![0; comm.size()];
    comm.all_gather((&[rank.rank as u64], &mut members)).unwrap();
    assert!(members.iter().map(|&member| member as usize).eq(expected.iter().copied()), "{members:?}");
    assert_works_on(rank, comm, expected.iter().map(|&member| rank.hosts[member]).collect());
    rank.meet_without(&absent);
}

#[track_caller]
pub(super) fn assert_fails(outcome: Result<Communicator>, culprits: &[usize], words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.culprits() == culprits && error.to_string().contains(words), "{:?}: {error}", error.culprits());
}

pub(super) fn impatient(rank: &Rank) -> Config {
    let mut config = rank.config();
    config.peer_timeout = PEER_TIMEOUT;
    config
}

fn a_working_communicator_shrinks_in_order_and_still_works(rank: &Rank) {
    let comm = rank.join();
    let lists: [(&[usize], &[usize]); 4] =
        [(&[2, 0, 2], &[1, 3]), (&[1], &[0, 2, 3]), (&[], &[0, 1, 2, 3]), (&[3, 1, 0], &[2])];
    for (excluded, members) in lists {
        if members.contains(&rank.rank) {
            let mut excluded = excluded.to_vec();
            if rank.rank == 1 {
                excluded.sort_unstable();
                excluded.dedup();
            }
            assert_members(rank, &comm.shrink(Some(&excluded)).unwrap(), members);
        }
        assert_members(rank, &comm, &[0, 1, 2, 3]);
    }
}

fn a_shrink_refuses_an_excluded_caller_and_a_rank_out_of_range(rank: &Rank) {
    let comm = rank.join();
    assert_fails(comm.shrink(Some(&[rank.rank])), &[], "is itself excluded");
    assert_fails(comm.shrink(Some(&[4])), &[], "there is no rank 4");
    assert_fails(comm.shrink(Some(&[usize::MAX])), &[], "the ranks are 0 to 3");
    assert_members(rank, &comm.shrink(None).unwrap(), &[0, 1, 2, 3]);
}

fn an_aborted_communicator_shrinks_with_calls_unfinished(rank: &Rank) {
    let (comm, staged) = (rank.join(), rank.stage(all_reduce(rank.ranks, LONG)));
    // Ranks of one process launch together, so on the GPU it is the other process that stays away.
    let (absent, members): (_, &[usize]) = if rank.layout.is_remote() { (0, &[1, 2, 3]) } else { (3, &[0, 1, 2]) };
    if rank.rank != absent {
        let mut shrunk = None;
        let ended = oxccl::scope(|scope| {
            match staged.is_on_gpu() {
                true if rank.layout.is_remote() => {}
                true => staged.issue(&comm)?,
                // SAFETY: the buffers fit the call, and outlive the scope.
                false => drop(unsafe { scope.on(&comm).raw(&staged.calls()[0]) }?),
            }
            rank.meet_without(&[absent]);
            comm.abort();
            shrunk = Some(comm.shrink(Some(&[absent])).unwrap());
            Ok(())
        });
        assert!(ended.is_err() || staged.is_on_gpu());
        assert_members(rank, &shrunk.unwrap(), members);
    }
    rank.meet();
}

fn a_shrunk_communicator_splits_and_shrinks_down_to_one_rank(rank: &Rank) {
    let mut comm = rank.join();
    for first in (1..rank.ranks).take_while(|&first| first <= rank.rank) {
        comm = comm.shrink(Some(&[0])).unwrap();
        let half = comm.split(Some(rank.rank as u32 % 2), 0).unwrap().unwrap();
        let members: Vec<_> = (first..rank.ranks).collect();
        assert_members(rank, &comm, &members);
        assert_members(rank, &half, &members.iter().copied().filter(|it| it % 2 == rank.rank % 2).collect::<Vec<_>>());
        rank.meet_without(&(0..first).collect::<Vec<_>>());
    }
}

/// The limit is twice that of one communicator.
fn a_cluster_shrinks_with_few_sockets(rank: &Rank) {
    setrlimit(Resource::Nofile, Rlimit { current: Some(192), maximum: Some(192) }).unwrap();
    let (comm, excluded) = (rank.join(), [0, 7]);
    if !excluded.contains(&rank.rank) {
        let (shrunk, mut members) = (comm.shrink(Some(&excluded)).unwrap(), vec![0; rank.ranks - 2]);
        shrunk.all_gather((&[rank.rank as u64], &mut members)).unwrap();
        assert!(members.iter().map(|&it| it as usize).eq((0..rank.ranks).filter(|it| !excluded.contains(it))));
    }
    rank.meet();
}

fn differing_lists_fail_every_shrink_and_a_retry_excludes_both(rank: &Rank) {
    let comm = rank.join();
    rank.meet();
    if rank.rank < 2 {
        let outcome = comm.shrink(Some(&[2 + rank.rank]));
        assert_fails(outcome, &[2, 3], "rank 0 excluded rank 2, but rank 1 excluded rank 3");
        assert_members(rank, &comm.shrink(None).unwrap(), &[0, 1]);
    }
    rank.meet();
}

fn lists_that_differ_in_the_lowest_survivor_fail_every_shrink(rank: &Rank) {
    let comm = rank.join();
    rank.meet();
    if rank.rank < 3 {
        let outcome = comm.shrink(Some(if rank.rank == 1 { &[0, 3] } else { &[3] }));
        assert_fails(outcome, &[0], "rank 1 excluded ranks 0, 3");
        assert_members(rank, &comm.shrink(Some(&[3])).unwrap(), &[0, 1, 2]);
    }
    rank.meet();
}

fn a_rank_that_the_others_shrank_without_is_told(rank: &Rank) {
    let comm = rank.join();
    if rank.rank != 0 {
        assert_members(rank, &comm.shrink(Some(&[0])).unwrap(), &[1, 2, 3]);
    }
    rank.meet();
    if rank.rank == 0 {
        assert_fails(comm.shrink(Some(&[3])), &[0], "ranks 1-2 went on without rank 0");
        assert_fails(comm.shrink(None), &[], "is itself excluded");
    }
    rank.meet();
}

fn a_minority_yields_to_ranks_that_are_shrinking_without_it(rank: &Rank) {
    let mut config = rank.config();
    config.warn_after = Duration::from_millis(200);
    let log = Transcript::of(&mut config);
    let comm = rank.try_join(&config).unwrap();
    rank.meet();
    comm.abort();
    thread::scope(|threads| {
        let shrink = || assert_members(rank, &comm.shrink(Some(&[0])).unwrap(), &[1, 2, 3]);
        if rank.rank == 1 {
            threads.spawn(shrink);
            log.wait_for("to call shrink");
        }
        rank.meet();
        if rank.rank == 0 {
            // If rank 1 is slow to answer, this rank only warns.
            let outcome = std::iter::repeat_with(|| comm.shrink(Some(&[1, 2, 3]))).find(Result::is_err).unwrap();
            assert_fails(outcome, &[0], "rank 1 is going on without rank 0");
        }
        rank.meet();
        if rank.rank > 1 {
            shrink();
        }
    });
}

fn a_minority_is_warned_of_live_ranks_that_may_yet_shrink(rank: &Rank) {
    let mut config = rank.config();
    let log = Transcript::of(&mut config);
    let comm = rank.try_join(&config).unwrap();
    rank.meet();
    if rank.rank == 0 {
        for warnings in [0, 1] {
            comm.shrink(Some(&[1, 2, 3])).unwrap();
            assert_eq!(log.with("no majority").len(), warnings);
            comm.abort();
        }
    }
    rank.meet();
}

fn a_shrink_waits_for_a_late_survivor_and_warns(rank: &Rank) {
    let mut config = impatient(rank);
    config.warn_after = PEER_TIMEOUT + Duration::from_millis(500);
    let log = Transcript::of(&mut config);
    let comm = rank.try_join(&config).unwrap();
    let shrunk = thread::scope(|threads| {
        let early = (rank.rank < 2).then(|| threads.spawn(|| comm.shrink(Some(&[3]))));
        early.iter().for_each(|_| drop(log.wait_for("for rank 2 to call shrink")));
        rank.meet();
        early.map(|thread| thread.join().unwrap()).or_else(|| (rank.rank == 2).then(|| comm.shrink(Some(&[3]))))
    });
    shrunk.into_iter().for_each(|shrunk| assert_members(rank, &shrunk.unwrap(), &[0, 1, 2]));
}

fn a_shrink_names_a_survivor_that_never_calls(rank: &Rank) {
    let mut config = rank.config();
    config.timeout = Some(Duration::from_secs(2));
    let comm = rank.try_join(&config).unwrap();
    if rank.rank != 0 {
        assert_fails(comm.shrink(None), &[0], "rank 0 did not call shrink within 2s");
        assert_members(rank, &comm.shrink(None).unwrap(), &[1, 2]);
    }
    rank.meet();
}

/// Shrinks on another thread, and runs `meanwhile` once all ranks have come here and the `callers` wait for the rest.
pub(super) fn shrink_while(
    rank: &Rank,
    callers: &[usize],
    meanwhile: impl FnOnce(&Communicator),
) -> (Communicator, Option<Error>) {
    let mut config = rank.config();
    config.warn_after = Duration::from_millis(200);
    let log = Transcript::of(&mut config);
    let comm = rank.try_join(&config).unwrap();
    let error = thread::scope(|threads| {
        let caller = callers.contains(&rank.rank).then(|| threads.spawn(|| comm.shrink(None).unwrap_err()));
        caller.iter().for_each(|_| drop(log.wait_for("to call shrink")));
        rank.meet();
        meanwhile(&comm);
        caller.map(|thread| thread.join().unwrap())
    });
    (comm, error)
}

fn abort_ends_a_shrink(rank: &Rank) {
    let mut aborted = None;
    let (comm, error) = shrink_while(rank, &[0, 1], |comm| {
        aborted = (rank.rank == 1).then(Instant::now).inspect(|_| comm.abort());
    });
    if let Some(aborted) = aborted {
        assert_eq!(error, Some(Error::Aborted));
        assert!(aborted.elapsed() < Duration::from_secs(1), "{:?}", aborted.elapsed());
    } else if let Some(error) = error {
        assert_fails(Err(error), &[1], "rank 1 aborted");
    }
    rank.meet();
    // For two ranks this is the second attempt, and for two the first.
    assert_members(rank, &comm.shrink(Some(&[])).unwrap(), &[0, 1, 2, 3]);
}

/// Joins with `join`, and runs `remake` on the result. The `victim` pauses in the middle of that second start-up, at
/// a line that it logs there, to run `strike`.
pub(super) fn strike_in_start_up<T>(
    rank: &Rank,
    victim: usize,
    join: impl FnOnce(&Config) -> Communicator,
    strike: impl FnOnce(&Communicator) + Send,
    remake: impl FnOnce(&Communicator) -> T,
) -> (Communicator, T) {
    let (mut config, (arrived, has_arrived), is_first) = (impatient(rank), mpsc::channel(), AtomicBool::new(true));
    if rank.rank == victim {
        config.log_level = LogLevel::Info;
        config.log_sink = Some(LogSink::new(move |_, _, line| {
            if line.starts_with("on host") && !is_first.swap(false, SeqCst) {
                let (resume, resumed) = mpsc::channel::<()>();
                drop(arrived.send(resume));
                let _ = resumed.recv();
            }
        }));
    }
    let comm = join(&config);
    let outcome = thread::scope(|threads| {
        let comm = &comm;
        threads.spawn(move || (rank.rank == victim).then(|| drop(has_arrived.recv().inspect(|_| strike(comm)))));
        remake(comm)
    });
    (comm, outcome)
}

fn abort_ends_a_shrink_whose_ranks_are_meeting(rank: &Rank) {
    let join = |config: &Config| rank.try_join(config).unwrap();
    let shrink = |comm: &Communicator| (rank.rank != 0).then(|| comm.shrink(Some(&[0])));
    let (comm, outcome) = strike_in_start_up(rank, 2, join, Communicator::abort, shrink);
    if let Some(outcome) = outcome {
        assert_fails(outcome, if rank.rank == 2 { &[] } else { &[2] }, "aborted");
        assert_members(rank, &comm.shrink(Some(&[0])).unwrap(), &[1, 2, 3]);
    }
    rank.meet();
}
