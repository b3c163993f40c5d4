//! Processes that copy from each other's ordinary buffers keep every promise, also once the kernel forbids that.

use std::thread;

use oxccl::{Calls, Communicator, DataType, Error, Kind, LogLevel};

use super::{LONG, List, broadcast_from_rank_1, scenarios};
use crate::case::Case;
use crate::harness::Layout::{Mixed, Processes};
use crate::harness::{Fault, Rank, Transcript, forbid_access_to_other_processes};

const REFUSAL: &str = "could not pull";
/// Elements in a share that is pulled in several pieces, and in one that takes a single piece.
const LONG_FIRST: [usize; 2] = [4 * LONG, LONG / 5];
const SHORT_FIRST: [usize; 2] = [LONG / 5, 4 * LONG];

pub fn add_to(list: &mut List) {
    let refusals = scenarios![slots_take_over_if_one_rank_may_no_longer_pull, slots_take_over_if_no_rank_may];
    list.add_for_host(&[Processes(2), Processes(3), Mixed(&[2, 1])], refusals);
    let others = scenarios![
        one_rank_can_rule_pulls_out,
        what_a_dead_rank_had_lent_is_not_taken,
        what_an_aborted_rank_has_taken_back_is_no_result,
    ];
    list.add_for_host(&[Processes(2)], others);
}

/// `None` where the kernel allows no pulls.
fn join(rank: &Rank) -> Option<(Communicator, Transcript)> {
    let mut config = rank.config();
    (config.pull, config.log_level) = (Some(true), LogLevel::Info);
    let (log, comm) = (Transcript::of(&mut config), rank.try_join(&config).unwrap());
    if log.with("process_vm_readv").is_empty() {
        eprintln!("skipped: processes may not read each other here");
        return None;
    }
    Some((comm, log))
}

/// Every call that is pulled, with shares of so many elements.
fn run_pulled_calls(rank: &Rank, comm: &Communicator, counts: [usize; 2]) {
    for count in counts {
        for kind in [Kind::Broadcast, Kind::AllGather, Kind::AllToAll] {
            rank.stage(Case::collective(kind, DataType::F32, rank.ranks, count).seeded(count as u64)).assert_runs(comm);
        }
    }
}

/// Whether this rank has been refused, once the ranks that are `forbidden` to have tried to pull.
fn is_refused(rank: &Rank, forbidden: bool, counts: [usize; 2]) -> Option<bool> {
    let (comm, log) = join(rank)?;
    run_pulled_calls(rank, &comm, counts);
    assert_eq!(log.with(REFUSAL), [""; 0]);
    if forbidden {
        forbid_access_to_other_processes();
    }
    run_pulled_calls(rank, &comm, counts);
    assert_eq!(comm.check(), Ok(()));
    Some(!log.with(REFUSAL).is_empty())
}

fn slots_take_over_if_one_rank_may_no_longer_pull(rank: &Rank) {
    let is_last = rank.rank == rank.ranks - 1;
    assert_ne!(is_refused(rank, is_last, SHORT_FIRST), Some(is_last));
}

/// Each rank then awaits a message while another awaits its answer.
fn slots_take_over_if_no_rank_may(rank: &Rank) {
    assert_ne!(is_refused(rank, true, LONG_FIRST), Some(false));
}

/// A pull would be refused, and that would be logged.
fn one_rank_can_rule_pulls_out(rank: &Rank) {
    for (pull, zero_copy) in [(false, true), (true, false)] {
        let mut config = rank.config();
        config.log_level = LogLevel::Info;
        (config.pull, config.zero_copy) = if rank.rank == 0 { (Some(pull), zero_copy) } else { (Some(true), true) };
        let (log, comm) = (Transcript::of(&mut config), rank.try_join(&config).unwrap());
        thread::scope(|threads| {
            threads.spawn(|| {
                forbid_access_to_other_processes();
                run_pulled_calls(rank, &comm, LONG_FIRST);
            });
        });
        assert_eq!(log.with("pull"), [""; 0]);
    }
}

fn what_a_dead_rank_had_lent_is_not_taken(rank: &Rank) {
    let Some((comm, _)) = join(rank) else { return };
    let staged = rank.stage(broadcast_from_rank_1());
    if rank.rank == 1 {
        return super::start_then(&staged, &comm, |has_ended| {
            assert!(!has_ended());
            rank.inflict(Fault::Kill, &[1]);
        });
    }
    rank.meet();
    let outcome = staged.run(&comm);
    assert!(matches!(outcome, Err(Error::Gone { rank: 1, .. })), "{outcome:?}");
}

/// The lender lives on, so the pull itself succeeds.
fn what_an_aborted_rank_has_taken_back_is_no_result(rank: &Rank) {
    let (Some((comm, _)), mut data) = (join(rank), vec![1f32; LONG]) else { return };
    if rank.rank == 1 {
        let outcome = oxccl::scope(|scope| {
            let request = scope.on(&comm).broadcast(&mut data, 1)?;
            comm.abort();
            request.wait()
        });
        assert_eq!(outcome, Err(Error::Aborted));
        data.fill(7.0);
    }
    rank.meet();
    if rank.rank == 0 {
        let outcome = comm.broadcast(&mut data, 1);
        assert!(matches!(outcome, Err(Error::Gone { rank: 1, aborted: true, .. })), "{outcome:?}");
    }
    rank.meet();
}
