//! The fuzz targets for start-up.

use std::time::Duration;

use super::member::Member;
use super::message::{Message, Note, Seat};
use super::roll::Roll;
use super::signpost::Signpost;
use super::tree::{Relative, Tree};
use super::venue::{self, Address, Venue};
use super::{Meeting, NEVER, Terms, UniqueId};
use crate::Config;
use crate::fuzzing::{Input, fed, frame};
use crate::link::Card;
use crate::memory::ForkGuard;
use crate::net::{Claim, Connection, Dial, Endpoint, Key, Listener, Lobby, Reached, Vantage};

pub(crate) fn unique_id(mut input: Input) -> bool {
    let sound = UniqueId::local().unwrap().to_bytes();
    let id = match (input.below(4), input.rest()) {
        (0, venue) => {
            let venue: [u8; venue::LEN] = Input::new(venue).array();
            UniqueId::from_bytes(&[&sound[..sound.len() - venue.len()], &venue].concat())
        }
        (1, bytes) => UniqueId::from_bytes(bytes),
        (2, text) => String::from_utf8_lossy(text).parse(),
        // The process would keep longer names.
        (_, text) => UniqueId::at(&String::from_utf8_lossy(&text[..text.len().min(26)]), None),
    };
    let Ok(id) = id else { return false };
    assert_eq!(id.to_string().parse(), Ok(id));
    assert_eq!(Venue::decode(&id.venue().encode()), Some(id.venue()));
    match id.venue() {
        Venue::Signpost(endpoint) | Venue::Root(endpoint) => prepare_call(endpoint),
        Venue::Address(address) => drop(address.host().map(|host| Address::parse(&format!("{host}:1"), true))),
        Venue::Local => {}
    }
    true
}

/// All that a caller does with `endpoint`, short of connecting.
fn prepare_call(endpoint: Endpoint) {
    thread_local!(static HERE: Vantage = Vantage::here());
    let dial = Dial::new(&HERE.with(|here| endpoint.seen_from(here)), Key([0; 32]), Claim::new(0, 2, 0), 1);
    assert!(dial.interests().sockets.is_empty() && !dial.so_far().to_string().is_empty());
}

pub(crate) fn signpost(mut input: Input) -> bool {
    let (root, _peer) = fed(&input.frames());
    let lobby = Lobby::new(Listener::default(), Key([0; 32]), Claim::new(0, 0, 0));
    let mut signpost = Signpost { lobby, root: Some(Connection::new(root)), contact: None };
    while signpost.turn().unwrap() {}
    signpost.contact.map(|contact| contact.map(prepare_call)).is_some()
}

/// Rank 0, with callers that have proved themselves and then claim and say anything.
pub(crate) fn roll_call(mut input: Input) -> bool {
    let (config, ranks) = (Config::default(), 2 + input.below(11));
    let terms = Terms::new(&UniqueId::local().unwrap(), 0, ranks, &config, NEVER).unwrap();
    let (mut roll, mut peers) = (Roll::new(&terms, [0; 16]), Vec::new());
    while !input.is_empty() && !roll.is_complete() {
        match input.below(4) {
            0 if peers.len() < 20 => {
                let sound = [terms.claim.version, peers.len() as u64 + 1, ranks as u64];
                let [version, rank, ranks] = sound.map(|sound| input.word(sound));
                let seated = perhaps(&mut input, &Message::Seated(None));
                let (socket, peer) = fed(&[seated, Input::new(input.piece()).frames()].concat());
                roll.enter(Claim { version, rank: rank as usize, ranks: ranks as usize, word: 0 }, socket);
                peers.push(peer);
            }
            1 if !roll.guests.is_empty() => roll.hear(input.below(roll.guests.len())),
            2 if roll.failure.is_none() => roll.seat(),
            3 => roll.failure = roll.failure.clone().or(roll.press().err()),
            _ => {}
        }
    }
    drop(roll.failure.clone().map(|failure| failure.into_error(&[])));
    roll.is_complete()
}

/// Another rank, with a rank 0 that says anything.
pub(crate) fn seat(mut input: Input) -> bool {
    let seat = Seat { nonce: [0; 16], parent: None, adopts: input.below(2) == 1 };
    let (mut stream, done) = (perhaps(&mut input, &Message::Seat(seat)), perhaps(&mut input, &Message::Done));
    while let Ok(mut message) = postcard::from_bytes(input.piece()) {
        // It would call those addresses.
        if let Message::Seat(Seat { parent: Some((_, Ok(endpoint))), .. }) = &mut message {
            prepare_call(endpoint.clone());
            endpoint.addresses.clear();
        }
        stream.extend(framed(&message));
    }
    let ((socket, _peer), config) = (fed(&[&stream[..], &done].concat()), Config::default());
    let terms = Terms::new(&UniqueId::local().unwrap(), 1, 3, &config, NEVER).unwrap();
    let root = Reached { socket, claim: Claim::new(0, 3, 0), address: None };
    // Each answer takes room in the socket, which nobody reads.
    stream.len() < 512
        && Member::new(&terms, root).and_then(Member::join).map_err(|failure| failure.into_error(&[])).is_ok()
}

/// An exchange, as rank 0 or as its child, with a relative that says anything.
pub(crate) fn notes(mut input: Input) -> bool {
    let (rank, mut stream) = (input.below(2), Vec::new());
    let own = (None, None, String::new());
    if input.below(2) == 0 {
        let (first, count) = (1 - rank as u64, input.word(1 + rank as u64).min(4));
        let note = |place| {
            let bytes = if input.below(2) == 0 { &[0; 3] } else { input.piece() }.to_vec();
            Note { rank: input.word(first + place) as usize, bytes, files: input.word(0) as usize }
        };
        stream = framed(&Message::Notes { notes: (0..count).map(note).collect(), is_last: true });
    }
    stream.extend(perhaps(&mut input, if rank == 0 { &Message::Ready } else { &Message::Done }));
    stream.extend(Input::new(input.take(300)).frames());
    let ((socket, _peer), config) = (fed(&stream), Config::default());
    let tree = Ok(Tree { rank, relatives: vec![Relative::new(1 - rank, socket)] });
    let (session, timeout, owner) = (UniqueId::local().unwrap(), Duration::from_secs(60), ForkGuard::new());
    let mut meeting =
        Meeting { rank, ranks: 2, names: &[], session, config: &config, timeout, cancel: NEVER, owner, tree };
    let Ok(all) = meeting.gather::<(Option<Endpoint>, Option<Card>, String)>(Ok(own)) else { return false };
    assert_eq!(all.len(), 2);
    all.into_iter().filter_map(|(endpoint, ..)| endpoint).for_each(prepare_call);
    true
}

/// What a sound peer would send next, or nothing.
fn perhaps(input: &mut Input, message: &Message) -> Vec<u8> {
    if input.below(2) == 0 { framed(message) } else { Vec::new() }
}

fn framed(message: &Message) -> Vec<u8> {
    frame(&postcard::to_stdvec(message).unwrap())
}
