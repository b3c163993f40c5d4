use oxccl::{Calls, DataType, Op, Scalar, SharedBuffer, StreamBuffer};
use oxccl_reference::{Flavour, Inputs, Operator, fold, scale};

use crate::{FOR_EVER, LONG, assert_says, buffer, on_each_rank, streams, with_ranks};

#[test]
fn each_piece_of_work_reads_what_the_last_has_written() {
    on_each_rank(3, |comm| {
        let [stream] = streams(comm);
        let own = buffer(&vec![comm.rank() as i32 + 1; 3 * LONG]);
        let mut whole = StreamBuffer::from(SharedBuffer::zeroed(3 * LONG)?);
        let mut share = buffer(&vec![0; LONG]);
        stream.copy(&own, &mut whole)?;
        stream.all_reduce(&mut whole, Op::Sum)?;
        stream.reduce_local(&own, &mut whole, Op::Prod)?;
        stream.reduce_scatter((&whole, &mut share), Op::Max)?;
        // The work keeps what it needs.
        drop((own, whole));
        assert!(share.wait()?.iter().all(|&element| element == 6 * 3));
        Ok(())
    });
}

#[test]
fn a_scope_waits_for_the_work_that_borrows_its_buffers() {
    on_each_rank(2, |comm| {
        let [stream, other] = streams(comm);
        let (own, mut all, mut copy, mut sum) = ([comm.rank() as u32 + 1], [0; 2], [0], [10]);
        oxccl::scope(|scope| {
            stream.wait(0, FOR_EVER)?;
            let gathered = scope.on_host_stream(stream).all_gather((&own, &mut all))?;
            scope.on_host_stream(stream).reduce_local(&own, &mut sum, Op::Sum)?;
            scope.on_host_stream(other).copy(&own, &mut copy)?.wait()?;
            assert!(!gathered.is_done()?);
            other.record(stream, 0)
        })?;
        assert_eq!((all, copy, sum), ([1, 2], own, [10 + own[0]]));
        Ok(())
    });
}

#[test]
fn long_sends_and_receives_pass_each_other_on_two_streams() {
    on_each_rank(2, |comm| {
        let ([sends, receives], peer) = (streams(comm), 1 - comm.rank());
        let (sent, mut received) = (buffer(&vec![comm.rank() as u32; LONG]), buffer(&vec![9; LONG]));
        sends.send(&sent, peer)?;
        receives.recv(&mut received, peer)?;
        assert!(received.wait()?.iter().all(|&element| element == peer as u32));
        sends.synchronize()
    });
}

#[test]
fn local_reductions_have_the_bits_of_the_reference() {
    // Several pieces and a rest, for the widest types.
    const COUNT: usize = 17_001;
    with_ranks(1, |ranks, _| {
        let [stream] = streams(&ranks[0]);
        let inputs = Inputs { seed: 5, flavour: Flavour::Wild };
        for &data_type in DataType::ALL {
            let (size, scalar) = (data_type.size(), Inputs::default().element(data_type, 2, 0));
            let element = |rank, index| inputs.element(data_type, rank, index);
            let pack = |element: &dyn Fn(usize) -> u64| {
                let mut words = vec![0u64; (COUNT * size).div_ceil(8)];
                (0..COUNT).for_each(|index| words[index * size / 8] |= element(index) << (index * size % 8 * 8));
                words
            };
            let input = pack(&|index| element(1, index));
            let ops = [
                (Op::Sum, Operator::Sum),
                (Op::Prod, Operator::Prod),
                (Op::Min, Operator::Min),
                (Op::Max, Operator::Max),
                (Op::Avg, Operator::Avg),
                (Op::Xor, Operator::Xor),
                (Op::PreMulSum(Scalar::from_bits(data_type, scalar)), Operator::PreMulSum),
            ];
            for (op, operator) in ops.into_iter().filter(|(_, operator)| operator.applies_to(data_type)) {
                let mut output = pack(&|index| element(0, index));
                let buffers = (input.as_ptr().cast(), output.as_mut_ptr().cast());
                // SAFETY: both hold `COUNT` elements, and are left alone until the stream is done.
                unsafe { stream.raw_local(buffers, COUNT, data_type, Some(op)) }?;
                stream.synchronize()?;
                let scaled = |bits| if operator == Operator::PreMulSum { scale(data_type, bits, scalar) } else { bits };
                let expected = pack(&|at| fold(data_type, operator, &[element(0, at), scaled(element(1, at))]));
                assert!(output == expected, "{operator} of {data_type}");
            }
        }
        Ok(())
    });
}

#[test]
fn bad_arguments_are_refused_at_once_and_harm_nothing() {
    on_each_rank(1, |comm| {
        let [stream] = streams(comm);
        let (one, mut two) = (buffer(&[1f32]), buffer(&[2.0, 3.0]));
        assert_says(stream.copy(&one, &mut two), "copy: the input has 1 elements, and the output 2");
        assert_says(stream.reduce_local(&buffer(&[0.0; 2]), &mut two, Op::Xor), "is for integers");
        assert_says(stream.send(&one, 1), "peer 1 is out of range");
        assert_says(stream.send(&one, 0), "must be in one group");
        stream.all_reduce(&mut two, Op::Sum)?;
        assert_eq!(two.wait()?, [2.0, 3.0]);
        Ok(())
    });
}

#[test]
fn dropping_a_communicator_waits_for_its_streams() {
    with_ranks(2, |ranks, _| {
        let mut sums = [buffer(&vec![1; LONG]), buffer(&vec![2; LONG])];
        for (comm, sum) in ranks.iter().zip(&mut sums) {
            let [stream] = streams(comm);
            (0..4).try_for_each(|_| stream.all_reduce(&mut *sum, Op::Sum))?;
        }
        drop(ranks);
        assert!(sums[0].wait()?.iter().all(|&element| element == 24));
        Ok(())
    });
}
