//! Going on without some ranks.

use std::thread;
use std::time::{Duration, Instant};

use oxccl::{Calls, Communicator, Config, Error, Result};

use super::{LONG, List, all_reduce, assert_works_on, scenarios};
use crate::suite::harness::Layout::{Hosts, Mixed, Processes, Threads};
use crate::suite::harness::{Fault, Rank, Test, Transcript};

/// Long enough that a busy machine does not look like a stopped rank.
pub(super) const PEER_TIMEOUT: Duration = Duration::from_millis(1500);

pub fn add_to(list: &mut List) {
    let on_gpu = list.if_gpu(&[(Processes(3), 0), (Hosts("a a b"), 1)]);
    let on_host = [Processes(3), Hosts("a b c"), Hosts("a a b")].map(|layout| [0, 1, 2].map(|victim| (layout, victim)));
    for &(layout, victim) in if on_gpu.is_empty() { on_host.as_flattened() } else { on_gpu } {
        let name = format!("survivors_shrink_and_go_on_when_rank_{victim}_is_killed_mid_call");
        list.tests.push(Test::new(&name, layout, move |rank| survivors_go_on(rank, victim)));
    }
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
            a_shrink_waits_for_a_late_survivor_and_warns,
            abort_ends_a_shrink,
        ],
    );
    list.add_for_host(
        &[Processes(4), Hosts("a b a c")],
        scenarios![
            a_shrink_names_a_second_dead_rank_to_early_and_late_callers,
            a_shrink_names_its_lowest_rank_if_that_is_killed_meanwhile,
            shrinks_end_well_whenever_a_second_rank_is_killed,
            a_shrink_names_a_stopped_survivor,
            a_stopped_rank_is_shrunk_away_and_forms_no_rival_when_it_resumes,
            a_rank_that_resumes_after_a_deliberate_shrink_forms_no_rival,
        ],
    );
    list.add_for_host(&[Threads(3)], scenarios![a_shrink_names_a_survivor_that_never_calls]);
    list.add_for_host(&[Mixed(&[12, 12]), Hosts("abcabcabcabc")], scenarios![many_ranks_shrink]);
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

fn survivors_go_on(rank: &Rank, victim: usize) {
    let (comm, staged) = (rank.join(), rank.stage(all_reduce(rank.ranks, LONG)));
    staged.assert_runs(&comm);
    rank.meet();
    if rank.rank == victim {
        rank.inflict_after(Duration::from_millis(5), Fault::Kill, &[victim]);
    }
    let error = std::iter::repeat_with(|| staged.run(&comm)).find_map(Result::err).unwrap();
    assert_eq!(error.culprits(), [victim], "{error}");
    let shrunk = comm.shrink(None).unwrap();
    assert_eq!(shrunk.cuda_device(), comm.cuda_device());
    drop(comm);
    assert_members(rank, &shrunk, &(0..rank.ranks).filter(|&other| other != victim).collect::<Vec<_>>());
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

fn many_ranks_shrink(rank: &Rank) {
    let (comm, excluded) = (rank.join(), [0, 7]);
    if !excluded.contains(&rank.rank) {
        let members: Vec<_> = (0..rank.ranks).filter(|other| !excluded.contains(other)).collect();
        assert_members(rank, &comm.shrink(Some(&excluded)).unwrap(), &members);
    }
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
fn shrink_while(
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

fn a_shrink_names_its_lowest_rank_if_that_is_killed_meanwhile(rank: &Rank) {
    let (comm, error) = shrink_while(rank, &[0, 1, 2], |_| {
        if rank.rank == 0 {
            rank.inflict(Fault::Kill, &[0]);
        }
    });
    if let Some(error) = error {
        assert!(rank.since_fault().unwrap() < Duration::from_secs(2));
        assert_fails(Err(error), &[0], "rank 0 exited");
    }
    let shrunk = comm.shrink(if rank.rank == 3 { Some(&[0]) } else { None });
    assert_members(rank, &shrunk.unwrap(), &[1, 2, 3]);
}

fn a_shrink_names_a_second_dead_rank_to_early_and_late_callers(rank: &Rank) {
    let comm = rank.join();
    rank.meet();
    if rank.rank == 0 {
        rank.inflict(Fault::Kill, &[2, 3]);
        (0..3).for_each(|_| assert_fails(comm.shrink(Some(&[3])), &[2], "rank 2 exited"));
    }
    rank.meet();
    if rank.rank == 1 {
        assert_fails(comm.shrink(Some(&[3])), &[2], "rank 2 exited");
    }
    assert_members(rank, &comm.shrink(None).unwrap(), &[0, 1]);
}

/// The seed says when: before the others have come, while they meet, or after that.
fn shrinks_end_well_whenever_a_second_rank_is_killed(rank: &Rank) {
    let (mut comm, victim) = (rank.join(), rank.seed as usize % 3);
    rank.meet();
    if rank.rank == 3 {
        rank.die();
    } else if rank.rank == victim {
        rank.inflict_after(Duration::from_millis(rank.seed * 7 % 40), Fault::Kill, &[victim]);
    }
    let mut outcome = comm.shrink(Some(&[3]));
    if let Ok(shrunk) = outcome {
        comm = shrunk;
        outcome = Err(std::iter::repeat_with(|| comm.barrier()).find_map(Result::err).unwrap());
    }
    assert_fails(outcome, &[victim], "");
    assert_members(rank, &comm.shrink(None).unwrap(), &(0..3).filter(|&other| other != victim).collect::<Vec<_>>());
}

fn a_shrink_names_a_stopped_survivor(rank: &Rank) {
    let comm = rank.try_join(&impatient(rank)).unwrap();
    rank.meet();
    if rank.rank == 1 {
        rank.inflict(Fault::Stop, &[1]);
    }
    if rank.rank != 3 {
        assert_fails(comm.shrink(None), &[1], "rank 1 did not answer");
    }
    rank.meet_without(&[1]);
    if rank.rank == 3 {
        // It need not wait for the peer timeout again.
        assert_fails(comm.shrink(None), &[1], "rank 1 did not answer");
    }
    assert_members(rank, &comm.shrink(None).unwrap(), &[0, 2, 3]);
}

/// Rank 0 is stopped until the others have run `shrink` and dropped the parent. Only it gets the parent back.
fn resume_after(rank: &Rank, shrink: fn(&Rank, &Communicator) -> Result<Communicator>) -> Option<Communicator> {
    let comm = rank.try_join(&impatient(rank)).unwrap();
    comm.barrier().unwrap();
    rank.meet();
    if rank.rank == 0 {
        rank.inflict(Fault::Stop, &[0]);
        return Some(comm);
    }
    let shrunk = shrink(rank, &comm).unwrap();
    drop(comm);
    assert_members(rank, &shrunk, &[1, 2, 3]);
    if rank.rank == 1 {
        rank.inflict(Fault::Continue, &[0]);
    }
    rank.meet();
    assert_members(rank, &shrunk, &[1, 2, 3]);
    None
}

fn assert_forms_no_rival(rank: &Rank, comm: &Communicator) {
    comm.barrier().unwrap_err();
    let errors = [(); 4].map(|()| comm.shrink(None).unwrap_err());
    assert!(errors[3].to_string().contains("rank 0 is itself excluded"), "{errors:?}");
    assert_fails(comm.shrink(Some(&[1, 2, 3])), &[0], "went on without rank 0");
    rank.meet();
}

fn a_stopped_rank_is_shrunk_away_and_forms_no_rival_when_it_resumes(rank: &Rank) {
    let shrink = |_: &Rank, comm: &Communicator| {
        assert_eq!(comm.barrier().unwrap_err().culprits(), [0]);
        comm.shrink(None)
    };
    resume_after(rank, shrink).inspect(|comm| assert_forms_no_rival(rank, comm));
}

fn a_rank_that_resumes_after_a_deliberate_shrink_forms_no_rival(rank: &Rank) {
    let shrink = |rank: &Rank, comm: &Communicator| {
        crate::suite::harness::wait_until(|| rank.since_fault().is_some());
        comm.shrink(Some(&[0]))
    };
    resume_after(rank, shrink).inspect(|comm| assert_forms_no_rival(rank, comm));
}
