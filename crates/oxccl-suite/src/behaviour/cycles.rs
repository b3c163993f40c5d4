//! A long wait is no error, but the log says who is awaited and why. A timeout says the same.

use std::sync::Mutex;
use std::time::Duration;

use oxccl::{Algorithm, Communicator, DataType, Error, Group, Kind, LogSink, Result};

use super::{List, SHORT, all_reduce, assert_works, scenarios, send};
use crate::case::Case;
use crate::harness::Layout::{Hosts, Processes, Threads};
use crate::harness::{Rank, Transcript, wait_until};

/// Long enough for a trail to form on a busy machine.
const PATIENCE: Duration = Duration::from_secs(2);
const WARNING: &str = "no progress for 2s: ";

pub fn add_to(list: &mut List) {
    list.add_for_host(
        &[Threads(2), Processes(2), Hosts("a b")],
        scenarios![communicators_entered_in_opposite_orders_are_a_cycle, long_sends_before_receives_are_a_cycle],
    );
    list.add_for_host(
        &[Processes(3), Hosts("a b c")],
        scenarios![a_cycle_is_found_through_communicators_that_a_rank_is_not_in, a_late_rank_is_logged_once],
    );
    list.add(
        "streams_that_wait_are_traced",
        list.if_gpu(&[Processes(2)]),
        scenarios![long_sends_before_receives_are_a_cycle, a_rank_that_left_over_another_failure_says_so],
    );
    list.add_for_host(&[Hosts("a a b b c")], scenarios![a_timeout_in_a_ring_names_the_late_rank_and_no_neighbour]);
    list.add_for_host(
        &[Processes(2), Hosts("a b")],
        scenarios![
            receives_that_nobody_waits_on_are_no_cycle,
            a_rank_that_left_over_another_failure_says_so,
            a_log_that_is_blocked_holds_no_error_up
        ],
    );
}

/// Rank 0 gives up after twice the time at which all warn.
fn join(rank: &Rank, times_out: bool) -> (Communicator, Transcript) {
    let mut config = rank.config();
    (config.warn_after, config.timeout) = (PATIENCE, (times_out && rank.rank == 0).then_some(2 * PATIENCE));
    let log = Transcript::of(&mut config);
    rank.meet();
    (rank.try_join(&config).unwrap(), log)
}

#[track_caller]
fn assert_cycle(result: Result<()>, ranks: &[usize]) {
    let error = result.unwrap_err();
    assert!(matches!(&error, Error::Timeout { cycle, .. } if cycle == ranks), "{error}");
    assert!(error.to_string().contains("which closes a cycle") && error.culprits().is_empty(), "{error}");
}

fn communicators_entered_in_opposite_orders_are_a_cycle(rank: &Rank) {
    let comms = [join(rank, true), join(rank, false)];
    let (comm, log) = &comms[rank.rank];
    let result = rank.stage(all_reduce(2, 10 + rank.rank)).run(comm);
    let warning = log.wait_for(WARNING);
    let [own, other] = [rank.rank, 1 - rank.rank].map(|r| format!("waits in call 1 (all_reduce of 1{r} f32, sum)"));
    assert!(warning.contains(&format!("rank {} {own} for rank {}; that one,", rank.rank, 1 - rank.rank)), "{warning}");
    assert!(warning.ends_with(&format!("{other} for rank {}, which closes a cycle", rank.rank)), "{warning}");
    if rank.rank == 0 {
        assert_cycle(result, &[0, 1]);
    }
}

fn long_sends_before_receives_are_a_cycle(rank: &Rank) {
    let (comm, log) = join(rank, true);
    let exchange = |bytes: usize| [rank.rank, 1 - rank.rank].map(|from| rank.stage(send(from, bytes / 4)));
    exchange(8).iter().for_each(|staged| staged.assert_runs(&comm));

    let (long, mut group) = (exchange(64 << 20), Group::new());
    long.iter().for_each(|staged| staged.add_to(&mut group, &comm).unwrap());
    group.run().unwrap();
    long[1].assert_right();

    rank.meet();
    assert_cycle(long[0].run(&comm), &[0, 1]);
    let warning = log.wait_for(WARNING);
    assert!(warning.contains("send of 16777216 f32 to rank 0") && warning.ends_with("cycle"), "{warning}");
}

/// Each pair of ranks has a communicator, and each rank enters the one with the next rank.
fn a_cycle_is_found_through_communicators_that_a_rank_is_not_in(rank: &Rank) {
    let (world, log) = join(rank, false);
    let is_in = |first: usize| rank.rank == first || rank.rank == (first + 1) % 3;
    let pairs = [0, 1, 2].map(|first| world.split(is_in(first).then_some(0), 0).unwrap());
    let own = pairs[rank.rank].as_ref().unwrap();
    std::thread::scope(|threads| {
        threads.spawn(|| oxccl::Calls::barrier(own).unwrap_err());
        let warning = log.wait_for(WARNING);
        assert!(warning.matches("(barrier)").count() == 3 && warning.ends_with("cycle"), "{warning}");
        rank.meet();
        own.abort();
    });
}

fn a_late_rank_is_logged_once(rank: &Rank) {
    let ((comm, log), (other, _)) = (join(rank, false), join(rank, false));
    assert_works(rank, &comm);
    rank.stage(Case::collective(Kind::Barrier, DataType::U8, 3, 0)).assert_runs(&other);
    let late = rank.stage(all_reduce(3, SHORT));
    std::thread::scope(|threads| {
        if rank.rank != 2 {
            threads.spawn(|| late.assert_runs(&comm));
            let warning = log.wait_for(WARNING);
            for words in ["waits in call 2 (all_reduce of 25 f32, sum)", "rank 2 began its last, call 1", "(barrier)"] {
                assert!(warning.contains(words), "`{warning}` lacks `{words}`");
            }
            // Several of the monitor's ticks, in which it could warn again.
            std::thread::sleep(Duration::from_millis(300));
        }
        rank.meet();
        if rank.rank == 2 {
            late.assert_runs(&comm);
        }
    });
    assert_eq!(log.with(WARNING).len(), usize::from(rank.rank != 2));
    assert_works(rank, &comm);
}

fn a_timeout_in_a_ring_names_the_late_rank_and_no_neighbour(rank: &Rank) {
    let mut config = rank.config();
    (config.algorithms, config.timeout) = (Algorithm::Ring.into(), (rank.rank == 0).then_some(2 * PATIENCE));
    let staged = rank.stage(all_reduce(5, 1000));
    rank.meet();
    let comm = rank.try_join(&config).unwrap();
    if rank.rank != 2 {
        staged.run(&comm).unwrap_err();
    }
    wait_until(|| comm.check().is_err());
    let error = comm.check().unwrap_err();
    assert!(matches!(error, Error::Timeout { rank: 2, waiter: 0, .. }) && error.culprits() == [2], "{error}");
    assert!(error.to_string().contains("rank 2 has made no call"), "{error}");
    rank.meet();
}

fn receives_that_nobody_waits_on_are_no_cycle(rank: &Rank) {
    let (comm, log) = join(rank, false);
    let [own, other] = [rank.rank, 1 - rank.rank].map(|from| rank.stage(send(from, SHORT)));
    super::start_then(&other, &comm, |_| {
        let warning = log.wait_for(WARNING);
        assert!(warning.contains("recv of 25 f32") && !warning.contains("cycle"), "{warning}");
        rank.meet();
        own.assert_runs(&comm);
    });
    other.assert_right();
}

fn a_rank_that_left_over_another_failure_says_so(rank: &Rank) {
    let ((first, _), (second, _)) = (join(rank, false), join(rank, false));
    assert_works(rank, &second);
    let cause = rank.stage(all_reduce(2, SHORT + rank.rank)).run(&first).unwrap_err();
    if rank.rank == 0 {
        let error = rank.stage(all_reduce(2, SHORT)).run(&second).unwrap_err();
        assert!(
            matches!(&error, Error::Gone { rank: 1, earlier, .. } if *earlier == Some(cause.to_string())),
            "{error}"
        );
    }
    drop(second);
}

/// As when a sink needs the interpreter's lock, which the caller holds.
fn a_log_that_is_blocked_holds_no_error_up(rank: &Rank) {
    static LOCK: Mutex<()> = Mutex::new(());
    let mut config = rank.config();
    config.log_sink = Some(LogSink::new(|_, _, _| drop(LOCK.lock())));
    (config.warn_after, config.timeout) = (Duration::from_millis(100), (rank.rank == 0).then_some(PATIENCE));
    rank.meet();
    let comm = rank.try_join(&config).unwrap();
    let _held = LOCK.lock();
    if rank.rank == 0 {
        let result = rank.stage(send(1, SHORT)).run(&comm);
        assert!(matches!(result, Err(Error::Timeout { rank: 1, .. })), "{result:?}");
    }
    wait_until(|| comm.check().is_err());
    comm.abort();
    rank.meet();
}
