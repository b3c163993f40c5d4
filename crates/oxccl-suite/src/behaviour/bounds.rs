//! What a rank takes stays bounded, however long the messages and however many the ranks.

use std::fs;
use std::mem::MaybeUninit;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use oxccl::{Calls, DataType, Group, Kind, Op, bf16};
use rustix::process::{Resource, Rlimit, setrlimit};

use super::{List, SHORT, scenarios};
use crate::case::Case;
use crate::harness::Layout::{Cluster, Hosts, Processes, Separated};
use crate::harness::{Rank, setting};

/// The descriptors of every kind that a rank of a cluster may have at any moment.
const DESCRIPTORS: u64 = 96;

pub fn add_to(list: &mut List) {
    let layouts = [Processes(2), Hosts("a a b b"), Hosts("a b c"), Separated("a a")];
    list.add_for_host(&layouts, scenarios![long_calls_take_bounded_memory]);
    list.add_for_host(&[Processes(6), Processes(12)], scenarios![the_slots_of_all_roots_together_are_bounded]);
    if let Some(hosts) = setting("OXCCL_TEST_HOSTS") {
        list.add_for_host(&[Cluster(hosts, 4)], scenarios![a_cluster_starts_and_sums_with_few_sockets]);
    }
}

/// A line of the process's status, in bytes.
fn status(name: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"));
    value.unwrap().trim().parse::<usize>().unwrap() << 10
}

/// For a process that had so many bytes `before` it joined.
fn assert_within_bound(before: usize, ranks: usize) {
    let taken = status("VmHWM:").saturating_sub(before);
    assert!(taken <= (64 << 20) + (256 << 10) * (ranks - 1), "the communicator took {taken} bytes");
}

fn long_calls_take_bounded_memory(rank: &Rank) {
    let (me, ranks) = (rank.rank, rank.ranks);
    let mut buffer = vec![bf16::ONE; 72 << 20];
    let before = status("VmRSS:");
    let comm = rank.join();
    comm.all_reduce(&mut buffer, Op::Sum).unwrap();
    comm.all_to_all(&mut buffer).unwrap();
    let (sent, received) = buffer.split_at_mut(36 << 20);
    let mut group = Group::new();
    group.on(&comm).send(&*sent, (me + 1) % ranks).unwrap();
    group.on(&comm).recv(received, (me + ranks - 1) % ranks).unwrap();
    group.run().unwrap();
    assert_within_bound(before, ranks);
    let sum = bf16::from_f32(ranks as f32).to_bits();
    assert!(buffer.iter().all(|element| element.to_bits() == sum));
}

/// A root that runs ahead fills all its slots, and a peer's resident set grows by each that it reads.
fn the_slots_of_all_roots_together_are_bounded(rank: &Rank) {
    let mut buffer = vec![1u8; rank.ranks << 21];
    let before = status("VmRSS:");
    let comm = rank.join();
    for root in (0..rank.ranks).cycle().take(3 * rank.ranks) {
        comm.scatter(&mut buffer, root).unwrap();
        comm.broadcast(&mut buffer[..4 << 20], root).unwrap();
    }
    assert_within_bound(before, rank.ranks);
}

/// Hundreds of processes ask this again and again, for which `/proc` is too slow.
fn sockets() -> usize {
    let is_socket = |&number: &u64| {
        let mut file = MaybeUninit::<libc::stat>::uninit();
        // SAFETY: any number may be asked about, and a call that succeeds fills `file`.
        unsafe {
            libc::fstat(number as i32, file.as_mut_ptr()) == 0
                && file.assume_init().st_mode & libc::S_IFMT == libc::S_IFSOCK
        }
    };
    (0..DESCRIPTORS).filter(is_socket).count()
}

/// The kernel enforces the bound, and the hard limit keeps the library from raising it. The count is only a report.
fn a_cluster_starts_and_sums_with_few_sockets(rank: &Rank) {
    setrlimit(Resource::Nofile, Rlimit { current: Some(DESCRIPTORS), maximum: Some(DESCRIPTORS) }).unwrap();
    let own = sockets();
    let (stop, stopped) = mpsc::channel::<()>();
    let counter = thread::spawn(move || {
        let mut most = 0;
        while stopped.recv_timeout(Duration::from_millis(250)) == Err(RecvTimeoutError::Timeout) {
            most = sockets().max(most);
        }
        sockets().max(most)
    });
    rank.note("joining");
    let comm = rank.join();
    for (data_type, count) in [(DataType::F32, SHORT), (DataType::Bf16, 20_001)] {
        let case = Case::collective(Kind::AllReduce, data_type, rank.ranks, count);
        rank.note(&case);
        rank.stage(case).assert_runs(&comm);
    }
    // Too long for each rank to work out the reference of all.
    rank.note("a long sum");
    let mut long = vec![rank.rank as f32; 1 << 20];
    comm.all_reduce(&mut long, Op::Sum).unwrap();
    let sum = (rank.ranks * (rank.ranks - 1) / 2) as f32;
    assert!(long.iter().all(|&element| element == sum));

    rank.meet();
    drop(stop);
    let mut most = [(counter.join().unwrap() - own) as u64];
    comm.all_reduce(&mut most, Op::Max).unwrap();
    if rank.rank == 0 {
        eprintln!(
            "{} ranks, each limited to {DESCRIPTORS} descriptors: the most sockets seen were {}",
            rank.ranks, most[0]
        );
    }
}
