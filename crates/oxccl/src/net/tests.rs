//! Dials against lobbies, on loopback.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener, UnixStream};
use std::task::Poll;
use std::time::{Duration, Instant};

use rustix::net::sockopt;

use super::dial::MAX_TARGETS;
use super::handshake::{GREETING_LEN, Handshake, PROOF_LEN, REPLY_LEN};
use super::lobby::{CAPACITY, LONGEST_STAY};
use super::*;
use crate::Config;

const KEY: Key = Key([1; 32]);
const PATIENT: Duration = Duration::from_secs(30);

fn claim(rank: usize) -> Claim {
    Claim::new(rank, 4, 100 + rank as u64)
}

fn loopback(last: u8) -> IpAddr {
    [127, 0, 0, last].into()
}

fn config() -> Config {
    Config { interfaces: "=lo".parse().unwrap(), ..Config::default() }
}

/// Lobbies that one thread serves.
struct Scene {
    lobbies: Vec<Lobby>,
    admitted: Vec<(Claim, Socket)>,
    /// Rank 1's.
    endpoint: Endpoint,
}

impl Scene {
    fn new() -> Self {
        let (listener, endpoint) = Listener::open(&config()).unwrap();
        Self { lobbies: vec![Lobby::new(listener, KEY, claim(1))], admitted: Vec::new(), endpoint }
    }

    /// Another lobby, at rank 1's port of another address.
    fn add(&mut self, last: u8, key: Key, rank: usize) {
        let listener = Listener::at_port(self.endpoint.port, Some(vec![loopback(last)])).unwrap();
        self.lobbies.push(Lobby::new(listener, key, claim(rank)));
    }

    fn serve(&mut self, others: Interests) {
        let interests = self.lobbies.iter().map(Lobby::interests).fold(Interests::default(), Interests::and);
        interests.and(others).wait(Instant::now() + Duration::from_millis(50)).unwrap();
        self.lobbies.iter_mut().for_each(|lobby| lobby.serve(&mut self.admitted).unwrap());
    }

    fn serve_until(&mut self, mut is_done: impl FnMut() -> bool) {
        let deadline = Instant::now() + PATIENT;
        while !is_done() {
            assert!(Instant::now() < deadline, "it never happened");
            self.serve(Interests::default());
        }
    }

    fn dial(&self, lasts: &[u8]) -> Dial {
        let addresses = lasts.iter().copied().map(loopback).collect();
        Dial::new(&Endpoint { addresses, ..self.endpoint.clone() }, KEY, claim(2), 1)
    }

    fn complete(&mut self, mut dial: Dial) -> Result<Reached, Unreached> {
        let deadline = Instant::now() + PATIENT;
        loop {
            if let Poll::Ready(outcome) = dial.advance() {
                return outcome;
            }
            assert!(Instant::now() < deadline, "{}", dial.so_far());
            self.serve(dial.interests());
        }
    }

    /// A listener that takes no call, as if packets to it were dropped, because its queue is full.
    fn dead_end(&self, last: u8) -> (TcpListener, TcpStream) {
        let listener = TcpListener::bind((loopback(last), self.endpoint.port)).unwrap();
        rustix::net::listen(&listener, 0).unwrap();
        let filler = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        (listener, filler)
    }

    fn stranger(&self, says: &[u8]) -> Stranger {
        let mut stream = TcpStream::connect((loopback(1), self.endpoint.port)).unwrap();
        stream.write_all(says).unwrap();
        stream.set_nonblocking(true).unwrap();
        Stranger { stream, heard: 0 }
    }
}

struct Stranger {
    stream: TcpStream,
    heard: usize,
}

impl Stranger {
    fn is_dropped(&mut self) -> bool {
        loop {
            match self.stream.read(&mut [0; 256]) {
                Ok(0) => return true,
                Ok(len) => self.heard += len,
                Err(error) => return error.kind() != ErrorKind::WouldBlock,
            }
        }
    }
}

fn greeting() -> Vec<u8> {
    Handshake::new(Key([2; 32]), claim(2), Vec::new()).unwrap().greeting().to_vec()
}

#[test]
fn both_ends_learn_the_others_claim_and_send_without_delay() {
    let mut scene = Scene::new();
    let reached = scene.complete(scene.dial(&[1])).unwrap();
    let [(caller, socket)] = &scene.admitted[..] else { panic!() };
    assert_eq!((reached.claim, *caller), (claim(1), claim(2)));
    assert_eq!([socket, &reached.socket].map(sockopt::tcp_nodelay), [Ok(true); 2]);
}

#[test]
fn the_address_wins_at_which_the_wanted_rank_proves_itself() {
    let mut scene = Scene::new();
    let _silent = TcpListener::bind((loopback(2), scene.endpoint.port)).unwrap();
    scene.add(4, Key([2; 32]), 1);
    scene.add(5, KEY, 3);
    let winner = scene.complete(scene.dial(&[2, 3, 4, 5, 1])).unwrap().address.unwrap();
    assert_eq!((winner, scene.admitted.len()), (loopback(1), 1));

    let mut endpoint = Endpoint { addresses: [2, 3, 1].map(loopback).into(), ..scene.endpoint };
    endpoint.settle_on(winner);
    assert_eq!(endpoint.addresses, [loopback(1)]);
}

#[test]
fn a_rank_that_answers_at_two_addresses_admits_one_call() {
    let mut scene = Scene::new();
    scene.add(2, KEY, 1);
    let (mut dial, both_have_greeted) = (scene.dial(&[1, 2]), Instant::now() + Duration::from_millis(400));
    while Instant::now() < both_have_greeted {
        assert!(dial.advance().is_pending());
        dial.interests().wait(both_have_greeted).unwrap();
    }
    scene.complete(dial).unwrap();
    scene.serve(Interests::default());
    assert_eq!(scene.admitted.len(), 1);
}

#[test]
fn a_failure_lists_each_address_with_what_happened_there() {
    let mut scene = Scene::new();
    scene.add(4, Key([2; 32]), 1);
    scene.add(5, KEY, 3);
    let (unreached, port) = (scene.complete(scene.dial(&[3, 4, 5])).err().unwrap(), scene.endpoint.port);
    let expected = format!(
        "tried 127.0.0.3:{port} (connection refused), 127.0.0.4:{port} (what answers there lacks the secret), \
         127.0.0.5:{port} (rank 3 answers there)"
    );
    assert_eq!((unreached.to_string(), unreached.is_refused()), (expected, true));
    assert!(!scene.dial(&[1]).so_far().is_refused());
    assert!(!scene.complete(scene.dial(&[])).err().unwrap().is_refused());
}

#[test]
fn a_caller_that_is_turned_out_calls_again() {
    let mut scene = Scene::new();
    let doorman = TcpListener::bind((loopback(2), scene.endpoint.port)).unwrap();
    let mut dial = scene.dial(&[2]);
    while !dial.is_connected() {
        assert!(dial.advance().is_pending());
    }
    doorman.accept().unwrap().0.read_exact(&mut [0; GREETING_LEN]).unwrap();
    drop(doorman);
    scene.add(2, KEY, 1);
    scene.complete(dial).unwrap();
}

#[test]
fn junk_wrong_proofs_and_silence_are_dropped() {
    let mut scene = Scene::new();
    let (http, wrong) =
        (b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(3), [greeting(), vec![0; PROOF_LEN]].concat());
    let mut strangers = [&http, &wrong, &b""[..], b"oxccl", &greeting()].map(|says| scene.stranger(says));
    scene.serve_until(|| strangers.iter_mut().all(Stranger::is_dropped));
    assert_eq!(strangers.map(|stranger| stranger.heard), [0, REPLY_LEN, 0, 0, REPLY_LEN]);
    assert!(scene.admitted.is_empty());
}

#[test]
fn a_crowd_of_strangers_is_bounded_and_need_not_be_waited_out() {
    for says in [vec![], greeting()] {
        let (mut scene, start) = (Scene::new(), Instant::now());
        let mut crowd: Vec<_> = (0..2 * CAPACITY).map(|_| scene.stranger(&says)).collect();
        scene.complete(scene.dial(&[1])).unwrap();
        assert!(start.elapsed() < 2 * LONGEST_STAY, "{:?}", start.elapsed());
        assert!(crowd.iter_mut().map(Stranger::is_dropped).filter(|&is_dropped| is_dropped).count() >= CAPACITY);
    }
}

#[test]
fn a_listener_keeps_to_the_named_interfaces_and_ports() {
    let (first, endpoint) = Listener::open(&config()).unwrap();
    let bound =
        |listener: &Listener| listener.sockets.iter().map(|socket| socket.address().unwrap()).collect::<Vec<_>>();
    let address = SocketAddr::new(loopback(1), endpoint.port);
    assert_eq!(bound(&first), [address]);

    let config = Config { ports: Some(endpoint.port..=endpoint.port), ..config() };
    assert!(Listener::open(&config).err().unwrap().to_string().contains("all of OXCCL_PORTS"));
    drop(first);
    assert_eq!(bound(&Listener::open(&config).unwrap().0), [address]);
}

#[test]
fn another_version_size_or_rank_is_refused_at_either_end() {
    for (odd, words) in
        [(Claim { version: 999, ..claim(2) }, "not 999"), (Claim { ranks: 5, ..claim(2) }, "4 ranks, not 5")]
    {
        let mut scene = Scene::new();
        let unreached = scene.complete(Dial::new(&scene.endpoint, KEY, odd, 1)).err().unwrap();
        assert!(unreached.to_string().contains(words) && !unreached.is_refused(), "{unreached}");
    }
    for odd in [Claim { version: 999, ..claim(2) }, Claim { ranks: 5, ..claim(2) }, claim(4)] {
        let mut scene = Scene::new();
        let (mut dial, deadline) = (Dial::new(&scene.endpoint, KEY, odd, 1).for_any_claim(), Instant::now() + PATIENT);
        while !dial.so_far().to_string().contains("hung up") {
            assert!(dial.advance().is_pending() && Instant::now() < deadline);
            scene.serve(dial.interests());
        }
        assert!(scene.admitted.is_empty());
    }
}

#[test]
fn a_handshake_that_is_relayed_between_unix_sockets_proves_nothing() {
    let names = [(); 2].map(|()| format!("oxccl-test-{}", u128::from_le_bytes(random().unwrap())));
    let [real, squatted] = names.each_ref().map(|name| net::SocketAddr::from_abstract_name(name).unwrap());
    let mut scene = Scene::new();
    scene.lobbies.push(Lobby::new(Listener::local(&names[0]).unwrap(), KEY, claim(1)));
    let squatter = UnixListener::bind_addr(&squatted).unwrap();
    let relay = std::thread::spawn(move || {
        let (mut caller, mut listener) = (squatter.accept()?.0, UnixStream::connect_addr(&real)?);
        std::io::copy(&mut (&caller).take(GREETING_LEN as u64), &mut listener)?;
        std::io::copy(&mut (&listener).take(REPLY_LEN as u64), &mut caller)?;
        caller.read(&mut [0; PROOF_LEN])
    });
    assert!(scene.complete(Dial::local(&names[1], KEY, claim(2), 1)).err().unwrap().met_stranger());
    assert_eq!(relay.join().unwrap().unwrap(), 0, "the caller gave its proof");
    scene.complete(Dial::local(&names[0], KEY, claim(2), 1)).unwrap();
}

#[test]
fn a_caller_tries_few_addresses_and_leaves_a_silent_listener_to_call_again() {
    let mut scene = Scene::new();
    let unreached = scene.complete(scene.dial(&Vec::from_iter(2..100))).err().unwrap();
    assert_eq!(unreached.misses.len(), MAX_TARGETS);

    let silent = TcpListener::bind((loopback(2), scene.endpoint.port)).unwrap();
    let mut dial = scene.dial(&[2]);
    dial.longest_wait = Duration::from_millis(50);
    let listener =
        std::thread::spawn(move || [(); 2].map(|()| silent.accept().unwrap().0.read_to_end(&mut Vec::new())));
    scene.serve_until(|| listener.is_finished() || dial.advance().is_ready());
    assert!(listener.join().unwrap().iter().all(Result::is_ok));
}

#[test]
fn a_refusal_by_another_host_decides_if_the_other_addresses_stay_silent() {
    let mut scene = Scene::new();
    let _dead_end = scene.dead_end(2);
    let (mut patient, start) = (scene.dial(&[2, 3]), Instant::now());
    assert!(scene.complete(scene.dial(&[2, 3]).heeding_refusals()).err().unwrap().is_refused());
    assert!(start.elapsed() > Duration::from_secs(1), "a lost packet had no time to be sent again");
    assert!((0..3).all(|_| patient.advance().is_pending()));
}

#[test]
fn a_refusal_does_not_decide_if_it_is_this_hosts_own_or_the_rank_may_be_stopped() {
    let mut scene = Scene::new();
    let (_dead_end, _stopped) = (scene.dead_end(2), TcpListener::bind((loopback(4), scene.endpoint.port)).unwrap());
    scene.lobbies.clear();
    let mut dials = [[1, 2], [3, 4]].map(|lasts| scene.dial(&lasts).heeding_refusals());
    let mut decided = None;
    // One that is decided, and that starts only once the others have been refused, serves as the clock.
    while decided.as_mut().is_none_or(|dial: &mut Dial| dial.advance().is_pending()) {
        assert!(dials.iter_mut().all(|dial| dial.advance().is_pending()));
        if dials.iter().all(|dial| dial.so_far().to_string().contains("refused")) {
            decided.get_or_insert_with(|| scene.dial(&[2, 3]).heeding_refusals());
        }
        scene.serve(Interests::default());
    }
}
