//! What the conformance suite does not ask of other links. These need an RDMA device: `tests/system/rdma` runs them.

use std::time::Duration;

use oxccl_plan::{MAX_STRIPES, NETWORK_MESSAGE_BYTES};

use super::ring::{COMPACT_BYTES, HEADER_BYTES};
use super::*;
use crate::Error;
use crate::health::Departure;
use crate::link::Traffic::{Collective, PointToPoint};
use crate::link::conformance::on_the_network;
use crate::link::conformance::side::{From, Message, Side, until};

/// Two ranks whose ports all start on TCP.
pub(crate) fn fresh() -> [Side; 2] {
    on_the_network(|switchboard, health| {
        let adapters = Adapters::open(&Config::default());
        assert!(!adapters.ports.is_empty(), "there is no RDMA port");
        let cards = vec![adapters.card(); 2];
        Box::new(Rdma::new(switchboard, health, (adapters, cards), &Config::default()))
    })
}

/// Two ranks whose ports are all on RDMA.
pub(crate) fn established() -> [Side; 2] {
    let [mut a, mut b] = fresh();
    for (traffic, stripe) in (0..MAX_STRIPES).flat_map(|stripe| [(Collective, stripe), (PointToPoint, stripe)]) {
        establish([&mut a, &mut b], traffic, stripe);
    }
    [a, b]
}

fn rdma(side: &mut Side) -> &mut Rdma {
    // SAFETY: every side here comes from `fresh`.
    unsafe { &mut *(&raw mut *side.link).cast::<Rdma>() }
}

fn ends(side: &mut Side) -> &mut Ends {
    let port = side.port(Collective, 0);
    rdma(side).ends[port.index()].as_mut().unwrap()
}

fn establish(sides: [&mut Side; 2], traffic: Traffic, stripe: usize) {
    until(sides, |sides| {
        let sends = sides.each_mut().map(|side| {
            let port = side.port(traffic, stripe);
            side.link.has_room(port);
            rdma(side).ends[port.index()].as_ref().unwrap().sends
        });
        sends == [true; 2]
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn messages_that_are_still_in_the_socket_come_before_those_in_the_ring() {
    let [mut a, mut b] = fresh();
    let messages: Vec<_> = (0..4).map(|number| Message::new(number, 3000)).collect();
    messages[..2].iter().for_each(|message| a.post(a.port(Collective, 0), message, From::Slot));
    establish([&mut a, &mut b], Collective, 0);
    messages[2..].iter().for_each(|message| a.post(a.port(Collective, 0), message, From::Slot));
    until([&mut a], |[a]| a.link.unsettled(Collective, None).is_none());
    for (number, message) in messages.iter().enumerate() {
        b.receive(&mut a, b.port(Collective, 0), message, false);
        assert_eq!(ends(&mut b).receives, number >= 2);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_end_with_a_compact_ring_carries_long_messages_in_many_frames() {
    let [mut a, mut b] = fresh();
    rdma(&mut a).fitter.registered = set_up::ROOMY_BUDGET;
    establish([&mut a, &mut b], Collective, 0);
    let most = ends(&mut b).set_up.proved().unwrap().most_data();
    assert_eq!(most, COMPACT_BYTES / 2 - HEADER_BYTES);
    for from in [From::Slot, From::Passing, From::Loan] {
        for (number, bytes) in [most, most + 1, 0, 2 * most, 5, NETWORK_MESSAGE_BYTES].into_iter().enumerate() {
            let messages = [Message::new(number, bytes), Message::new(number + 9, bytes / 2)];
            messages.iter().for_each(|message| a.post(a.port(Collective, 0), message, from));
            b.receive(&mut a, b.port(Collective, 0), &messages[0], true);
            b.receive(&mut a, b.port(Collective, 0), &messages[1], false);
        }
        mem::swap(&mut a, &mut b);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_end_without_memory_keeps_both_on_tcp_and_frees_the_other() {
    let [mut a, mut b] = fresh();
    rdma(&mut a).fitter.registered = 1 << 30;
    b.link.has_room(b.port(Collective, 0));
    until([&mut b], |[b]| b.link.has_room(b.port(Collective, 0)) && rdma(b).fitter.registered > 0);
    until([&mut a, &mut b], |[a, b]| {
        a.link.has_room(a.port(Collective, 0))
            && b.link.has_room(b.port(Collective, 0))
            && rdma(b).fitter.registered == 0
    });
    let message = Message::new(0, 9000);
    b.post(b.port(Collective, 0), &message, From::Slot);
    a.receive(&mut b, a.port(Collective, 0), &message, true);
    assert!(!ends(&mut b).sends);
}

/// Two ranks, the first of which has found its connection for collectives broken.
fn severed() -> [Side; 2] {
    let [mut a, mut b] = fresh();
    establish([&mut a, &mut b], Collective, 0);
    ends(&mut a).set_up.proved().unwrap().pair().sever().unwrap();
    until([&mut a], |[a]| {
        a.link.peek(a.port(Collective, 0)).is_none() && ends(a).set_up.proved().unwrap().fault.is_some()
    });
    [a, b]
}

#[track_caller]
fn assert_names_the_peer(side: &Side) {
    match side.health.check() {
        Err(Error::Unreachable { rank, reason, .. }) if rank != side.health.rank && reason.contains("RDMA") => {}
        other => panic!("{other:?}"),
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_failed_queue_pair_fails_nobody_until_a_message_needs_it_and_then_names_the_peer() {
    let [mut a, mut b] = severed();
    let (port, message) = (a.port(Collective, 0), Message::new(0, 8));
    a.post(a.port(PointToPoint, 0), &message, From::Slot);
    b.receive(&mut a, b.port(PointToPoint, 0), &message, false);
    assert!(ends(&mut a).missed_since.is_none());
    a.post(port, &message, From::Slot);
    until([&mut a], |[a]| a.health.has_failed());
    assert_names_the_peer(&a);
    assert_eq!((a.link.unsettled(Collective, None), a.health.is_gone(port.peer)), (Some(port.peer), false));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_failed_queue_pair_is_not_held_against_a_peer_that_has_left() {
    let [mut a, b] = severed();
    let (port, awaited) = (a.port(Collective, 0), Message::new(0, 8).awaited(&mut []));
    b.health.leave(Departure::Closed);
    until([&mut a], |[a]| a.health.is_gone(port.peer) && a.link.is_drained(port));
    ends(&mut a).missed_since = Some(Instant::now() - Duration::from_secs(2));
    assert!(!a.has(port, &awaited));
    assert_eq!((a.health.check(), a.health.departure(port.peer)), (Ok(()), Some(Departure::Closed)));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_rank_that_only_receives_finds_a_dead_wire_by_its_pulse_and_a_live_one_shows_no_progress() {
    let [mut a, mut b] = fresh();
    establish([&mut a, &mut b], Collective, 0);
    let (port, awaited) = (a.port(Collective, 0), Message::new(0, 8).awaited(&mut []));
    rdma(&mut a).fitter.tolerance.longest = Duration::from_secs(2);
    let wait = |a: &mut Side| {
        assert!(!a.has(port, &awaited));
        a.link.watch();
        a.link.progress()
    };
    until([&mut a], |[a]| !wait(a));
    // Longer than a write may take, while the peer does nothing.
    let start = Instant::now();
    until([&mut a], |[a]| {
        assert!(!wait(a));
        start.elapsed() > Duration::from_millis(3500)
    });
    assert!(ends(&mut a).set_up.proved().unwrap().fault.is_none());
    ends(&mut b).set_up.proved().unwrap().pair().sever().unwrap();
    until([&mut a], |[a]| !wait(a) && a.health.has_failed());
    assert_names_the_peer(&a);
}
