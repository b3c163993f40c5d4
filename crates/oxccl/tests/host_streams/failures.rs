use std::panic::{self, AssertUnwindSafe};
use std::thread;

use oxccl::{Calls, Error, Op};

use crate::{FOR_EVER, LONG, assert_says, buffer, on_each_rank, streams, with_ranks};

#[test]
fn an_abort_frees_every_kind_of_wait_and_spoils_the_outputs() {
    with_ranks(2, |ranks, warnings| {
        let comm = &ranks[0];
        let streams @ [on_notify, on_turn, on_buffer, on_peer] = streams(comm);
        let mut outputs = [(); 4].map(|()| buffer(&vec![1u8; LONG]));
        let [first, second, third, fourth] = &mut outputs;
        on_notify.wait(0, FOR_EVER)?;
        on_notify.all_reduce(&mut *first, Op::Sum)?;
        on_turn.all_reduce(second, Op::Sum)?;
        on_buffer.copy(first, third)?;
        on_peer.recv(fourth, 1)?;
        thread::scope(|threads| {
            threads.spawn(|| assert_eq!(comm.barrier(), Err(Error::Aborted)));
            for stream in streams {
                threads.spawn(move || assert_eq!(stream.synchronize(), Err(Error::Aborted)));
            }
            comm.abort();
        });
        for output in &mut outputs {
            assert_eq!(output.wait().err(), Some(Error::Aborted));
            assert!(output.wait()?.iter().all(|&byte| byte == 0xFF));
        }
        assert!(warnings.mention("the communicator was aborted"));
        assert_eq!(on_peer.barrier(), Err(Error::Aborted));
        assert_eq!(comm.add_host_streams(&[0]).err(), Some(Error::Aborted));
        Ok(())
    });
}

#[test]
fn a_mismatch_is_logged_and_fails_only_the_work_that_had_not_ended() {
    with_ranks(2, |ranks, warnings| {
        let ([stream, bystander], [peer]) = (streams(&ranks[0]), streams(&ranks[1]));
        let (mut before, mut sum) = (buffer(&[0f32]), buffer(&[1f32; 2]));
        bystander.wait(0, FOR_EVER)?;
        stream.copy(&buffer(&[4.0]), &mut before)?;
        stream.all_reduce(&mut sum, Op::Sum)?;
        peer.all_reduce(&mut buffer(&[1f32; 3]), Op::Sum)?;
        assert!(matches!(sum.wait(), Err(Error::Mismatch { field: "count", .. })));
        assert!(warnings.mention("passed 2 elements to all_reduce") || warnings.mention("passed 3 elements"));
        assert!(sum.wait()?.iter().all(|element| element.is_nan()));
        assert_eq!(before.wait()?, [4.0]);
        assert!(matches!(stream.is_done(), Err(Error::Mismatch { .. })));
        assert!(matches!(bystander.synchronize(), Err(Error::Mismatch { .. })));
        Ok(())
    });
}

#[test]
fn a_panic_in_a_scope_aborts_the_work_that_borrows_its_buffers() {
    with_ranks(2, |ranks, _| {
        let ([stream], mut received) = (streams(&ranks[0]), [0u8; 2]);
        let unwound = panic::catch_unwind(AssertUnwindSafe(|| {
            oxccl::scope::<()>(|scope| {
                scope.on_host_stream(stream).recv(&mut received, 1)?;
                panic::resume_unwind(Box::new(()))
            })
        }));
        assert!(unwound.is_err());
        assert_eq!((received, ranks[0].check()), ([0xFF; 2], Err(Error::Aborted)));
        Ok(())
    });
}

#[test]
fn a_forked_child_gets_errors_and_its_parent_goes_on() {
    on_each_rank(1, |comm| {
        let ([held, opener], mut value) = (streams(comm), buffer(&[0]));
        held.wait(0, FOR_EVER)?;
        held.copy(&buffer(&[8]), &mut value)?;
        // SAFETY: the child only makes calls that are meant for it to be refused, and leaves by `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let refused = panic::catch_unwind(AssertUnwindSafe(|| {
                assert_says(opener.record(held, 0), "forked child");
                assert_says(opener.barrier(), "forked child");
                assert_says(held.synchronize(), "forked child");
                assert_says(held.is_done(), "forked child");
                assert_says(value.wait(), "forked child");
                assert_says(comm.add_host_streams(&[0]), "forked child");
            }));
            // SAFETY: it ends the process.
            unsafe { libc::_exit(refused.is_err().into()) };
        }
        let mut status = -1;
        // SAFETY: `status` can be written.
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
        opener.record(held, 0)?;
        assert_eq!(value.wait()?, [8]);
        Ok(())
    });
}

#[test]
fn an_abort_fills_an_output_once_however_much_work_names_it() {
    on_each_rank(1, |comm| {
        let ([stream], mut sum) = (streams(comm), buffer(&vec![0u8; 64 << 20]));
        stream.wait(0, FOR_EVER)?;
        // Filling each of them would write 6 TiB, and miss the deadline.
        (0..100_000).try_for_each(|_| stream.all_reduce(&mut sum, Op::Sum))?;
        comm.abort();
        assert_eq!(sum.wait().err(), Some(Error::Aborted));
        assert_eq!(sum.wait()?.last(), Some(&0xFF));
        Ok(())
    });
}

#[test]
fn after_a_shrink_only_work_that_reads_a_spoilt_output_is_refused() {
    on_each_rank(1, |comm| {
        let ([old], mut read) = (streams(comm), buffer(&[1u8]));
        let [mut overwritten, mut spoilt] = [(); 2].map(|()| buffer(&[0u8]));
        old.wait(0, FOR_EVER)?;
        old.copy(&read, &mut overwritten)?;
        old.copy(&read, &mut spoilt)?;
        comm.abort();
        let shrunk = comm.shrink(Some(&[]))?;
        let [new] = streams(&shrunk);

        new.all_reduce(&mut read, Op::Sum)?;
        new.copy(&read, &mut overwritten)?;
        new.all_reduce(&mut overwritten, Op::Sum)?;
        assert_eq!(overwritten.wait()?, [1]);

        let refused = new.all_reduce(&mut spoilt, Op::Sum);
        assert!(matches!(refused, Err(Error::Refused { .. })));
        assert_says(refused, "was aborted");
        assert_says(new.copy(&spoilt, &mut overwritten), "StreamBuffer::wait");
        assert_says(new.reduce_local(&read, &mut spoilt, Op::Sum), "StreamBuffer::wait");
        assert_eq!(spoilt.wait().err(), Some(Error::Aborted));
        spoilt.wait()?.fill(2);
        new.reduce_local(&read, &mut spoilt, Op::Sum)?;
        assert_eq!(spoilt.wait()?, [3]);
        Ok(())
    });
}
