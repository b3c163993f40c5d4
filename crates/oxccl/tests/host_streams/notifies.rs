use std::time::Duration;

use oxccl::{Calls, DataType, Error, Op};

use crate::{FOR_EVER, assert_says, buffer, on_each_rank, streams, with_ranks};

const BRIEFLY: Duration = Duration::from_millis(20);

#[test]
fn notifies_hand_a_buffer_back_and_forth() {
    on_each_rank(1, |comm| {
        let [adds, multiplies] = comm.add_host_streams(&[1, u16::MAX])?[..] else { unreachable!() };
        let (three, mut value, mut expected) = (3u64, 0u64, 0u64);
        let buffers = ((&raw const three).cast(), (&raw mut value).cast());
        // SAFETY: the notifies let one stream at a time have `value`, and the last one is waited for.
        let apply = |stream: oxccl::HostStream, op| unsafe { stream.raw_local(buffers, 1, DataType::U64, Some(op)) };
        for round in 0..500 {
            multiplies.wait(u16::MAX - 1 - round, FOR_EVER)?;
            apply(multiplies, Op::Prod)?;
            multiplies.record(adds, 0)?;
            apply(adds, Op::Sum)?;
            adds.record(multiplies, u16::MAX - 1 - round)?;
            adds.wait(0, FOR_EVER)?;
            expected = expected.wrapping_add(3).wrapping_mul(3);
        }
        adds.synchronize()?;
        assert_eq!(value, expected);
        Ok(())
    });
}

#[test]
fn each_record_lets_one_wait_pass_and_a_timeout_is_reported_once() {
    with_ranks(1, |ranks, warnings| {
        let [recorder, waiter] = ranks[0].add_host_streams(&[0, 2])?[..] else { unreachable!() };
        [0, 1, 1].into_iter().try_for_each(|notify| recorder.record(waiter, notify))?;
        recorder.synchronize()?;
        waiter.wait(1, Duration::ZERO)?;
        waiter.wait(1, Duration::ZERO)?;
        waiter.synchronize()?;

        waiter.wait(1, BRIEFLY)?;
        ranks[0].flush()?;
        let outcome = waiter.synchronize();
        assert!(matches!(
            outcome,
            Err(Error::NotifyTimeout { stream: 1, notify: 1, after: BRIEFLY, aborted: false, .. })
        ));
        assert!(warnings.mention("host stream 1 waited 20ms for its notify 1"));

        waiter.wait(1, FOR_EVER)?;
        waiter.barrier()?;
        assert!(!waiter.is_done()?);
        recorder.record(waiter, 1)?;
        waiter.synchronize()?;
        assert!(waiter.is_done()?);
        Ok(())
    });
}

#[test]
fn work_behind_a_wait_that_times_out_aborts_the_communicator() {
    with_ranks(2, |ranks, _| {
        let ([stream], mut sum) = (streams(&ranks[0]), buffer(&[1u8]));
        stream.wait(0, BRIEFLY)?;
        stream.all_reduce(&mut sum, Op::Sum)?;
        assert!(matches!(ranks[1].all_reduce(&mut [1u8], Op::Sum), Err(Error::Gone { rank: 0, aborted: true, .. })));
        assert_says(sum.wait(), "for its notify 0");
        assert_eq!(sum.wait()?, [0xFF]);
        assert!(matches!(stream.synchronize(), Err(Error::NotifyTimeout { aborted: true, .. })));
        assert_says(ranks[0].check(), "for its notify 0");
        Ok(())
    });
}

#[test]
fn only_notifies_that_exist_in_the_same_communicator_can_be_used() {
    with_ranks(2, |ranks, _| {
        let ([own, other], [foreign]) = (streams(&ranks[0]), streams(&ranks[1]));
        assert_says(own.wait(1, FOR_EVER), "host stream 0 has no notify 1");
        assert_says(own.record(other, 1), "host stream 1 has no notify 1");
        assert_says(own.record(foreign, 0), "another communicator");
        own.synchronize()
    });
}

#[test]
fn a_timeout_gives_way_to_a_later_failure() {
    on_each_rank(1, |comm| {
        let [stream] = streams(comm);
        stream.wait(0, Duration::ZERO)?;
        comm.flush()?;
        comm.abort();
        assert_eq!((stream.is_done(), stream.synchronize()), (Err(Error::Aborted), Err(Error::Aborted)));
        Ok(())
    });
}
