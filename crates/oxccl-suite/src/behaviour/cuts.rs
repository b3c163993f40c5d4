//! A firewall drops the packets of one host. These run only from `tests/system/faults`, each in a network of its own.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use oxccl::{Calls, Communicator, Error};

use super::training::{train_during, train_to_failure};
use super::{List, scenarios};
use crate::harness::Layout::Hosts;
use crate::harness::{Rank, Transcript, namespaces, setting};

/// TCP tries again after 0.2, 0.6 and 1.4 s.
const PEER_TIMEOUT: Duration = Duration::from_secs(3);
const BRIEFLY: Duration = Duration::from_millis(400);

pub fn add_to(list: &mut List) {
    if namespaces().is_some() && setting("OXCCL_TEST_SYSTEM") == Some(1) {
        let scenarios = scenarios![
            cut_briefly_any_way_nothing_fails,
            cut_both_ways_a_host_is_named,
            cut_inward_a_host_is_named,
            cut_outward_a_host_is_named,
            cut_before_first_contact_a_host_is_named,
            cut_off_a_host_is_shrunk_away_and_warned_if_it_goes_on,
        ];
        list.add_for_host(&[Hosts("a b c")], scenarios);
        list.add_for_host(&[Hosts("a b c c")], scenarios![cut_deaf_a_host_that_gives_up_first_is_not_believed]);
    }
}

/// Which packets of host `c`, that of rank 2, are lost.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Inward,
    Outward,
    Both,
}

fn nft(host: char, script: &str) {
    let namespace = format!("{}{host}", namespaces().unwrap());
    assert!(Command::new("ip").args(["netns", "exec", &namespace, "nft", script]).status().unwrap().success());
}

/// Packets are dropped where they arrive, so that their sender's kernel is told nothing.
fn cut(rank: &Rank, way: Way) {
    let wall = |rule| format!("table inet wall {{ chain in {{ type filter hook input priority 0; {rule} drop; }}; }}");
    rank.mark_fault();
    if way != Way::Outward {
        nft('c', &wall("iifname eth0"));
    }
    if way != Way::Inward {
        ['a', 'b'].into_iter().for_each(|host| nft(host, &wall("ip saddr 192.0.2.3")));
    }
}

fn join(rank: &Rank) -> (Transcript, Communicator) {
    let mut config = rank.unmeasured();
    config.peer_timeout = PEER_TIMEOUT;
    (Transcript::of(&mut config), rank.try_join(&config).unwrap())
}

fn cut_briefly_any_way_nothing_fails(rank: &Rank) {
    let (_, comm) = join(rank);
    for way in [Way::Inward, Way::Outward, Way::Both] {
        let blip = || {
            cut(rank, way);
            thread::sleep(BRIEFLY);
            ['a', 'b', 'c'].into_iter().for_each(|host| nft(host, "flush ruleset"));
        };
        train_during(rank, &comm, 0, blip).unwrap();
    }
}

/// To the rank that is cut off, it is the others that are silent.
#[track_caller]
fn assert_named(rank: &Rank, comm: Communicator, error: &Error) {
    let waited = rank.since_fault().unwrap();
    assert!(matches!(error, Error::Unresponsive { .. } | Error::Unreachable { .. }), "{error}");
    assert!(rank.rank >= 2 || error.culprits() == [2], "{error}");
    assert!(waited > PEER_TIMEOUT * 2 / 3 && waited < PEER_TIMEOUT * 3, "it was named after {waited:?}");
    rank.meet();
    let start = Instant::now();
    drop(comm);
    assert!(start.elapsed() < PEER_TIMEOUT * 2 / 3, "the drop took {:?}", start.elapsed());
}

fn cut_for_good(rank: &Rank, way: Way) {
    let (_, comm) = join(rank);
    let error = train_to_failure(rank, &comm, || {
        if rank.rank == 0 {
            cut(rank, way);
        }
    });
    assert_named(rank, comm, &error);
}

fn cut_both_ways_a_host_is_named(rank: &Rank) {
    cut_for_good(rank, Way::Both);
}

fn cut_inward_a_host_is_named(rank: &Rank) {
    cut_for_good(rank, Way::Inward);
}

fn cut_outward_a_host_is_named(rank: &Rank) {
    cut_for_good(rank, Way::Outward);
}

fn cut_before_first_contact_a_host_is_named(rank: &Rank) {
    let (_, comm) = join(rank);
    rank.meet();
    if rank.rank == 0 {
        cut(rank, Way::Both);
    }
    rank.meet();
    let error = comm.recv(&mut [0u8], if rank.rank == 2 { 0 } else { 2 }).unwrap_err();
    assert_named(rank, comm, &error);
}

/// Rank 3 makes no call, so its trunks have nothing unacknowledged and its host's verdict gets out on them.
fn cut_deaf_a_host_that_gives_up_first_is_not_believed(rank: &Rank) {
    let mut config = rank.unmeasured();
    config.peer_timeout = if rank.rank >= 2 { PEER_TIMEOUT * 3 / 4 } else { PEER_TIMEOUT };
    let comm = rank.try_join(&config).unwrap();
    rank.meet();
    if rank.rank == 0 {
        cut(rank, Way::Inward);
    }
    rank.meet();
    let error = match rank.rank {
        3 => rank.hear_of_failure(&comm).unwrap_err(),
        own => comm.recv(&mut [0u8], if own == 2 { 0 } else { 2 }).unwrap_err(),
    };
    assert_named(rank, comm, &error);
}

fn cut_off_a_host_is_shrunk_away_and_warned_if_it_goes_on(rank: &Rank) {
    let (log, comm) = join(rank);
    train_to_failure(rank, &comm, || {
        if rank.rank == 0 {
            cut(rank, Way::Both);
        }
    });
    let shrunk = comm.shrink(None).or_else(|_| comm.shrink(None)).unwrap();
    super::shrink::assert_members(rank, &shrunk, if rank.rank == 2 { &[2] } else { &[0, 1] });
    assert_eq!(log.with("no majority").len(), usize::from(rank.rank == 2));
    rank.meet();
}
