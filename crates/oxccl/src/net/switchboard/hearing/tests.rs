//! Threads pose as hosts on loopback, and the last rank leaves before rank 1 has had anything to do with it.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::health::{Cause, Departure, Health, Presence, ranks_of_process};
use crate::net::random;
use crate::{Calls, Communicator, Config, Error, NetworkSpeed, UniqueId};

const DEADLINE: Duration = Duration::from_secs(30);
/// The last rank has a trunk to nobody.
const AMONG_NEIGHBOURS: &str = "aabbb";
/// The last rank has trunks to ranks 0 and 3, and a host of its own.
const ALONE: &str = "abcde";

/// The survivors. `hosts` has a letter for each rank.
fn after_the_last_has_left(hosts: &str, aborts: bool) -> Vec<Communicator> {
    let (interfaces, timeout) = ("=lo".parse().unwrap(), Some(DEADLINE));
    // Measuring the network would connect further ranks.
    let network = Some(NetworkSpeed::new(Duration::from_micros(30), 1 << 30));
    // So that these ranks are not taken for those of another test, whose failures they would tell of.
    let seat = Some(usize::from_le_bytes(random().unwrap()));
    let config = Config { interfaces, timeout, network, seat, rdma: false, ..Config::default() };
    let id = UniqueId::local().unwrap();
    let join = |rank, host: char| {
        Communicator::join(&id, rank, hosts.len(), &Config { host_id: Some(host.into()), ..config.clone() }).unwrap()
    };
    let mut ranks: Vec<_> = thread::scope(|threads| {
        let joining = hosts.chars().enumerate().map(|(rank, host)| threads.spawn(move || join(rank, host)));
        Vec::from_iter(joining).into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let last = ranks.pop().unwrap();
    // Its goodbye is sure to reach a rank that has had a message from it.
    thread::scope(|threads| {
        threads.spawn(|| last.send(&[1u8], 3).unwrap());
        ranks[3].recv(&mut [0u8], 4).unwrap();
    });
    if aborts {
        last.abort();
    }
    ranks
}

fn health_of(comm: &Communicator) -> Arc<Health> {
    ranks_of_process()
        .into_iter()
        .find(|health| (health.communicator, health.rank) == (comm.name(), comm.rank()))
        .unwrap()
}

fn gone(aborted: bool) -> Error {
    Error::Gone { rank: 4, waiter: 1, aborted, lost: false, earlier: None }
}

#[test]
fn a_first_call_to_a_rank_that_has_left_learns_how_it_did() {
    for (hosts, aborts) in [(AMONG_NEIGHBOURS, true), (AMONG_NEIGHBOURS, false), (ALONE, true), (ALONE, false)] {
        let ranks = after_the_last_has_left(hosts, aborts);
        assert_eq!(ranks[1].recv(&mut [0u8], 4), Err(gone(aborts)), "{hosts}");
    }
}

/// As the lookout of a split does.
#[test]
fn a_rank_that_only_an_inquiry_has_found_gone_is_named_for_how_it_left() {
    let ranks = after_the_last_has_left(AMONG_NEIGHBOURS, true);
    let health = health_of(&ranks[1]);
    assert!(matches!(health.inquire(&[4], DEADLINE)[0].presence, Presence::Gone(_)));
    assert_eq!(health.fail(Cause::Gone { peer: 4 }), gone(true));
}

#[test]
fn in_an_inquiry_a_neighbour_tells_how_a_rank_that_refuses_left() {
    for (aborts, how) in [(true, Departure::Aborted), (false, Departure::Closed)] {
        let ranks = after_the_last_has_left(AMONG_NEIGHBOURS, aborts);
        assert_eq!(health_of(&ranks[1]).inquire(&[3, 4], DEADLINE)[1].presence, Presence::Gone(how));
    }
}
