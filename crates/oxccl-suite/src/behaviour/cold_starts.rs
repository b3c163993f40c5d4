//! A process's very first collective ends, although each rank queues a kernel of its own right behind it.
//!
//! Loading that kernel, or queueing it on a stream that shares a hardware queue with another rank's, can hold up
//! a launch that the polling kernels are waiting for. That happens only in a fresh process, so each try is a test.

use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::Duration;

use oxccl_cuda::Module;

use super::{LONG, List, SHORT, all_reduce};
use crate::arena::Arena;
use crate::harness::Layout::Threads;
use crate::harness::{Rank, Test, setting};
use crate::random::Random;

/// Copies one word.
pub const KERNEL: &str = "
.version 6.0
.target sm_70
.address_size 64

.visible .entry copy_word(.param .u64 source, .param .u64 destination)
{
    .reg .b32 %r<2>;
    .reg .b64 %rd<3>;
    ld.param.u64 %rd1, [source];
    ld.param.u64 %rd2, [destination];
    ld.u32 %r1, [%rd1];
    st.u32 [%rd2], %r1;
    ret;
}
";

/// How much of a rank's own kernel is loaded before its first collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Loaded {
    Nothing,
    /// As with the CUDA runtime, which loads a function at its first launch.
    Module,
    Function,
}

pub fn add_to(list: &mut List) {
    for start in 0..setting("OXCCL_TEST_COLD_STARTS").unwrap_or(10usize) {
        let loaded = [Loaded::Module, Loaded::Function, Loaded::Nothing][start % 3];
        let (name, layout) = (format!("cold_starts_never_stall::{start}"), Threads([8, 4][start % 2]));
        list.tests.push(Test::new(&name, layout, move |rank| cold_start(rank, start, loaded)));
    }
}

fn cold_start(rank: &Rank, start: usize, loaded: Loaded) {
    let mut random = Random::new(rank.seed, start);
    let mut order: Vec<usize> = (0..rank.ranks).collect();
    random.shuffle(&mut order);
    let (gap, count) = (Duration::from_micros(random.pick(&[0, 100, 3000])), random.pick(&[SHORT, LONG]));
    rank.note(format_args!("{count} elements; loaded: {loaded:?}; arriving {gap:?} apart as {order:?}"));

    let stream = rank.queue.stream();
    let load_module = || Module::load(stream.device(), KERNEL.as_bytes()).unwrap();
    let module = (loaded != Loaded::Nothing).then(load_module);
    let function = module.as_ref().filter(|_| loaded == Loaded::Function).map(|module| module.function("copy_word"));
    let comm = rank.join();
    let (staged, copy) = (rank.stage(all_reduce(rank.ranks, count)), Arena::private(&rank.queue, 4));
    copy.write(0, &[0; 4]);
    let (source, destination) = (staged.raw().output.addr() as u64, copy.address as u64);
    rank.meet();

    arrive(order.iter().position(|&other| other == rank.rank).unwrap(), gap);
    staged.issue(&comm).unwrap();
    let function = function.unwrap_or_else(|| module.unwrap_or_else(load_module).function("copy_word")).unwrap();
    // SAFETY: the kernel takes two addresses, and both words outlive it.
    unsafe { function.launch(1, 1, stream.raw(), &[(&raw const source).cast(), (&raw const destination).cast()]) }
        .unwrap();

    rank.queue.drain();
    rank.meet();
    comm.check().unwrap();
    staged.assert_right();
    assert_eq!(copy.read(0, 4), staged.output().unwrap()[..4], "the kernel ran before the collective had ended");
}

/// Returns once `place` ranks have arrived, and `gap` later. The gap is the input of the test, not a wait for anything.
fn arrive(place: usize, gap: Duration) {
    static ARRIVED: Mutex<usize> = Mutex::new(0);
    static CHANGED: Condvar = Condvar::new();
    let mut arrived = CHANGED.wait_while(ARRIVED.lock().unwrap(), |arrived| *arrived < place).unwrap();
    thread::sleep(gap);
    *arrived += 1;
    CHANGED.notify_all();
}
