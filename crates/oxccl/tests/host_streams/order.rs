//! In each test the first stream is held up, so work that ignored the order of issue would overtake it.

use std::thread;

use oxccl::{Calls, Error, Group, HostStream, Op, Result};

use crate::{FOR_EVER, LONG, assert_says, buffer, on_each_rank, streams, with_ranks};

/// Lets `held` go on, after a busy while.
fn release(held: HostStream, by: HostStream) -> Result<()> {
    let (input, mut output) = (buffer(&vec![1u64; 1 << 20]), buffer(&vec![0; 1 << 20]));
    (0..8).try_for_each(|_| by.copy(&input, &mut output))?;
    by.record(held, 0)
}

#[test]
fn collectives_keep_the_order_of_issue_across_streams_and_other_forms() {
    on_each_rank(2, |comm| {
        let [held, free, opener] = streams(comm);
        // Each call has another length, so any that change places do not match.
        let (mut first, mut second, mut last) = (buffer(&[1]), buffer(&[2; 2]), [3; 3]);
        for form in 0..3 {
            if comm.rank() == 0 {
                held.wait(0, FOR_EVER)?;
                held.all_reduce(&mut first, Op::Sum)?;
                free.all_reduce(&mut second, Op::Sum)?;
                release(held, opener)?;
            } else {
                comm.all_reduce(first.wait()?, Op::Sum)?;
                comm.all_reduce(second.wait()?, Op::Sum)?;
            }
            match form {
                0 => comm.all_reduce(&mut last, Op::Sum)?,
                1 => oxccl::scope(|scope| scope.on(comm).all_reduce(&mut last, Op::Sum).map(drop))?,
                _ => {
                    let mut group = Group::new();
                    group.on(comm).all_reduce(&mut last, Op::Sum)?;
                    group.run()?;
                }
            }
        }
        assert_eq!((first.wait()?[0], second.wait()?[0], last[0]), (8, 16, 24));
        Ok(())
    });
}

#[test]
fn ranks_may_spread_their_collectives_over_streams_differently() {
    on_each_rank(3, |comm| {
        let streams = streams::<5>(comm);
        let mut sums = Vec::from_iter((0..300).map(|call| buffer(&vec![call; call as usize])));
        for (call, sum) in sums.iter_mut().enumerate() {
            streams[call * (comm.rank() + 1) % 5].all_reduce(sum, Op::Sum)?;
        }
        for (call, sum) in (0..).zip(&mut sums) {
            assert_eq!(sum.wait()?, vec![3 * call; call as usize]);
        }
        Ok(())
    });
}

#[test]
fn a_refused_collective_takes_its_number_after_those_that_are_queued() {
    with_ranks(2, |ranks, _| {
        let ([held, opener], [peer]) = (streams(&ranks[0]), streams(&ranks[1]));
        held.wait(0, FOR_EVER)?;
        held.barrier()?;
        assert_says(held.broadcast(&mut buffer(&[0]), 7), "root 7");
        held.barrier()?;
        peer.barrier()?;
        opener.record(held, 0)?;
        peer.synchronize()?;
        // Had the refusal taken no number, this would meet the second barrier.
        assert!(matches!(ranks[1].barrier(), Err(Error::Mismatch { call: Some(2), .. })));
        Ok(())
    });
}

#[test]
fn sends_keep_their_order_for_one_peer_and_hold_up_nothing_else() {
    on_each_rank(3, |comm| {
        let mut received = [0];
        if comm.rank() == 0 {
            let [held, free, opener] = streams(comm);
            held.wait(0, FOR_EVER)?;
            held.send(&buffer(&[1]), 1)?;
            free.send(&buffer(&[2]), 1)?;
            opener.send(&buffer(&[1]), 2)?;
            comm.recv(&mut received, 2)?;
            comm.barrier()?;
            release(held, opener)?;
            return comm.send(&[3], 1);
        }
        if comm.rank() == 2 {
            comm.recv(&mut received, 0)?;
            comm.send(&received, 0)?;
            return comm.barrier();
        }
        comm.barrier()?;
        for expected in 1..=3 {
            comm.recv(&mut received, 0)?;
            assert_eq!(received, [expected]);
        }
        Ok(())
    });
}

#[test]
fn a_buffer_orders_its_work_across_streams_and_communicators() {
    with_ranks(2, |ranks, _| {
        let ([held, reader, writer, opener], [foreign]) = (streams(&ranks[0]), streams(&ranks[1]));
        let (mut value, mut seen) = (buffer(&[0]), buffer(&[0]));
        held.wait(0, FOR_EVER)?;
        held.copy(&buffer(&[5]), &mut value)?;
        // Reads do not wait for each other.
        let constant = buffer(&[7]);
        held.copy(&constant, &mut buffer(&[0]))?;
        opener.copy(&constant, &mut buffer(&[0]))?;
        opener.synchronize()?;

        reader.copy(&value, &mut seen)?;
        writer.reduce_local(&constant, &mut value, Op::Prod)?;
        thread::scope(|threads| {
            threads.spawn(|| release(held, opener).unwrap());
            foreign.reduce_local(&constant, &mut value, Op::Sum)
        })?;
        assert_eq!((seen.wait()?[0], value.wait()?[0]), (5, 42));
        Ok(())
    });
}

#[test]
fn a_group_runs_its_free_calls_while_others_wait_for_a_stream() {
    on_each_rank(2, |comm| {
        let mut long = vec![0u8; LONG];
        if comm.rank() == 1 {
            comm.recv(&mut long, 0)?;
            return (1..=4).try_for_each(|value| comm.send(&[value], 0));
        }
        let ([stream], mut first, mut second) = (streams(comm), buffer(&[0]), buffer(&[0]));
        let (mut third, mut fourth, mut group) = ([0], [0], Group::new());
        stream.recv(&mut first, 1)?;
        stream.recv(&mut second, 1)?;
        group.on(comm).recv(&mut third, 1)?;
        group.on(comm).send(&long, 1)?;
        group.on(comm).recv(&mut fourth, 1)?;
        group.run()?;
        assert_eq!([first.wait()?[0], second.wait()?[0], third[0], fourth[0]], [1, 2, 3, 4]);
        Ok(())
    });
}

#[test]
fn an_abort_frees_a_group_that_waits_for_a_stream() {
    with_ranks(2, |ranks, _| {
        let ([held], mut group) = (streams(&ranks[0]), Group::new());
        held.wait(0, FOR_EVER)?;
        held.barrier()?;
        group.on(&ranks[0]).barrier()?;
        group.on(&ranks[0]).send(&[1u8], 1)?;
        thread::scope(|threads| {
            threads.spawn(|| {
                ranks[1].recv(&mut [0u8], 0).unwrap();
                ranks[0].abort();
            });
            assert_eq!(group.run(), Err(Error::Aborted));
        });
        Ok(())
    });
}
