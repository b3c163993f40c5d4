//! One rank of a program that knows only cudarc's `nccl` module. It speaks the protocol in `../rank.py`.

use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, thread};

use cudarc::driver::{CudaContext, CudaSlice};
use cudarc::nccl::{Comm, Id, ReduceOp, result};

/// Odd, and above the size up to which a send completes without its receive.
const COUNT: usize = 100_003;
const VERSION: i32 = 23203;

type Case = fn(&Comm);

const CASES: [(&str, Case); 6] = [
    ("all_reduce", all_reduce),
    ("broadcast", broadcast),
    ("reduce", reduce),
    ("all_gather", all_gather),
    ("reduce_scatter", reduce_scatter),
    ("send_recv", send_recv),
];

fn main() {
    let asked = setting("CLIENT_CASES");
    let wanted = |name| asked.is_empty() || asked.split(' ').any(|other| other == name);
    let cases: Vec<_> = CASES.into_iter().filter(|&(name, _)| wanted(name)).collect();
    say(&format!("cases {}", cases.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(" ")));

    let mut comm = None;
    for (name, case) in cases {
        say(&format!("begin {name}"));
        say("claim call");
        case(comm.get_or_insert_with(join));
        say("end");
        meet(name);
    }
    // Dropping the communicator aborts it, and panics if that fails.
}

fn join() -> Comm {
    let (rank, size) = place();
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    same("the version", &[result::get_nccl_version().unwrap()], [VERSION]);
    let path = PathBuf::from(setting("CLIENT_DIR")).join("id");
    if rank == 0 {
        fs::write(&path, Id::new().unwrap().internal().map(|byte| byte.to_ne_bytes()[0])).unwrap();
    }
    meet("id");
    let bytes: [u8; 128] = fs::read(path).unwrap().try_into().unwrap();
    say(&format!("claim communicator {rank}"));
    Comm::from_rank(stream, rank, size, Id::uninit(bytes.map(|byte| byte as _))).unwrap()
}

fn all_reduce(comm: &Comm) {
    let (mut own, mut sum) = (input(comm, COUNT), output(comm, COUNT));
    comm.all_reduce(&own, &mut sum, &ReduceOp::Sum).unwrap();
    comm.all_reduce_in_place(&mut own, &ReduceOp::Max).unwrap();
    same("the sum", &read(comm, &sum), (0..COUNT).map(|index| total(comm, index)));
    let largest = |index| (0..comm.world_size()).map(|rank| element(rank, index)).fold(0.0, f32::max);
    same("the maximum", &read(comm, &own), (0..COUNT).map(largest));
}

fn broadcast(comm: &Comm) {
    let (own, mut copy) = (input(comm, COUNT), output(comm, COUNT));
    comm.broadcast((comm.rank() == 1).then_some(&own), &mut copy, 1).unwrap();
    same("the copy", &read(comm, &copy), (0..COUNT).map(|index| element(1, index)));
}

fn reduce(comm: &Comm) {
    let (own, mut sum) = (input(comm, COUNT), output(comm, COUNT));
    comm.reduce(&own, (comm.rank() == 1).then_some(&mut sum), &ReduceOp::Sum, 1).unwrap();
    let expected = |index| if comm.rank() == 1 { total(comm, index) } else { 0.0 };
    same("the sum", &read(comm, &sum), (0..COUNT).map(expected));
}

fn all_gather(comm: &Comm) {
    let whole = COUNT * comm.world_size();
    let (own, mut all) = (input(comm, COUNT), output(comm, whole));
    comm.all_gather(&own, &mut all).unwrap();
    same("the whole", &read(comm, &all), (0..whole).map(|index| element(index / COUNT, index % COUNT)));
}

fn reduce_scatter(comm: &Comm) {
    let (own, mut share) = (input(comm, COUNT * comm.world_size()), output(comm, COUNT));
    comm.reduce_scatter(&own, &mut share, &ReduceOp::Sum).unwrap();
    same("the share", &read(comm, &share), (0..COUNT).map(|index| total(comm, comm.rank() * COUNT + index)));
}

fn send_recv(comm: &Comm) {
    let (rank, size) = place();
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let (own, mut message) = (input(comm, COUNT), output(comm, COUNT));
    let mut group = comm.group();
    group.send(own.as_view(), next as i32).unwrap();
    group.recv(message.as_view_mut(), previous as i32).unwrap();
    drop(group);
    same("the message", &read(comm, &message), (0..COUNT).map(|index| element(previous, index)));
}

/// Small whole numbers, whose sums are exact in any order.
fn element(rank: usize, index: usize) -> f32 {
    ((rank + 1) * (index + 7) % 1021 + 1) as f32
}

fn total(comm: &Comm, index: usize) -> f32 {
    (0..comm.world_size()).map(|rank| element(rank, index)).sum()
}

fn input(comm: &Comm, count: usize) -> CudaSlice<f32> {
    let elements: Vec<_> = (0..count).map(|index| element(comm.rank(), index)).collect();
    comm.stream().clone_htod(&elements).unwrap()
}

fn output(comm: &Comm, count: usize) -> CudaSlice<f32> {
    comm.stream().alloc_zeros(count).unwrap()
}

fn read(comm: &Comm, buffer: &CudaSlice<f32>) -> Vec<f32> {
    let elements = comm.stream().clone_dtoh(buffer).unwrap();
    comm.stream().synchronize().unwrap();
    elements
}

fn same<T: PartialEq + Debug>(what: &str, found: &[T], expected: impl IntoIterator<Item = T>) {
    let mut pairs = found.iter().zip(expected).enumerate();
    if let Some((index, (found, expected))) = pairs.find(|(_, (found, expected))| *found != expected) {
        say(&format!("wrong {what}: element {index} is {found:?}, not {expected:?}"));
    }
}

fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set: start this through tests/clients/run"))
}

/// This process's rank, and the number of ranks.
fn place() -> (usize, usize) {
    (setting("CLIENT_RANK").parse().unwrap(), setting("CLIENT_SIZE").parse().unwrap())
}

/// A barrier that owes nothing to the library under test.
fn meet(name: &str) {
    let (rank, size) = place();
    let path = |rank| PathBuf::from(setting("CLIENT_DIR")).join(format!("{name}.{rank}"));
    fs::write(path(rank), "").unwrap();
    while !(0..size).all(|rank| path(rank).exists()) {
        thread::sleep(Duration::from_millis(2));
    }
}

fn say(line: &str) {
    println!("@@ {line}");
}
