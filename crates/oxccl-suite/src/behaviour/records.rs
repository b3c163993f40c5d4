//! Ranks whose calls differ so much that no message tells them so. Their records do.

use std::time::Duration;

use oxccl::{Algorithm, Calls, Communicator, Config, Error, NetworkSpeed, Op, Result};

use super::{List, scenarios};
use crate::harness::Layout::{Hosts, Processes, Threads};
use crate::harness::{Rank, Transcript, wait_until};

pub fn add_to(list: &mut List) {
    list.add_for_host(
        &[Threads(3), Processes(3), Hosts("a b c"), Hosts("a a b")],
        scenarios![
            ranks_that_all_wait_to_receive_are_named,
            ranks_that_all_succeed_are_named_without_a_further_call,
            a_skipped_or_swapped_call_names_the_odd_rank,
            a_refused_call_ends_the_wait_of_those_that_made_it,
            a_rank_that_closed_after_a_different_call_is_not_merely_gone,
        ],
    );
    list.add_for_host(&[Threads(2), Processes(3)], scenarios![two_roots_are_named_by_the_next_calls]);
    list.add_for_host(&[Hosts("a b c d e f")], scenarios![counts_that_lead_to_other_algorithms_are_named]);
    list.add_for_host(&[Hosts("aaaaaaaa bbbbbbbb cccccccc dddddddd")], scenarios![a_wrong_host_is_no_majority]);
}

fn join(rank: &Rank, adjust: impl FnOnce(&mut Config)) -> (Communicator, Transcript) {
    let mut config = rank.config();
    config.algorithms = Algorithm::Direct.into();
    // Every rank makes the call, so all are listed, however busy the machine is.
    config.mismatch_poll = Duration::from_secs(60);
    adjust(&mut config);
    let log = Transcript::of(&mut config);
    let comm = rank.try_join(&config).unwrap();
    rank.meet();
    (comm, log)
}

/// Every rank comes to report `message`, whatever its `own` call returned.
#[track_caller]
fn assert_all_report(rank: &Rank, comm: &Communicator, own: Result<()>, message: &str) -> Error {
    wait_until(|| comm.check().is_err());
    let error = comm.check().unwrap_err();
    assert!(matches!(error, Error::Mismatch { .. }) && error.to_string() == message, "{error}");
    assert!(own.is_ok() || own == Err(error.clone()), "{own:?}");
    rank.meet();
    error
}

fn ranks_that_all_wait_to_receive_are_named(rank: &Rank) {
    let (comm, _) = join(rank, |_| {});
    let own = comm.broadcast(&mut [0u8; 4], if rank.rank == 2 { 0 } else { 2 });
    assert!(own.is_err());
    let message = "call 1: ranks 0-1 passed root 2 to broadcast, rank 2 passed 0";
    assert_eq!(assert_all_report(rank, &comm, own, message).culprits(), [2]);
}

fn ranks_that_all_succeed_are_named_without_a_further_call(rank: &Rank) {
    let (comm, _) = join(rank, |_| {});
    let own = comm.broadcast(&mut [0u8; 4], rank.rank);
    let error = assert_all_report(rank, &comm, own, "call 1: rank 0 passed root 0 to broadcast, rank 1 passed 1");
    assert_eq!(error.culprits(), []);
}

/// In a busy program, the records of the broadcast are soon gone.
fn two_roots_are_named_by_the_next_calls(rank: &Rank) {
    for bytes in [4, 20_000] {
        let (comm, _) = join(rank, |_| {});
        let outcome = comm.broadcast(&mut vec![0u8; bytes], rank.rank).and_then(|()| comm.barrier());
        let outcome = outcome.and_then(|()| comm.barrier());
        assert!(matches!(outcome, Err(Error::Mismatch { field: "root", .. })), "{outcome:?}");
        rank.meet();
    }
}

fn a_skipped_or_swapped_call_names_the_odd_rank(rank: &Rank) {
    let calls: [fn(&Communicator) -> Result<()>; 3] =
        [|comm| comm.barrier(), |comm| comm.broadcast(&mut [1; 4], 1), |comm| comm.reduce(&mut [1; 4], Op::Sum, 1)];
    for odd_order in [&[0, 2][..], &[0, 2, 1]] {
        let (comm, log) = join(rank, |_| {});
        let own = if rank.rank == 1 { odd_order } else { &[0, 1, 2] }.iter().try_for_each(|&at| calls[at](&comm));
        let error = assert_all_report(rank, &comm, own, "call 2: ranks 0, 2 called broadcast, rank 1 called reduce");
        assert_eq!(error.culprits(), [1]);
        let second = if rank.rank == 1 { "reduce of 4 i32, sum, root 1" } else { "broadcast of 4 i32, root 1" };
        assert_eq!(log.wait_for("recent calls"), format!("recent calls: call 1 (barrier); call 2 ({second})"));
        assert_eq!(log.with(&error.to_string()).len(), 1);
    }
}

fn a_refused_call_ends_the_wait_of_those_that_made_it(rank: &Rank) {
    let (comm, _) = join(rank, |_| {});
    let own = comm.all_reduce(&mut [1f32], if rank.rank == 0 { Op::Xor } else { Op::Sum });
    assert!(own.is_err());
    let own = if rank.rank == 0 { Ok(()) } else { own };
    assert_all_report(rank, &comm, own, "call 1: rank 0 had it refused, ranks 1-2 called all_reduce");
}

/// Rank 2 sends to rank 1, which never reads that, and leaves. Only then do the others begin.
fn a_rank_that_closed_after_a_different_call_is_not_merely_gone(rank: &Rank) {
    let (comm, _) = join(rank, |_| {});
    comm.barrier().unwrap();
    if rank.rank == 2 {
        comm.reduce(&mut [1], Op::Sum, 1).unwrap();
        drop(comm);
        rank.meet();
        return rank.meet();
    }
    rank.meet();
    let own = comm.reduce(&mut [1], Op::Sum, 0);
    assert_all_report(rank, &comm, own, "call 2: ranks 0-1 passed root 0 to reduce, rank 2 passed 1");
}

fn counts_that_lead_to_other_algorithms_are_named(rank: &Rank) {
    let (comm, _) = join(rank, |config| {
        config.algorithms = "tree,ring".parse().unwrap();
        config.network = Some(NetworkSpeed::new(Duration::from_micros(50), 10_000_000_000));
    });
    let counts = [1, 4 << 20];
    let algorithms = counts.map(|count| {
        let mut call = oxccl::RawCall::new(oxccl::Kind::AllReduce, oxccl::DataType::U8);
        call.count = count;
        comm.algorithm(&call)
    });
    assert_eq!(algorithms, [Algorithm::Tree, Algorithm::Ring]);
    let mut buffer = vec![0u8; counts[usize::from(rank.rank == 3)]];
    rank.meet();
    let own = comm.all_reduce(&mut buffer, Op::Sum);
    assert!(own.is_err());
    assert_all_report(
        rank,
        &comm,
        own,
        "call 1: ranks 0-2, 4-5 passed 1 elements to all_reduce, rank 3 passed 4194304",
    );
}

fn a_wrong_host_is_no_majority(rank: &Rank) {
    let (comm, _) = join(rank, |config| config.network = Some(NetworkSpeed::new(Duration::ZERO, 1 << 30)));
    let root = if rank.rank < 8 { 8 } else { 0 };
    let error = comm.broadcast(&mut [0u8], root).unwrap_err();
    let culprits = error.culprits();
    assert!(!culprits.is_empty() && culprits.iter().all(|&culprit| culprit < 8), "{error}");
    rank.meet();
}
