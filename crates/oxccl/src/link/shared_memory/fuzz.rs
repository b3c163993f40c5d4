//! The fuzz targets for a host's file.

use std::os::fd::AsFd;

use oxccl_plan::{Capacity, Hosts};

use super::file::PAGE;
use super::{NOTICE_BYTES, Neighbour, SharedMemory};
use crate::call::Signature;
use crate::fuzzing::Input;
use crate::link::edge::{DEPTH, Edge, Receiver, Sender};
use crate::link::fuzz::Expectation;
use crate::link::{Link, Outgoing, Port, Tenure, Traffic};
use crate::memory::heap::PeerHeap;
use crate::memory::{Mapping, ProcessId, create_file};

/// Another process posts any header, and writes anything over the edges in both directions.
pub(crate) fn messages(mut input: Input) -> bool {
    let capacity = Capacity::new(&Hosts::single(2), true);
    let file = SharedMemory::create_file(2, capacity).unwrap();
    let owner: ProcessId = postcard::from_bytes(&crate::net::random::<16>().unwrap()).unwrap();
    let heap = PeerHeap::new(owner, create_file("oxccl-fuzz", 40 << 10).unwrap());
    let members = vec![(0, Neighbour::SameProcess), (1, Neighbour::OtherProcess(heap, None))];
    let mut link = SharedMemory::new(file.as_fd(), capacity, (0, 2), members).unwrap();
    let (mut senders, mut accepted) = ([Sender::default(), Sender::default()], false);
    for _ in 0..input.below(64) {
        let port = Port { peer: 1, traffic: [Traffic::Collective, Traffic::PointToPoint][input.below(2)], stripe: 0 };
        let (expectation, channel) = (Expectation::draw(&mut input), port.channel());
        let (awaited, sender) = (expectation.awaited, &mut senders[channel]);
        match input.below(4) {
            0 if sender.outstanding().len() < DEPTH => {
                let [number, count, terms, _] = expectation.header(&mut input);
                let (tag, value) = (input.below(6) as u64, input.word(0));
                sender.post(
                    link.file.edge(channel, 1, 0),
                    [number, count, terms | tag << 56, value],
                    &Receiver::default(),
                );
            }
            1 => {
                let (from, at) = (input.below(2), input.below(size_of::<Edge>() / 8));
                let edge = std::ptr::from_ref(link.file.edge(channel, from, 1 - from));
                // SAFETY: the word is in the edge, which is valid with any contents and which nothing else uses now.
                unsafe { edge.cast::<u64>().cast_mut().add(at).write_volatile(input.word(1)) };
            }
            2 if link.has_room(port) => {
                let (signature, bytes, data) = (awaited.signature, awaited.bytes, link.slot(port, awaited.bytes));
                // SAFETY: the slot is that long.
                unsafe { link.post(port, Outgoing { signature, data, bytes, tenure: Tenure::Passing }) };
            }
            _ if link.peek(port).is_some() => {
                accepted |= expectation.check(link.open(port, awaited.bytes)).is_some();
                link.release(port);
                sender.acknowledge(sender.poll(link.file.edge(channel, 1, 0)));
            }
            _ => assert_eq!(link.unsettled(port.traffic, None), None),
        }
    }
    accepted
}

/// Another rank pins any notices, in its feed too, and writes anything at the start of each page before the slots.
pub(crate) fn notices(mut input: Input) -> bool {
    let capacity = Capacity::new(&Hosts::single(2), true);
    let file = SharedMemory::create_file(2, capacity).unwrap();
    let members = || vec![(0, Neighbour::SameProcess), (1, Neighbour::SameProcess)];
    let mut links = [0, 1].map(|rank| SharedMemory::new(file.as_fd(), capacity, (rank, 2), members()).unwrap());
    let (pages, mut accepted) = (Mapping::new(file.as_fd(), 0, links[0].file.layout.first_slot, true).unwrap(), false);
    for _ in 0..input.below(64) {
        let (rank, expectation) = (input.below(2), Expectation::draw(&mut input));
        let stripe = [Port::NOTICES, Port::SHARES, Port::FEED][input.below(3)];
        let (link, port) = (&mut links[rank], Port { peer: 1 - rank, traffic: Traffic::Collective, stripe });
        match input.below(3) {
            0 if link.has_room(port) => {
                let ([number, count, terms, _], data) = (expectation.header(&mut input), [0; NOTICE_BYTES]);
                let (signature, bytes) =
                    (Signature { number, count, terms }, expectation.awaited.bytes.min(data.len()));
                // SAFETY: the data is that long.
                unsafe { link.post(port, Outgoing { signature, data: data.as_ptr(), bytes, tenure: Tenure::Passing }) };
            }
            1 => {
                let at = input.below(pages.len() / PAGE) * PAGE + input.below(32) * 8;
                // SAFETY: the word is in the mapping, which is valid with any contents and which nothing else uses now.
                unsafe { pages.as_ptr().add(at).cast::<u64>().write_volatile(input.word(1)) };
            }
            _ if link.peek(port).is_some() => {
                accepted |= expectation.check(link.open(port, expectation.awaited.bytes)).is_some();
                link.release(port);
            }
            _ => {}
        }
    }
    accepted
}
