//! A communicator's collectives run one at a time, in the order in which they were made.

use std::thread;
use std::time::Duration;

use oxccl::{Algorithm, Calls, DataType, Kind, Op};

use super::{LONG, List, SHORT, all_reduce, scenarios};
use crate::Memory;
use crate::case::Case;
use crate::harness::Layout::{Hosts, Processes, Threads};
use crate::harness::Rank;
use crate::queue::Queue;
use crate::staged::Staged;

pub fn add_to(list: &mut List) {
    let everywhere = scenarios![collectives_from_several_threads_and_streams_keep_their_order];
    let on_gpu = list.if_gpu(scenarios![host_and_gpu_collectives_share_a_communicator]);
    list.add("collectives_keep_their_order", &[Threads(3), Processes(3), Hosts("aab")], &[everywhere, on_gpu].concat());
    list.add_for_host(&[Hosts("a b c")], everywhere);
    list.add_for_host(&[Hosts("a b c d")], scenarios![a_waiter_takes_over_from_the_progress_thread_at_any_moment]);
    list.add_for_host(
        &[Threads(2), Processes(2), Hosts("a b")],
        scenarios![a_blocking_call_finishes_the_started_ones_before_it, started_calls_progress_while_nobody_waits],
    );
}

/// Each call sums the outputs of the one before. It is made by a new thread, in a scope or on the other stream.
fn collectives_from_several_threads_and_streams_keep_their_order(rank: &Rank) {
    let queues = [&rank.queue, rank.second_queue()];
    let comm = &rank.join();
    let case = Case::collective(Kind::AllReduce, DataType::U32, rank.ranks, 5 * LONG);
    let chain: &Vec<Staged> = &(0..8).map(|link| rank.stage_on(queues[link % 2], case.clone())).collect();
    rank.meet();
    let started = oxccl::scope(|scope| {
        let start = |link: usize| {
            let mut call = chain[link].raw();
            call.input = link.checked_sub(1).map_or(call.input, |before| chain[before].raw().output);
            // SAFETY: the buffers outlive the calls, and a call starts only once the one that writes its input is done.
            unsafe {
                match rank.memory {
                    Memory::Host => scope.on(comm).raw(&call).map(drop),
                    Memory::Gpu => chain[link].queue.issue(comm, &call),
                }
            }
        };
        (0..chain.len()).try_for_each(|link| thread::scope(|threads| threads.spawn(|| start(link)).join().unwrap()))
    });
    started.unwrap();
    queues.into_iter().for_each(Queue::drain);

    let mut expected = chain[0].case.call.expected(rank.rank);
    for (link, staged) in chain.iter().enumerate() {
        assert!(staged.output().unwrap() == expected, "call {link} did not sum the results of the one before");
        for word in expected.as_chunks_mut().0 {
            *word = u32::from_le_bytes(*word).wrapping_mul(rank.ranks as u32).to_le_bytes();
        }
    }
}

fn host_and_gpu_collectives_share_a_communicator(rank: &Rank) {
    let comm = rank.join();
    let on_gpu = [1, 2, 3].map(|seed| rank.stage(all_reduce(rank.ranks, LONG).seeded(seed)));
    let (mut blocking, mut started) = ([rank.rank as u32; SHORT], vec![1u32; LONG]);
    rank.meet();
    on_gpu[0].issue(&comm).unwrap();
    comm.all_reduce(&mut blocking, Op::Max).unwrap();
    on_gpu[1].issue(&comm).unwrap();
    let ended = oxccl::scope(|scope| {
        let request = scope.on(&comm).all_reduce(&mut started, Op::Sum)?;
        on_gpu[2].issue(&comm)?;
        request.is_done()
    });
    assert_eq!(ended, Ok(true), "a collective went on its stream before the host's had ended");
    on_gpu.iter().for_each(Staged::assert_right);
    assert_eq!(blocking, [rank.ranks as u32 - 1; SHORT]);
    assert!(started.iter().all(|&sum| sum == rank.ranks as u32));
}

fn a_blocking_call_finishes_the_started_ones_before_it(rank: &Rank) {
    let comm = rank.join();
    let (mut first, mut second, mut third) = (vec![1; LONG], vec![10; LONG], [100]);
    let ended = oxccl::scope(|outer| {
        let first = outer.on(&comm).all_reduce(&mut first, Op::Sum)?;
        oxccl::scope(|inner| {
            let second = inner.on(&comm).all_reduce(&mut second, Op::Sum)?;
            comm.all_reduce(&mut third, Op::Sum)?;
            Ok(first.is_done()? && second.is_done()?)
        })
    });
    assert_eq!(ended, Ok(true));
    assert!(first == vec![2; LONG] && second == vec![20; LONG] && third == [200]);
}

/// Rank 1 can end only if rank 0's call moves while rank 0 is outside the library.
fn started_calls_progress_while_nobody_waits(rank: &Rank) {
    let comm = rank.join();
    let mut buffer = vec![1; 10 * LONG];
    let ended = oxccl::scope(|scope| {
        let request = scope.on(&comm).all_reduce(&mut buffer, Op::Sum)?;
        if rank.rank == 1 {
            request.wait()?;
        }
        rank.meet();
        Ok(())
    });
    ended.unwrap();
    assert!(buffer == vec![2; 10 * LONG]);
}

/// A ring has many steps, in any of which the progress thread may make its last pass while the waiter sleeps.
fn a_waiter_takes_over_from_the_progress_thread_at_any_moment(rank: &Rank) {
    let mut config = rank.config();
    config.algorithms = Algorithm::Ring.into();
    let comm = rank.try_join(&config).unwrap();
    for round in 0..1000 {
        let mut sums = [round; 64];
        let ended = oxccl::scope(|scope| {
            let request = scope.on(&comm).all_reduce(&mut sums, Op::Sum)?;
            // A late rank sends the others to sleep, and each round it is late at another moment.
            if rank.rank == round as usize % rank.ranks {
                thread::sleep(Duration::from_micros(round));
            }
            request.wait()
        });
        ended.unwrap();
        assert_eq!(sums, [round * rank.ranks as u64; 64]);
    }
}
