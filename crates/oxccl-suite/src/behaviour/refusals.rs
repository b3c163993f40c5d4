//! Bad input gets an error that names the cause, changes no buffer, and leaves the communicator working.

use oxccl::cuda::RawStream;
use oxccl::{Calls, Config, DataType, Error, Group, Kind, Op, RawCall, Result};

use super::{List, SHORT, all_reduce, assert_works, scenarios};
use crate::arena::Arena;
use crate::case::Case;
use crate::harness::Layout::{Hosts, Processes, Threads};
use crate::harness::Rank;

pub fn add_to(list: &mut List) {
    let everywhere = scenarios![
        bad_arguments_are_refused_with_their_cause,
        a_group_with_a_refused_call_runs_none,
        a_send_to_oneself_needs_a_matching_receive,
        a_refused_collective_takes_its_number,
        a_refused_send_takes_no_number,
        a_stream_needs_a_communicator_with_a_gpu,
    ];
    let on_gpu = list.if_gpu(scenarios![memory_that_the_gpu_cannot_use_is_refused]);
    list.add("bad_input_is_refused_harmlessly", &[Threads(2)], &[everywhere, on_gpu].concat());
    list.add_for_host(&[Processes(2)], everywhere);
    list.add(
        "refusals_count_alike_on_all_hosts",
        &[Hosts("ab")],
        scenarios![a_refused_collective_takes_its_number, a_refused_send_takes_no_number],
    );
}

#[track_caller]
fn assert_refused(result: Result<()>, words: &str) {
    let names_cause = matches!(&result, Err(error @ Error::Refused { .. }) if error.to_string().contains(words));
    assert!(names_cause, "expected a refusal with `{words}`, and got {result:?}");
}

/// A call, what spoils it, and what the error must say.
type Spoiler = (Kind, fn(&mut RawCall), &'static str);

const SPOILERS: &[Spoiler] = &[
    (Kind::Broadcast, |call| call.root = 2, "broadcast: root 2 is out of range"),
    (Kind::Reduce, |call| call.root = usize::MAX, "reduce: root 18446744073709551615 is out of range"),
    (Kind::Gather, |call| call.root = 1 << 32, "gather: root 4294967296 is out of range"),
    (Kind::Scatter, |call| call.root = 256, "scatter: root 256 is out of range"),
    (Kind::AllReduce, |call| (call.kind, call.peer) = (Kind::Send, 2), "send: peer 2 is out of range"),
    (Kind::AllReduce, |call| (call.kind, call.peer) = (Kind::Recv, 9), "recv: peer 9 is out of range"),
    (Kind::AllReduce, |call| call.op = Op::Xor, "f32 has no operator `xor`"),
    (Kind::ReduceScatter, |call| call.op = Op::And, "f32 has no operator `and`"),
    (Kind::Reduce, |call| (call.data_type, call.op) = (DataType::F8E4M3, Op::Or), "f8e4m3 has no operator `or`"),
    (Kind::AllReduce, |call| call.op = Op::pre_mul_sum(2.0f64), "the scalar is f64 but the elements are f32"),
    (Kind::AllReduce, |call| call.count = usize::MAX, "overflows"),
    // The bytes of these two wrap round to a length that fits the buffers.
    (Kind::AllReduce, |call| call.count = (1 << 62) + 1, "overflows"),
    (Kind::AllGather, |call| call.count = (1 << 61) + 1, "overflows"),
    (Kind::AllGatherV, |call| call.output_counts = &[usize::MAX / 4, 2], "overflow"),
    (Kind::AllReduce, |call| call.input = std::ptr::without_provenance(usize::MAX - 3), "overflows"),
    (Kind::AllReduce, |call| call.input = std::ptr::null(), "the input is a null pointer"),
    (Kind::AllToAll, |call| call.output = std::ptr::null_mut(), "the output is a null pointer"),
    (Kind::AllReduce, |call| call.output = call.output.wrapping_add(2), "not aligned for f32"),
    (Kind::AllReduce, |call| call.input = call.output.wrapping_add(4), "overlap partly"),
    (Kind::AllReduce, |call| call.input = call.output.wrapping_sub(4 * (SHORT - 1)), "overlap partly"),
    (Kind::AllGather, |call| call.input = call.output.wrapping_add(4), "overlap partly"),
    (Kind::ReduceScatter, |call| call.output = call.input.cast_mut().wrapping_add(4), "overlap partly"),
    (Kind::AllToAll, |call| call.input = call.output.wrapping_add(4 * SHORT), "overlap partly"),
    (Kind::AllToAllV, |call| call.input = call.output, "no form in place"),
    (Kind::ReduceScatterV, |call| call.input_counts = &[1, 1, 1], "3 counts for 2 ranks"),
    (Kind::AllToAllV, |call| call.output_counts = &[1, 1], "sends itself 25 elements but expects 1"),
];

fn bad_arguments_are_refused_with_their_cause(rank: &Rank) {
    let comm = rank.join();
    for &(kind, spoil, words) in SPOILERS {
        let staged = rank.stage(Case::collective(kind, DataType::F32, 2, SHORT));
        let mut call = staged.raw();
        spoil(&mut call);
        // SAFETY: the call is refused.
        assert_refused(unsafe { rank.queue.issue(&comm, &call) }, words);
        staged.assert_untouched();
        staged.assert_runs(&comm);
    }
}

fn a_group_with_a_refused_call_runs_none(rank: &Rank) {
    let comm = rank.join();
    let staged = rank.stage(all_reduce(2, SHORT));
    let mut bad = staged.raw();
    bad.op = Op::Xor;
    let mut group = Group::new();
    staged.add_to(&mut group, &comm).unwrap();
    // SAFETY: the call is refused.
    assert_refused(unsafe { rank.queue.add(&mut group, &comm, &bad) }, "xor");
    assert_refused(group.run(), "xor");
    staged.assert_untouched();
    staged.assert_runs(&comm);
}

fn a_send_to_oneself_needs_a_matching_receive(rank: &Rank) {
    let comm = rank.join();
    let staged = rank.stage(Case::sends(DataType::F32, 2, SHORT, &[(0, 0), (1, 1)]));
    let [send, receive] = staged.calls()[..] else { panic!("a send and a receive") };
    let mut shorter = receive;
    shorter.count -= 1;
    for (calls, words) in [(&[send][..], "one group"), (&[receive], "one group"), (&[send, shorter], "expects 24")] {
        let mut group = Group::new();
        // SAFETY: the buffers fit the calls, and outlive the group.
        calls.iter().for_each(|call| unsafe { rank.queue.add(&mut group, &comm, call) }.unwrap());
        assert_refused(group.run(), words);
    }
    // SAFETY: the call is refused.
    assert_refused(unsafe { rank.queue.issue(&comm, &send) }, "one group");
    staged.assert_untouched();
    staged.assert_runs(&comm);
}

/// Otherwise rank 0's second call would be folded with rank 1's first.
fn a_refused_collective_takes_its_number(rank: &Rank) {
    let comm = rank.join();
    let staged = rank.stage(all_reduce(2, SHORT));
    if rank.rank == 0 {
        let mut bad = staged.raw();
        bad.op = Op::Xor;
        // SAFETY: the call is refused.
        assert_refused(unsafe { rank.queue.issue(&comm, &bad) }, "xor");
    }
    let result = staged.run(&comm);
    let Err(Error::Mismatch { call, field, ranks, values, .. }) = result else { panic!("{result:?}") };
    assert_eq!(
        (call, field, ranks, *values),
        (Some(1), "call", [vec![0], vec![1]], ["refused", "all_reduce"].map(String::from))
    );
    rank.meet();
}

fn a_refused_send_takes_no_number(rank: &Rank) {
    let comm = rank.join();
    if rank.rank == 0 {
        let mut bad = RawCall::new(Kind::Send, DataType::U8);
        bad.peer = 2;
        // SAFETY: the call is refused.
        assert_refused(unsafe { rank.queue.issue(&comm, &bad) }, "peer 2");
    }
    assert_works(rank, &comm);
}

fn a_stream_needs_a_communicator_with_a_gpu(rank: &Rank) {
    let comm = rank.try_join(&Config::default()).unwrap();
    // SAFETY: the default stream always exists.
    let stream = unsafe { RawStream::new(std::ptr::null_mut()) };
    assert_refused(comm.on(&stream).barrier(), "has no GPU");
    comm.barrier().unwrap();
}

fn memory_that_the_gpu_cannot_use_is_refused(rank: &Rank) {
    let comm = rank.join();
    let staged = rank.stage(all_reduce(2, SHORT));
    let (pageable, plain) = ([0f32; SHORT], Arena::shareable(&rank.queue, 1));
    for (input, words) in [
        (pageable.as_ptr().cast::<u8>(), "not in memory that the GPU can address"),
        (plain.pointer(plain.len - 4).cast_const(), "input is too short"),
    ] {
        let mut call = staged.raw();
        call.input = input;
        // SAFETY: the call is refused.
        assert_refused(unsafe { rank.queue.issue(&comm, &call) }, words);
    }
    staged.assert_untouched();
    staged.assert_runs(&comm);
    // Freeing plain memory waits for all kernels.
    rank.meet();
}
