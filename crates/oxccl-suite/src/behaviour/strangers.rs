//! Callers without the secret, at the sockets on which a running job listens.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};
use std::{fs, thread};

use oxccl::{Communicator, DataType, Error, UniqueId};
use rustix::net::sockopt::{socket_acceptconn, socket_type};
use rustix::net::{SocketAddrAny, connect, getsockname, socket};

use super::{List, SHORT, assert_works, scenarios};
use crate::case::Case;
use crate::harness::Layout::{Hosts, Separated};
use crate::harness::Rank;
use crate::random::Random;

/// More than may wait for their proof at a time.
const CROWD: usize = 24;

pub fn add_to(list: &mut List) {
    list.add_for_host(&[Hosts("a a b"), Separated("a a")], scenarios![strangers_are_dropped_and_stall_no_running_job]);
}

/// Where this process listens.
fn listeners() -> Vec<(SocketAddrAny, rustix::net::SocketType)> {
    let numbers =
        fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let listener = |number: RawFd| {
        // SAFETY: it is only asked about, which does no harm if it has been closed.
        let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
        socket_acceptconn(descriptor).ok().filter(|&listens| listens)?;
        Some((getsockname(descriptor).ok()?, socket_type(descriptor).ok()?))
    };
    numbers.filter_map(listener).collect()
}

/// A rank of another job, which has been given this one's address.
fn join_by_mistake(rank: &Rank, id: &UniqueId) {
    let mut config = rank.unmeasured();
    config.timeout = Some(Duration::from_millis(500));
    let result = Communicator::join(id, 1, 2, &config);
    assert!(matches!(result, Err(Error::StartUp { .. })), "{result:?}");
}

fn strangers_are_dropped_and_stall_no_running_job(rank: &Rank) {
    // So the ranks must connect among the strangers.
    let comm = rank.try_join(&rank.unmeasured()).unwrap();
    let mut random = Random::new(rank.seed, rank.rank);
    let noise: Vec<u8> = (0..4096).map(|_| random.bits() as u8).collect();
    let (mut crowd, mut port) = (Vec::new(), None);
    for (address, kind) in listeners() {
        let call = || -> OwnedFd {
            let caller = socket(address.address_family(), kind, None).unwrap();
            connect(&caller, &address).map(|()| caller).unwrap()
        };
        drop(call());
        for says in [&b""[..], b"GET / HTTP/1.1\r\nHost: oxccl\r\n\r\n", &noise].into_iter().cycle().take(CROWD) {
            // Only `read` and `write` are used, which any socket has.
            let mut stranger = TcpStream::from(call());
            let _ = stranger.write_all(says);
            crowd.push(stranger);
        }
        port = port.or(SocketAddr::try_from(address).ok().map(|address| address.port()));
    }
    // SAFETY: this is the only rank of its process, and the library's threads do not read the environment.
    unsafe { std::env::set_var("NCCL_COMM_ID", format!("127.0.0.1:{}", port.expect("it listens on TCP"))) };
    let other_job = UniqueId::new().unwrap();
    rank.meet();

    thread::scope(|threads| {
        threads.spawn(|| join_by_mistake(rank, &other_job));
        let (start, ranks) = (Instant::now(), rank.ranks);
        let pairs: Vec<_> = (0..ranks * ranks).map(|pair| (pair / ranks, pair % ranks)).collect();
        rank.stage(Case::sends(DataType::F32, ranks, SHORT, &pairs)).assert_runs(&comm);
        assert!(start.elapsed() < Duration::from_millis(1800), "the strangers had to be waited out");
    });
    for mut stranger in crowd {
        stranger.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        let ending = stranger.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(ending, Ok(_) | Err(ErrorKind::ConnectionReset)), "a stranger was kept: {ending:?}");
    }
    assert_works(rank, &comm);
}
