//! The fuzz targets for both ends of the handshake, and for trunks.

use std::task::Poll;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::net::{Shutdown, shutdown};

use super::{
    Claim, Connection, Dial, Directory, Endpoint, Interests, Key, Listener, Lobby, Socket, Switchboard, random,
};
use crate::fuzzing::{Input, frame};
use crate::health;
use crate::link::Port;

const KEY: Key = Key([1; 32]);

fn listen() -> (Listener, String) {
    let name = format!("oxccl-fuzz-{}", u128::from_le_bytes(random().unwrap()));
    (Listener::local(&name).unwrap(), name)
}

pub(crate) fn handshake(mut input: Input) -> bool {
    let ((listener, name), own) = (listen(), Claim::new(1, 4, 0));
    let mut proved = Vec::new();
    match input.below(3) {
        0 => {
            let mut lobby = Lobby::new(listener, KEY, own).for_any_claim();
            babble(Socket::connect_to_name(&name).unwrap(), input, || lobby.serve(&mut proved).unwrap());
            assert!(proved.is_empty(), "a stranger was admitted");
        }
        1 => {
            let mut dial = Dial::local(&name, KEY, own, 0).for_any_claim();
            assert!(dial.advance().is_pending());
            let advance = || assert!(!matches!(dial.advance(), Poll::Ready(Ok(_))), "a stranger was believed");
            babble(listener.sockets[0].accept().unwrap(), input, advance);
        }
        // A holder of the secret may claim anything.
        _ => {
            let [version, rank, ranks, word] = [own.version, 2, 4, 0].map(|sound| input.word(sound));
            let claim = Claim { version, rank: rank as usize, ranks: ranks as usize, word };
            let (mut lobby, mut dial) = (Lobby::new(listener, KEY, own), Dial::local(&name, KEY, claim, 1));
            dial = if input.below(2) == 0 { dial } else { dial.for_any_claim() };
            for _ in 0..3 {
                if let Poll::Ready(Err(unreached)) = dial.advance() {
                    assert!(!unreached.to_string().is_empty());
                }
                lobby.serve(&mut proved).unwrap();
            }
            assert_eq!(proved.len(), usize::from(version == own.version && ranks == 4 && rank < 4));
        }
    }
    !proved.is_empty()
}

/// Sends the input in pieces, and lets the other end `listen` after each.
fn babble(socket: Socket, mut input: Input, mut listen: impl FnMut()) {
    let stranger = Connection::<()>::new(socket);
    while !input.is_empty() && stranger.send_bytes(input.piece(), &[], Instant::now()).is_ok() {
        listen();
    }
}

/// A running switchboard, with a peer that asks for any channel and says anything there.
pub(crate) fn trunk(mut input: Input) -> bool {
    let ((listener, name), peer) = (listen(), input.below(2));
    let ([health, theirs], deadline) =
        (health::fuzz::pair([1 - peer, peer], false), Instant::now() + Duration::from_secs(15));
    let endpoints = vec![Endpoint { addresses: Vec::new(), port: 0, namespace: [0; 8] }; 2];
    let _switchboard = Switchboard::start(Directory { listener, endpoints }, KEY, &health).unwrap();
    let channel = input.word(Port::CHANNELS as u64);
    let mut dial = Dial::local(&name, KEY, Claim::new(peer, 2, channel), 1 - peer);
    let mut line = loop {
        match dial.advance() {
            Poll::Ready(reached) => break Connection::<()>::new(reached.unwrap().socket),
            Poll::Pending => drop(dial.interests().wait(deadline)),
        }
    };
    // The word that holds a bulletin has tag 4.
    let bulletin = frame(&input.variant_of(&(4u8, health::fuzz::bulletin_of(&theirs))));
    let _ = line.send_bytes(&[bulletin, Input::new(input.take(500)).frames()].concat(), &[], deadline);
    let _ = shutdown(&line.socket, Shutdown::Write);
    // The switchboard keeps a port's socket, and hangs up on any other once it has read all.
    while channel >= Port::CHANNELS as u64 && line.try_receive_bytes(1 << 14).is_ok() {
        assert!(Instant::now() < deadline, "the switchboard does not hang up");
        Interests::of([&line.socket], PollFlags::IN).wait(deadline).unwrap();
    }
    health::fuzz::consult(&health, peer)
}
