//! The library neither depends on the state of its caller's process, nor leaves a mark on it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::arch::asm;
use std::cell::Cell;
use std::{fs, thread};

use oxccl::{Calls, DataType, Kind, Op};
use oxccl_reference::{Flavour, Operator};
use rustix::process::{Pid, Signal, WaitOptions, set_parent_process_death_signal, waitpid};

use super::{LONG, List, SHORT, all_reduce, assert_works, scenarios, start_then};
use crate::case::Case;
use crate::harness::Layout::{Hosts, Processes, Threads};
use crate::harness::Rank;

pub fn add_to(list: &mut List) {
    list.add(
        "the_library_is_a_good_guest",
        &[Processes(2), Hosts("a b")],
        scenarios![a_dropped_communicator_leaves_no_descriptor_thread_or_mapping, a_forked_child_harms_nobody],
    );
    list.add_for_host(
        &[Threads(2), Processes(2), Hosts("a b")],
        scenarios![the_floating_point_mode_changes_no_bit_and_is_kept, a_repeated_call_allocates_nothing],
    );
    list.add_for_host(&[Hosts("a a b b"), Hosts("abcde")], scenarios![a_repeated_call_allocates_nothing]);
    list.add_for_host(&[Hosts("a a b b")], scenarios![a_dropped_communicator_leaves_no_descriptor_thread_or_mapping]);
    list.add_for_host(&[Processes(2), Hosts("a b")], scenarios![a_forked_child_leaves_started_calls_to_its_parent]);
}

fn a_dropped_communicator_leaves_no_descriptor_thread_or_mapping(rank: &Rank) {
    let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
    let mappings = || fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:oxccl").count();
    let threads = || {
        let tasks = fs::read_dir("/proc/self/task").unwrap();
        let names = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("comm")).ok());
        names.filter(|name| name.starts_with("oxccl")).count()
    };
    let staged = rank.stage(all_reduce(rank.ranks, LONG));
    let live_once = || {
        let comm = rank.join();
        oxccl::scope(|scope| scope.on(&comm).barrier().map(drop)).unwrap();
        staged.assert_runs(&comm);
        assert!(mappings() > 0);
        // A thread takes its name once it runs.
        while threads() == 0 {
            thread::yield_now();
        }
    };
    // The process's heap of shared buffers, and what the driver opens, stay for the next communicator.
    live_once();
    let before = descriptors();
    (0..3).for_each(|_| live_once());
    assert_eq!((descriptors(), mappings()), (before, 0));
    rank.note("waiting for the library's threads to end, which are listed for a moment after they are joined");
    while threads() > 0 {
        thread::yield_now();
    }
}

fn a_forked_child_harms_nobody(rank: &Rank) {
    let comm = rank.join();
    // This starts the progress thread, which the child does not get.
    oxccl::scope(|scope| scope.on(&comm).barrier().map(drop)).unwrap();
    // SAFETY: the child uses only the communicator and the allocator, which are made for it, and then exits.
    let Some(child) = Pid::from_raw(unsafe { libc::fork() }) else {
        let refused = comm.all_reduce(&mut [1], Op::Sum).is_err_and(|error| error.to_string().contains("forked child"));
        comm.abort();
        drop(comm);
        // SAFETY: ends the process, and runs nothing.
        unsafe { libc::_exit(if refused { 0 } else { 1 }) }
    };
    let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
    rank.meet();
    assert_works(rank, &comm);
}

fn a_forked_child_leaves_started_calls_to_its_parent(rank: &Rank) {
    let comm = rank.join();
    let mut sums = vec![rank.rank as i32 + 1; LONG];
    let is_refused = |result: oxccl::Result<()>| result.is_err_and(|error| error.to_string().contains("forked child"));
    let mut refused_in_child = None;
    let ended = oxccl::scope(|scope| {
        if rank.rank == 1 {
            rank.meet();
            return scope.on(&comm).all_reduce(&mut sums, Op::Sum).map(drop);
        }
        let request = scope.on(&comm).all_reduce(&mut sums, Op::Sum)?;
        // SAFETY: the child uses only the communicator and the allocator, which are made for it, and then exits.
        let Some(child) = Pid::from_raw(unsafe { libc::fork() }) else {
            set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
            refused_in_child = Some(is_refused(request.is_done().map(drop)) && is_refused(request.wait()));
            return Ok(());
        };
        let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0));
        rank.meet();
        Ok(())
    });
    if let Some(refused) = refused_in_child {
        // SAFETY: ends the process, and runs nothing.
        unsafe { libc::_exit(if refused && is_refused(ended) { 0 } else { 1 }) }
    }
    ended.unwrap();
    assert!(sums == vec![3; LONG]);
}

/// Flushes subnormals, and rounds toward zero.
const CARELESS_MODE: u32 = if cfg!(target_arch = "x86_64") { 0xFFC0 } else { 0x01C0_0000 };

/// Sets the thread's floating-point mode, and returns the one before, without its exception flags.
fn swap_float_mode(mode: u32) -> u32 {
    #[cfg(target_arch = "x86_64")]
    {
        let mut old = 0u32;
        // SAFETY: both words are locals. The tests themselves do no arithmetic until the mode is restored.
        unsafe { asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &raw const mode) };
        old & !0x3F
    }
    #[cfg(target_arch = "aarch64")]
    {
        let old: u64;
        // SAFETY: the tests themselves do no arithmetic until the mode is restored.
        unsafe { asm!("mrs {}, fpcr", "msr fpcr, {}", out(reg) old, in(reg) u64::from(mode)) };
        old as u32
    }
}

fn the_floating_point_mode_changes_no_bit_and_is_kept(rank: &Rank) {
    let comm = rank.join();
    for &data_type in DataType::ALL.iter().filter(|data_type| !data_type.is_integer()) {
        for operator in [Operator::Sum, Operator::Prod, Operator::Min, Operator::Avg, Operator::PreMulSum] {
            let [blocking, started] = [SHORT, 20_000].map(|count| {
                let mut case = Case::collective(Kind::AllReduce, data_type, 2, count);
                (case.call.operator, case.call.inputs.flavour) = (operator, Flavour::Wild);
                rank.stage(case)
            });
            let usual = swap_float_mode(CARELESS_MODE);
            blocking.run(&comm).unwrap();
            // The progress thread inherits the mode.
            start_then(&started, &comm, |_| rank.meet());
            assert_eq!(swap_float_mode(usual), CARELESS_MODE);
            blocking.assert_right();
            started.assert_right();
        }
    }
}

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: everything is left to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn a_repeated_call_allocates_nothing(rank: &Rank) {
    let comm = rank.join();
    for count in [SHORT, LONG] {
        let kinds = Kind::ALL.iter().filter(|kind| kind.is_collective());
        let collectives = kinds.map(|&kind| Case::collective(kind, DataType::F32, rank.ranks, count));
        let narrow = Case::collective(Kind::AllReduce, DataType::Bf16, rank.ranks, count);
        let send = Case::sends(DataType::F32, rank.ranks, count, &[(0, rank.ranks - 1)]);
        for case in collectives.chain([narrow, send]) {
            let at_first = ALLOCATIONS.get();
            let staged = rank.stage(case);
            let [call] = staged.calls()[..] else { continue };
            // SAFETY: the buffers fit the call, which blocks.
            let make_call = || unsafe { comm.raw(&call) }.unwrap();
            make_call();
            let warm = ALLOCATIONS.get();
            assert!(warm > at_first, "allocations are not being counted");
            (0..10).for_each(|_| make_call());
            assert_eq!(ALLOCATIONS.get() - warm, 0, "allocations in ten times {}", staged.case);
            staged.assert_right();
        }
    }
}
