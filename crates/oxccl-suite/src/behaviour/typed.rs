//! The calls on slices, with results that can be worked out by eye.

use oxccl::{Calls, Config, DataType, Error, Kind, Op, RawCall, SharedBuffer, bf16};

use super::{List, scenarios};
use crate::arena::Arena;
use crate::harness::Layout::{Processes, Threads};
use crate::harness::Rank;

pub fn add_to(list: &mut List) {
    list.add_for_host(
        &[Processes(3)],
        scenarios![
            every_call_takes_slices,
            every_collective_takes_one_slice_in_place,
            slices_of_the_wrong_length_are_refused,
        ],
    );
    list.add_for_host(&[Threads(1)], scenarios![a_rank_alone_gets_its_own_input]);
    list.add("narrow_floats_are_summed_wide", &[Threads(8)], scenarios![bf16_256_and_seven_ones_sum_to_264]);
}

fn every_call_takes_slices(rank: &Rank) {
    let (comm, me) = (&rank.join(), rank.rank);
    assert_eq!((comm.rank(), comm.local_rank(), comm.size(), comm.cuda_device()), (me, me, 3, None));
    let own = [[1, 2, 3], [10, 20, 30], [100, 200, 300]][me];
    let (mut one, mut three, mut nine) = ([0], [0; 3], vec![0; 9]);

    comm.all_reduce((&own, &mut three), Op::Sum).unwrap();
    assert_eq!(three, [111, 222, 333]);
    comm.all_reduce((&own, &mut three), Op::pre_mul_sum(me as i32 - 1)).unwrap();
    assert_eq!(three, [99, 198, 297]);
    comm.broadcast((if me == 1 { &own[..] } else { &[] }, &mut three), 1).unwrap();
    assert_eq!(three, [10, 20, 30]);
    comm.reduce((&own, &mut three), Op::Avg, 2).unwrap();
    assert_eq!(three, if me == 2 { [37, 74, 111] } else { [10, 20, 30] });
    comm.all_gather((&own, &mut nine)).unwrap();
    assert_eq!(nine, [1, 2, 3, 10, 20, 30, 100, 200, 300]);
    comm.reduce_scatter((&own, &mut one), Op::Max).unwrap();
    assert_eq!(one[0], [100, 200, 300][me]);
    comm.all_to_all((&own, &mut three)).unwrap();
    assert_eq!(three, [[1, 10, 100], [2, 20, 200], [3, 30, 300]][me]);
    let mut gathered = vec![0; if me == 0 { 3 } else { 0 }].into_boxed_slice();
    comm.gather((&own[2..], &mut gathered), 0).unwrap();
    assert_eq!(*gathered, *if me == 0 { &[3, 30, 300][..] } else { &[] });
    comm.scatter((&SharedBuffer::from_slice(&own).unwrap(), &mut one), 1).unwrap();
    assert_eq!(one[0], [10, 20, 30][me]);
    comm.barrier().unwrap();

    let counts = [2, 0, 1];
    comm.all_gather_v((&own[..counts[me]], &mut three), &counts).unwrap();
    assert_eq!(three, [1, 2, 100]);
    let mut share = vec![0; counts[me]];
    comm.reduce_scatter_v((&own, &mut share), &counts, Op::Sum).unwrap();
    assert_eq!(share, [&[111, 222][..], &[], &[333]][me]);
    let mut shares = vec![0; 3 * counts[me]];
    comm.all_to_all_v((&own, &mut shares), &counts, &[counts[me]; 3]).unwrap();
    assert_eq!(shares, [&[1, 2, 10, 20, 100, 200][..], &[], &[3, 30, 300]][me]);

    comm.send(&own, (me + 1) % 3).unwrap();
    comm.recv(&mut three, (me + 2) % 3).unwrap();
    assert_eq!(three, [[100, 200, 300], [1, 2, 3], [10, 20, 30]][me]);
}

fn every_collective_takes_one_slice_in_place(rank: &Rank) {
    let (comm, me) = (&rank.join(), rank.rank);
    let own = [[1, 2, 3], [10, 20, 30], [100, 200, 300]][me];
    let after = |call: &dyn Fn(&mut [i64; 3]) -> oxccl::Result<()>| {
        let mut buffer = own;
        call(&mut buffer).unwrap();
        buffer
    };
    assert_eq!(after(&|b| comm.all_reduce(b, Op::Sum)), [111, 222, 333]);
    assert_eq!(after(&|b| comm.broadcast(b, 2)), [100, 200, 300]);
    assert_eq!(after(&|b| comm.reduce(b, Op::Min, 1)), if me == 1 { [1, 2, 3] } else { own });
    assert_eq!(after(&|b| comm.all_gather(b)), [1, 20, 300]);
    assert_eq!(after(&|b| comm.reduce_scatter(b, Op::Sum)), [[111, 2, 3], [10, 222, 30], [100, 200, 333]][me]);
    assert_eq!(after(&|b| comm.all_to_all(b)), [[1, 10, 100], [2, 20, 200], [3, 30, 300]][me]);
    assert_eq!(after(&|b| comm.gather(b, 2)), if me == 2 { [1, 20, 300] } else { own });
    assert_eq!(after(&|b| comm.scatter(b, 0)), [[1, 2, 3], [10, 2, 30], [100, 200, 3]][me]);
    assert_eq!(after(&|b| comm.all_gather_v(b, &[0, 2, 1])), [10, 20, 300]);
    let shares = after(&|b| comm.reduce_scatter_v(b, &[0, 2, 1], Op::Sum));
    assert_eq!(shares, [[1, 2, 3], [111, 222, 30], [100, 200, 333]][me]);
}

fn slices_of_the_wrong_length_are_refused(rank: &Rank) {
    let comm = &rank.join();
    let (input, mut output) = ([1.0f32; 6], [7.0f32; 7]);
    for (result, words) in [
        (comm.all_reduce((&input, &mut output[..5]), Op::Sum), "output is too short: it has 5 elements"),
        (comm.all_reduce((&input, &mut output), Op::Sum), "output is too long: it has 7 elements"),
        (comm.all_gather((&input, &mut output)), "the call needs 18"),
        (comm.reduce_scatter((&input, &mut output[..3]), Op::Sum), "input is too short"),
        (comm.all_to_all(&mut output), "7 elements does not divide into 3"),
        (comm.all_gather_v(&mut output, &[1, 2, 3]), "buffer is too long"),
        (comm.all_to_all_v((&input, &mut output), &[2; 3], &[2; 3]), "output is too long"),
    ] {
        assert!(matches!(&result, Err(Error::Refused { reason, .. }) if reason.contains(words)), "{words}: {result:?}");
    }
    assert_eq!(output, [7.0; 7]);
    comm.all_reduce(&mut output, Op::Sum).unwrap();
    assert_eq!(output, [21.0; 7]);
}

fn a_rank_alone_gets_its_own_input(_: &Rank) {
    let comm = oxccl::Communicator::threads(1, &Config::default()).unwrap().remove(0);
    let mut output = [0.0; 2];
    comm.all_reduce((&[1.5, -2.0], &mut output), Op::Avg).unwrap();
    assert_eq!(output, [1.5, -2.0]);
    comm.all_reduce(&mut output, Op::pre_mul_sum(2.0f64)).unwrap();
    assert_eq!(output, [3.0, -4.0]);
}

/// Rounding after each addition would lose every 1.
fn bf16_256_and_seven_ones_sum_to_264(rank: &Rank) {
    let comm = rank.join();
    let arena = Arena::private(&rank.queue, 2 << 20);
    let filled = |value: f32, count| bf16::from_f32(value).to_le_bytes().repeat(count);
    for (count, large) in [(1, 0), (1000, 7), (1 << 20, 3)] {
        arena.write(0, &filled(if rank.rank == large { 256.0 } else { 1.0 }, count));
        let mut call = RawCall::new(Kind::AllReduce, DataType::Bf16);
        (call.input, call.output, call.count) = (arena.pointer(0), arena.pointer(0), count);
        rank.meet_threads();
        // SAFETY: the arena holds `count` elements, and is read only once the call has ended.
        unsafe { rank.queue.issue(&comm, &call) }.unwrap();
        assert!(arena.read(0, 2 * count) == filled(264.0, count), "{count} elements, 256 on rank {large}");
    }
}
