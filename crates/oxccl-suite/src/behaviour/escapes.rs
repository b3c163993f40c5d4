//! Aborting and dropping a communicator whose peer cannot help.

use std::thread;
use std::time::{Duration, Instant};

use oxccl::{Calls, Communicator, DataType, Error};

use super::{LONG, List, all_reduce, assert_works, scenarios};
use crate::case::Case;
use crate::harness::Layout::{Hosts, Processes, Separated};
use crate::harness::{Fault, Rank, Transcript};

const PROMISED: Duration = Duration::from_secs(1);
/// No event says that a call has come to wait. Too short a time only tests less.
const SETTLING: Duration = Duration::from_millis(100);
/// Together more than a TCP receiver takes unasked, and less than the sender's kernel holds.
const PARCELS: u64 = 6;

pub fn add_to(list: &mut List) {
    let aborts = scenarios![abort_needs_nothing_of_a_stopped_peer, abort_needs_nothing_of_a_dead_peer];
    list.add_for_host(&[Processes(3), Hosts("a b c"), Separated("a a a")], aborts);
    let drops = scenarios![
        a_drop_waits_for_a_late_receiver,
        a_drop_gives_up_on_a_receiver_that_stays_stopped,
        a_drop_ends_when_its_receiver_is_killed
    ];
    list.add_for_host(&[Hosts("a b")], drops);
}

/// Blocks in `case`, aborts from a second thread `after` something, and drops the communicator.
fn abort_during(rank: &Rank, comm: Communicator, case: Case, after: impl FnOnce() + Send) -> Error {
    let blocked = rank.stage(case);
    let (result, aborted) = thread::scope(|threads| {
        let aborter = threads.spawn(|| {
            thread::sleep(SETTLING);
            after();
            let now = Instant::now();
            comm.abort();
            now
        });
        (blocked.run(&comm), aborter.join().unwrap())
    });
    drop(comm);
    assert!(aborted.elapsed() < PROMISED, "getting out took {:?}", aborted.elapsed());
    blocked.assert_failed_safely();
    result.unwrap_err()
}

fn abort_needs_nothing_of_a_stopped_peer(rank: &Rank) {
    // The send is more than sockets hold.
    let between = |count, pair| Case::sends(DataType::U64, 3, count, &[pair]);
    for case in [all_reduce(3, LONG), between(LONG, (1, 0)), between(4 << 20, (0, 1))] {
        let comm = rank.try_join(&rank.unmeasured()).unwrap();
        assert_works(rank, &comm);
        rank.meet();
        if rank.rank == 0 {
            rank.inflict(Fault::Stop, &[1, 2]);
            assert_eq!(abort_during(rank, comm, case, || {}), Error::Aborted);
            rank.inflict(Fault::Continue, &[1, 2]);
        } else {
            let result = comm.recv(&mut [0u8], 0);
            // The send that was given up may be found in place of this byte.
            let is_told = matches!(result, Err(Error::Gone { rank: 0, aborted: true, .. } | Error::Mismatch { .. }));
            assert!(is_told, "{result:?}");
        }
        rank.meet();
    }
}

fn abort_needs_nothing_of_a_dead_peer(rank: &Rank) {
    let comms = [rank.try_join(&rank.unmeasured()).unwrap(), rank.try_join(&rank.unmeasured()).unwrap()];
    comms.iter().for_each(|comm| assert_works(rank, comm));
    rank.meet();
    if rank.rank == 0 {
        let [first, second] = comms;
        // The abort races with the news of the death.
        let error = abort_during(rank, first, all_reduce(3, LONG), || rank.inflict(Fault::Kill, &[1]));
        assert!(matches!(error, Error::Aborted | Error::Gone { rank: 1, .. }), "{error}");
        let from_the_living = Case::sends(DataType::U8, 3, LONG, &[(2, 0)]);
        assert_eq!(abort_during(rank, second, from_the_living, || {}), Error::Aborted);
    }
    rank.meet();
}

/// Rank 0 sends what rank 1 does not yet take, and says how long its drop took and what it logged.
fn send_and_drop(rank: &Rank, fault: Option<Fault>, peer_timeout: Duration) -> Option<(Duration, Transcript)> {
    let mut config = rank.unmeasured();
    config.peer_timeout = peer_timeout;
    let (log, comm) = (Transcript::of(&mut config), rank.try_join(&config).unwrap());
    let parcel = |seed| rank.stage(Case::sends(DataType::U8, 2, 64 << 10, &[(0, 1)]).seeded(seed));
    rank.stage(Case::sends(DataType::U8, 2, 1, &[(0, 1)])).assert_runs(&comm);
    if rank.rank == 1 {
        rank.meet();
        if fault.is_some() {
            rank.meet();
        } else {
            // Not a wait for anything: this rank is to be late by more than the peer timeout.
            thread::sleep(peer_timeout * 4 / 3);
        }
        rank.mark_fault();
        (0..PARCELS).for_each(|seed| parcel(seed).assert_runs(&comm));
        return None;
    }
    (0..PARCELS).for_each(|seed| parcel(seed).assert_runs(&comm));
    rank.meet();
    let start = Instant::now();
    fault.inspect(|&fault| rank.inflict_after(SETTLING, fault, &[1]));
    drop(comm);
    assert!(rank.since_fault().is_some(), "the drop did not wait");
    Some((start.elapsed(), log))
}

fn a_drop_waits_for_a_late_receiver(rank: &Rank) {
    if let Some((_, log)) = send_and_drop(rank, None, Duration::from_millis(1500)) {
        assert_eq!(log.with(""), [""; 0]);
    }
}

fn a_drop_gives_up_on_a_receiver_that_stays_stopped(rank: &Rank) {
    let peer_timeout = Duration::from_millis(1500);
    if let Some((took, log)) = send_and_drop(rank, Some(Fault::Stop), peer_timeout) {
        assert!(took > peer_timeout * 2 / 3 && took < peer_timeout * 3, "the drop took {took:?}");
        assert_ne!(log.with("rank 1"), [""; 0]);
        rank.inflict(Fault::Kill, &[1]);
    }
}

fn a_drop_ends_when_its_receiver_is_killed(rank: &Rank) {
    if let Some((took, _)) = send_and_drop(rank, Some(Fault::Kill), Duration::from_secs(60)) {
        assert!(took < 2 * PROMISED, "the drop took {took:?}");
    }
}
