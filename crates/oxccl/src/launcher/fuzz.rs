//! The fuzz targets for what launchers' services reply.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::Deadline;
use super::connection::Connection;
use super::pmi::Session;
use super::torch::{self, Store};
use crate::UniqueId;
use crate::fuzzing::Input;

/// Runs `client` against a server that says `replies` and no more, whatever it is asked.
fn converse(replies: &[u8], client: impl FnOnce(OwnedFd) -> bool) -> bool {
    let (ours, mut server) = UnixStream::pair().unwrap();
    server.write_all(replies).and_then(|()| server.shutdown(Shutdown::Write)).unwrap();
    std::thread::scope(|scope| {
        // Whoever asks for more than this is hung up on.
        scope.spawn(move || io::copy(&mut io::Read::take(server, 16 << 10), &mut io::sink()));
        client(ours.into())
    })
}

pub(crate) fn pmi(mut input: Input) -> bool {
    let sound = ["response_to_init rc=0", "my_kvsname kvsname=", "put_result", "barrier_out", "get_result value="];
    let (offer, mut replies) = ((input.below(2) == 0).then_some("id"), Vec::new());
    for reply in sound.into_iter().filter(|&reply| offer.is_some() || reply != "put_result") {
        if input.below(8) < 7 {
            replies.extend(format!("cmd={reply}").bytes());
        }
        replies.extend(input.piece().iter().chain(b"\n"));
    }
    converse(&replies, |socket| {
        let deadline = Deadline::after(Duration::from_secs(60));
        let shared = Session::open(socket, true, deadline).and_then(|mut session| session.share(offer, deadline));
        shared.map(|text| text.parse::<UniqueId>()).is_ok()
    })
}

pub(crate) fn torch_store(mut input: Input) -> bool {
    let is_root = input.below(2) == 0;
    // Rank 0 pauses between its looks, so it gets time for one.
    let timeout = Duration::from_millis(if is_root { 2 } else { 60_000 });
    // Rank 0 reads four counters. The others read a ticket, a byte, and a value with its length.
    let replies = match is_root {
        true => [1, 0, 1, 1].map(|sound| input.word(sound).to_ne_bytes()).concat(),
        false => [&input.word(1).to_ne_bytes()[..], &[0], &input.word(4).to_ne_bytes(), b"1 "].concat(),
    };
    converse(&[&replies, input.rest()].concat(), |socket| {
        let store = Store { connection: Connection(socket), deadline: Deadline::after(timeout) };
        match is_root {
            true => torch::answer(store, 2, "id").is_ok(),
            false => torch::ask(&store, 1).map(|text| text.parse::<UniqueId>()).is_ok(),
        }
    })
}
