//! Gifts, notices and feeds, with all ranks on one thread. `conformance` has what every link does.

use std::collections::{HashSet, VecDeque};
use std::os::fd::AsFd;
use std::slice;

use oxccl_plan::{Capacity, Hosts};

use super::feeds::{FEED_DEPTH, RECEIPT_PERIOD};
use super::gifts::GIFTS;
use super::{NOTICE_BYTES, Neighbour, Place, SharedMemory};
use crate::call::Signature;
use crate::link::edge::{Receiver, Sender};
use crate::link::{Link, Outgoing, Port, Tenure, Traffic};

const BYTES: usize = 1000;

fn links(ranks: usize) -> Vec<SharedMemory> {
    let capacity = Capacity::new(&Hosts::single(ranks), true);
    let file = SharedMemory::create_file(ranks, capacity).unwrap();
    let members = || (0..ranks).map(|rank| (rank, Neighbour::SameProcess)).collect();
    (0..ranks).map(|rank| SharedMemory::new(file.as_fd(), capacity, (rank, ranks), members()).unwrap()).collect()
}

fn port(peer: usize, stripe: usize) -> Port {
    Port { peer, traffic: Traffic::Collective, stripe }
}

fn message(number: u64, data: *const u8, bytes: usize) -> Outgoing {
    Outgoing { signature: Signature { number, count: 0, terms: 0 }, data, bytes, tenure: Tenure::Passing }
}

fn roll(dice: u64) -> u64 {
    dice.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407)
}

/// Posts a message that is filled with its `number`, and says where that was built.
fn send(link: &mut SharedMemory, port: Port, number: u8) -> *mut u8 {
    let slot = link.slot_for_one(port, BYTES);
    // SAFETY: the slot is that long.
    unsafe {
        slot.write_bytes(number, BYTES);
        link.post(port, message(number.into(), slot, BYTES));
    }
    slot
}

fn receive(link: &mut SharedMemory, port: Port, bytes: usize) -> (u64, Vec<u8>) {
    assert!(link.has_arrived(port));
    let (signature, incoming) = link.open(port, bytes);
    // SAFETY: the link has said that the data is that long.
    let data = unsafe { slice::from_raw_parts(incoming.unwrap().data, bytes) }.to_vec();
    link.release(port);
    (signature.number, data)
}

#[test]
fn no_order_of_sends_and_receives_overwrites_an_unread_gift() {
    let (mut links, mut unread, mut dice) = (links(3), vec![VecDeque::new(); 9], 1_u64);
    for turn in 0..20_000 {
        dice = roll(dice);
        let from = (dice >> 40) as usize % 3;
        let to = (from + 1 + (dice >> 50) as usize % 2) % 3;
        let unread = &mut unread[3 * from + to];
        if dice >> 63 == 0 && links[from].has_room(port(to, 0)) {
            send(&mut links[from], port(to, 0), turn as u8);
            unread.push_back(turn as u8);
        } else if let Some(number) = unread.pop_front() {
            assert_eq!(receive(&mut links[to], port(from, 0), BYTES), (number.into(), vec![number; BYTES]));
        }
    }
}

#[test]
fn an_answer_is_built_where_the_question_was() {
    let mut links = links(2);
    let mut places = HashSet::new();
    for turn in 0..10 {
        let (from, to) = (turn % 2, 1 - turn % 2);
        let slot = send(&mut links[from], port(to, 0), turn as u8);
        places.insert((0..GIFTS as u8).find(|&gift| links[from].file.gift(from, to, gift) == slot));
        receive(&mut links[to], port(from, 0), BYTES);
    }
    assert_eq!(places, HashSet::from([Some(1)]));
}

#[test]
fn a_gift_that_the_peer_cannot_have_is_unreadable() {
    // Rank 0 starts with gifts 0 and 1, and sends have none.
    let cases = [(Traffic::Collective, 0), (Traffic::Collective, GIFTS as u8), (Traffic::PointToPoint, 2)];
    for (traffic, gift) in cases {
        let (link, port) = (&mut links(2)[0], Port { peer: 1, traffic, stripe: 0 });
        let header = Place::Gift(gift).header(Signature { number: 0, count: 0, terms: 0 });
        Sender::default().post(link.file.edge(port.channel(), 1, 0), header, &Receiver::default());
        assert!(link.has_arrived(port));
        assert!(link.open(port, BYTES).1.is_none(), "{traffic:?} {gift}");
    }
}

#[test]
fn a_notice_lasts_while_its_writer_runs_a_round_ahead() {
    let mut links = links(3);
    let (others, notice) = (|rank| (0..3).filter(move |&peer| peer != rank), |rank, round| (3 * round + rank) as u8);
    let pin = |link: &mut SharedMemory, rank, round: usize| {
        let data = [notice(rank, round); NOTICE_BYTES];
        for peer in others(rank) {
            // SAFETY: the data is that long.
            unsafe { link.post(port(peer, Port::NOTICES), message(round as u64, data.as_ptr(), NOTICE_BYTES)) };
        }
    };
    assert!(!links[0].has_arrived(port(1, Port::NOTICES)));
    (0..3).for_each(|rank| pin(&mut links[rank], rank, 0));
    for round in 0..20 {
        for (rank, link) in links.iter_mut().enumerate() {
            for peer in others(rank) {
                let expected = (round as u64, vec![notice(peer, round); NOTICE_BYTES]);
                assert_eq!(receive(link, port(peer, Port::NOTICES), NOTICE_BYTES), expected);
                assert_eq!(link.has_arrived(port(peer, Port::NOTICES)), peer < rank);
            }
            pin(link, rank, round + 1);
        }
    }
}

#[test]
fn shares_are_read_alike_whether_pinned_at_once_or_one_by_one() {
    let mut links = links(4);
    let share = |from: usize, to: usize, bytes| (0..bytes).map(move |at| (64 * from + 16 * to + at) as u8);
    for bytes in 0..=NOTICE_BYTES / 3 / 8 * 8 {
        let at_once = |rank: usize| (rank + bytes).is_multiple_of(2);
        for (rank, link) in links.iter_mut().enumerate() {
            let data: Vec<_> = (0..4).flat_map(|to| share(rank, to, bytes)).collect();
            let to = |peer: usize| message(bytes as u64, data[peer * bytes..].as_ptr(), bytes);
            let others = (0..4).filter(|&peer| peer != rank);
            // SAFETY: the data has a share for each rank.
            unsafe {
                match at_once(rank) {
                    true => link.notices().pin_shares(to(0).signature, data.as_ptr(), bytes),
                    false => others.for_each(|peer| link.post(port(peer, Port::SHARES), to(peer))),
                }
            }
        }
        for (rank, link) in links.iter_mut().enumerate() {
            for peer in (0..4).filter(|&peer| peer != rank) {
                let expected = (bytes as u64, share(peer, rank, bytes).collect());
                assert_eq!(receive(link, port(peer, Port::SHARES), bytes), expected);
            }
        }
    }
}

#[test]
fn a_feed_waits_for_its_slowest_reader_and_loses_nothing() {
    let (mut links, mut sent, mut read, mut dice) = (links(3), 0, [0; 3], 1_u64);
    let mut times_full = 0;
    for _ in 0..20_000 {
        dice = roll(dice);
        match (dice >> 40) as usize % 3 {
            0 if [1, 2].iter().all(|&peer| links[0].has_room(port(peer, Port::FEED))) => {
                let data = [sent as u8; BYTES];
                for peer in [1, 2] {
                    // SAFETY: the data is that long.
                    unsafe { links[0].post(port(peer, Port::FEED), message(sent, data.as_ptr(), BYTES)) };
                }
                sent += 1;
            }
            0 => {
                assert!(sent - read[1].min(read[2]) > FEED_DEPTH - RECEIPT_PERIOD);
                times_full += 1;
            }
            rank if read[rank] == sent => assert!(!links[rank].has_arrived(port(0, Port::FEED))),
            rank => {
                let expected = (read[rank], vec![read[rank] as u8; BYTES]);
                assert_eq!(receive(&mut links[rank], port(0, Port::FEED), BYTES), expected);
                read[rank] += 1;
            }
        }
    }
    assert!(times_full > 0 && sent > 1000);
}
