//! Ranks that cannot reach rank 0's Unix socket.

use std::net::{TcpListener, TcpStream};

use super::*;
use crate::memory::child::{Child, in_child};
use crate::{Communicator, LogSink, NetworkSpeed};

fn assert_meets(id: &UniqueId, rank: usize, ranks: usize) {
    let all = join(id, rank, ranks, PATIENT).unwrap().gather(Ok(rank)).unwrap();
    assert!(all.into_iter().eq(0..ranks));
}

fn address(port: u16) -> UniqueId {
    UniqueId::at(&format!("127.0.0.1:{port}"), Some(&random::<16>().unwrap())).unwrap()
}

/// A port that was free a moment ago.
fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn entries(directory: &str) -> Vec<std::path::PathBuf> {
    std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn sockets() -> usize {
    let is_socket = |fd: &_| std::fs::read_link(fd).is_ok_and(|target| target.to_string_lossy().starts_with("socket:"));
    entries("/proc/self/fd").into_iter().filter(is_socket).count()
}

#[test]
fn the_signpost_leads_to_rank_0_and_ends_once_the_ranks_have_met() {
    in_child(|| {
        let before = sockets();
        for (way, ranks) in [(Way::Tcp, 20), (Way::Unix, 3), (Way::Unix, 1)] {
            let id = UniqueId::with_config(&config(Duration::MAX)).unwrap();
            assert_eq!(UniqueId::from_bytes(&id.to_bytes()), Ok(id));
            way.on_threads(ranks, |rank| assert_meets(&id, rank, ranks));
            eventually(|| ((sockets(), entries("/proc/self/task").len()) == (before, 1)).then_some(()));
        }
    });
}

#[test]
fn ranks_of_one_host_outlive_the_signpost_and_others_are_told_of_it() {
    in_child(|| {
        let (listener, endpoint) = Listener::open(&config(PATIENT)).unwrap();
        let id = id().with_venue(Venue::Signpost(endpoint).encode());
        signpost::start(&id, listener, Duration::from_millis(1)).unwrap();
        eventually(|| (entries("/proc/self/task").len() == 1).then_some(()));
        on_threads(12, |rank| take_part(&id, rank, 12).unwrap());
        assert_blames(join(&id, 1, 2, HASTY), &[0], "must stay until the ranks have met, and the ID expires");
    });
}

#[test]
fn an_id_outlasts_a_short_timeout() {
    let id = UniqueId::with_config(&config(Duration::from_nanos(1))).unwrap();
    Way::Tcp.on_threads(2, |rank| assert_meets(&id, rank, 2));
}

#[test]
fn an_id_that_is_to_be_mixed_admits_only_those_with_the_secret() {
    let id = UniqueId::to_be_mixed(&config(PATIENT), Some("sesame")).unwrap();
    for guess in [None, Some("barley")] {
        assert_blames(join(&id.mix(guess), 1, 2, PATIENT / 15), &[0], "lacks the secret");
    }
    Way::Tcp.on_threads(2, |rank| assert_meets(&id.mix(Some("sesame")), rank, 2));
}

#[test]
fn a_lack_of_descriptors_is_not_taken_for_a_lack_of_network() {
    in_child(|| {
        processes::become_ordinary(3);
        let error = UniqueId::with_config(&config(PATIENT)).unwrap_err();
        assert!(error.to_string().contains("open files"), "{error}");
    });
}

#[test]
fn ranks_of_one_host_pass_descriptors_whatever_the_id() {
    for _ in 0..10 {
        for id in [Way::Tcp.id(), address(free_port())] {
            on_threads(11, |index| take_part(&id, 10 - index, 11).unwrap());
        }
    }
}

#[test]
fn without_a_network_an_id_still_serves_one_host() {
    let config = Config { interfaces: "=nothing".parse().unwrap(), ..config(PATIENT) };
    let (sender, warnings) = std::sync::mpsc::channel();
    let log_sink = Some(LogSink::new(move |_, _, line| sender.send(line.to_owned()).unwrap()));
    let local = UniqueId::with_config(&Config { log_sink, ..config.clone() }).unwrap();
    assert!(warnings.try_recv().unwrap().contains("no interface that NCCL_SOCKET_IFNAME allows"));
    Way::Tcp.on_threads(2, |rank| assert_blames(join(&local, rank, 2, HASTY), &[1 - rank], "no network address"));
    let id = Way::Tcp.id();
    on_threads(12, |rank| Meeting::join(&id, None, rank, 12, &config, NEVER).unwrap().agree(Ok(())).unwrap());
}

#[test]
fn a_rank_0_that_cannot_listen_is_named_to_other_hosts() {
    let id = Way::Tcp.id();
    let cut_off = Config { interfaces: "=nothing".parse().unwrap(), ..config(Duration::from_secs(3)) };
    Way::Tcp.on_threads(2, |rank| match rank {
        0 => assert_blames(Meeting::join(&id, None, 0, 2, &cut_off, NEVER), &[1], "no interface"),
        _ => assert_blames(join(&id, 1, 2, PATIENT), &[0], "no interface"),
    });
}

#[test]
fn ranks_come_to_an_address_in_any_order_and_again() {
    let id = address(free_port());
    assert_blames(join(&id, 1, 2, HASTY), &[0], "(connection refused)");
    Way::Tcp.on_threads(12, |index| (0..3).for_each(|_| assert_meets(&id, 11 - index, 12)));
}

#[test]
fn the_port_of_an_address_stays_free_for_the_next_meeting() {
    // Below those that the kernel hands out. Listeners pick at random, and take half of each range.
    for port in (0..8).map(|round| 10000 + (std::process::id() % 128) as u16 * 64 + round * 8) {
        let (id, network) = (address(port), Some(NetworkSpeed::new(Duration::from_micros(50), 1 << 30)));
        let config = Config { ports: Some(port..=port + 7), rdma: false, network, ..config(PATIENT) };
        let _alive = on_threads(2, |rank| {
            let config = Config { host_id: Some(rank.to_string()), ..config.clone() };
            let world = Communicator::join(&id, rank, 2, &config).unwrap();
            assert_eq!([world.host_of(1), world.host_of(2)], [Some(1), None]);
            (world.split(Some(0), 0).unwrap(), world)
        });
        on_threads(2, |rank| assert_meets(&id, rank, 2));
    }
}

#[test]
fn an_address_that_is_taken_is_an_error() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    assert_blames(join(&address(port), 0, 2, PATIENT), &[0], &format!("port {port} is in use"));
    let error = UniqueId::with_config(&Config { ports: Some(port..=port), ..config(PATIENT) }).unwrap_err();
    assert!(error.to_string().contains(&format!("all of OXCCL_PORTS={port}-{port} are in use")), "{error}");
}

#[test]
fn rank_0_does_not_take_itself_for_a_twin() {
    let port = free_port();
    let id = address(port);
    assert_blames(join(&id, 0, 2, Duration::from_secs(2)), &[1], "did not join");
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
}

#[test]
fn two_ranks_0_on_different_hosts_are_both_told() {
    let id = Way::Tcp.id();
    for outcome in Way::Tcp.on_threads(2, |_| join(&id, 0, 2, PATIENT)) {
        assert_blames(outcome, &[0], "rank 0 joined twice");
    }
}

#[test]
fn no_rank_of_256_on_64_hosts_needs_more_than_a_few_dozen_sockets_or_many_messages() {
    const MOST: usize = 40;
    in_child(|| {
        let id = Way::Tcp.id();
        let rank = |rank: usize| {
            // A limit holds at every moment, which counting would not show.
            processes::become_ordinary(3 + MOST as u64);
            ISLAND.set(rank % 64);
            let mut meeting = join(&id, rank, 256, PATIENT).unwrap();
            let hosts = meeting.find_hosts().unwrap();
            assert_eq!((hosts.count(), hosts.largest()), (64, 4));
            meeting.on_each_host(hosts.members(rank % 64), |host| swap_files(host, 4, |_| 1)).unwrap();
            // Only rank 0 says anything to every rank: its seat.
            let sent = crate::net::MESSAGES_SENT.get();
            assert!((1..=128 + if rank == 0 { 255 } else { 0 }).contains(&sent), "rank {rank} sent {sent} messages");
        };
        let children: Vec<_> = (0..256).rev().map(|index| Child::fork(|| rank(index))).collect();
        children.into_iter().for_each(Child::join);
    });
}
