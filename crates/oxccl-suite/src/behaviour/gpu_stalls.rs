//! A stream that waits for a peer is seen to, and nothing that befalls the peer holds it for ever.

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use oxccl::{Calls, Communicator, Config, Error, GpuWait};
use oxccl_cuda::{HostRegistration, Module};
use oxccl_reference::Order;

use super::cold_starts::KERNEL;
use super::{LONG, List, SHORT, all_reduce, assert_works, assert_works_on, scenarios, send};
use crate::arena::Arena;
use crate::harness::Layout::{Hosts, Processes, Threads};
use crate::harness::{Fault, Rank, Test, Transcript};

const WAITS: [GpuWait; 2] = [GpuWait::Poll, GpuWait::Stream];
/// Each step of start-up must fit in it too.
const TIMEOUT: Duration = Duration::from_secs(1);
const PEER_TIMEOUT: Duration = Duration::from_millis(500);

pub fn add_to(list: &mut List) {
    let everywhere = scenarios![
        abort_frees_a_replay_that_waits,
        a_replay_times_out_and_an_earlier_stall_is_forgotten,
        communicators_entered_in_opposite_orders_are_a_cycle,
    ];
    let processes = scenarios![
        abort_frees_a_host_call_behind_a_held_stream,
        a_first_launch_and_an_allocation_end_once_a_late_peer_arrives,
    ];
    list.add("no_stream_waits_unseen", &[Threads(2)], everywhere);
    list.add("no_stream_waits_unseen", &[Processes(2), Hosts("a b")], &[everywhere, processes].concat());
    list.add(
        "a_stream_that_is_behind_is_told_of",
        &[Processes(2)],
        scenarios![a_held_stream_is_blamed_and_the_stuck_call_is_logged],
    );
    for (layout, wait) in [Processes(3), Hosts("a a b")].into_iter().flat_map(|layout| WAITS.map(|wait| (layout, wait)))
    {
        let name = format!("a_stopped_or_killed_rank_frees_the_streams::{wait:?}").to_lowercase();
        list.tests.push(Test::new(&name, layout, move |rank| {
            a_stopped_rank_frees_the_streams(rank, wait);
            a_killed_rank_frees_the_streams(rank, wait);
        }));
    }
}

/// A communicator that warns of a stall at once, and its log.
pub fn join(rank: &Rank, wait: Option<GpuWait>, adjust: impl FnOnce(&mut Config)) -> (Communicator, Transcript) {
    let mut config = rank.config();
    (config.gpu_wait, config.warn_after) = (wait, Duration::from_millis(1));
    adjust(&mut config);
    let log = Transcript::of(&mut config);
    rank.meet();
    let comm = rank.try_join(&config).unwrap();
    // Start-up's own calls can stall for that long too.
    log.clear();
    (comm, log)
}

/// Returns the warning, once there is one, that this rank waits.
pub fn await_stall(log: &Transcript) -> String {
    log.wait_for("no progress")
}

/// Threads whose streams wait could share a hardware queue, so they never run a call together that way.
fn waits_for_meeting(rank: &Rank) -> &'static [GpuWait] {
    if matches!(rank.layout, Threads(_)) { &WAITS[..1] } else { &WAITS }
}

fn abort_frees_a_replay_that_waits(rank: &Rank) {
    // The first takes the shortcut, and the second many stripes.
    for (wait, count) in WAITS.into_iter().flat_map(|wait| [(wait, 256), (wait, 10 * LONG)]) {
        let ((comm, log), staged) = (join(rank, Some(wait), |_| {}), rank.stage(all_reduce(2, count)));
        let graph = rank.queue.capture(|| staged.issue(&comm));
        rank.meet();
        if rank.rank == 0 {
            rank.queue.replay(&graph);
            let warning = await_stall(&log);
            assert!(["rank 1", "all_reduce", &count.to_string()].iter().all(|words| warning.contains(words)));
            comm.abort();
            staged.assert_failed_safely();
            assert_eq!(comm.check(), Err(Error::Aborted));
        }
        rank.meet();
    }
    assert_works(rank, &rank.join());
}

/// If rank 0 still seemed to wait for the call that rank 1 was late for, there would be a cycle.
fn a_replay_times_out_and_an_earlier_stall_is_forgotten(rank: &Rank) {
    for &wait in waits_for_meeting(rank) {
        let (comm, log) = join(rank, Some(wait), |config| config.timeout = (rank.rank == 1).then_some(TIMEOUT));
        let (late, never) = (rank.stage(all_reduce(2, 10 * LONG)), rank.stage(send(0, SHORT)));
        let graphs = [&late, &never].map(|staged| rank.queue.capture(|| staged.issue(&comm)));
        rank.meet();
        if rank.rank == 0 {
            rank.queue.replay(&graphs[0]);
            await_stall(&log);
        }
        rank.meet();
        if rank.rank == 1 {
            rank.queue.replay(&graphs[0]);
        }
        late.assert_right();
        if rank.rank == 1 {
            rank.queue.replay(&graphs[1]);
            never.assert_failed_safely();
        }
        rank.meet();
        let result = rank.hear_of_failure(&comm);
        let is_named = matches!(&result, Err(Error::Timeout { rank: 0, waiter: 1, cycle, .. }) if cycle.is_empty());
        assert!(is_named, "{result:?}");
        rank.meet();
    }
    assert_works(rank, &rank.join());
}

/// Only one wait times out, which breaks the cycle. Threads that launch plainly wait on the host.
fn communicators_entered_in_opposite_orders_are_a_cycle(rank: &Rank) {
    for replays in [false, true] {
        let (timed, _) = join(rank, None, |config| config.timeout = (rank.rank == 0).then_some(TIMEOUT));
        let comms = [timed, rank.join()];
        let calls = [(); 2].map(|()| rank.stage(all_reduce(2, LONG)));
        let graphs = [0, 1].map(|at| replays.then(|| rank.queue.capture(|| calls[at].issue(&comms[at]))));
        rank.meet();
        let mut issued = [Ok(()), Ok(())];
        for at in [rank.rank, 1 - rank.rank] {
            match &graphs[at] {
                Some(graph) => rank.queue.replay(graph),
                None => issued[at] = calls[at].issue(&comms[at]),
            }
            if replays && matches!(rank.layout, Threads(_)) {
                // A graph behind one that polls could hold up the other thread's in a shared hardware queue.
                rank.queue.drain();
            }
        }
        calls[1].assert_right();
        // Rank 1 may find all that it needs in what rank 0 sent before it gave up.
        if issued[0].is_ok() && (rank.rank == 0 || calls[0].judge(Order::Pairwise).is_err()) {
            calls[0].assert_failed_safely();
        }
        let result = rank.hear_of_failure(&comms[0]);
        assert!(matches!(&result, Err(Error::Timeout { waiter: 0, cycle, .. }) if !cycle.is_empty()), "{result:?}");
        rank.meet();
    }
}

fn abort_frees_a_host_call_behind_a_held_stream(rank: &Rank) {
    let (holding, behind) = (rank.join(), rank.join());
    let calls = [(); 2].map(|()| rank.stage(all_reduce(2, SHORT)));
    // The proxy takes a lane's memory with its first call.
    calls[1].assert_runs(&behind);
    if rank.rank == 0 {
        calls[0].issue(&holding).and(calls[1].issue(&behind)).unwrap();
        thread::scope(|threads| {
            let barrier = threads.spawn(|| behind.barrier());
            // No event says that the barrier waits. Too short a pause only tests less.
            thread::sleep(Duration::from_millis(20));
            behind.abort();
            assert_eq!(barrier.join().unwrap(), Err(Error::Aborted));
        });
    }
    rank.meet();
    if rank.rank == 1 {
        calls[0].issue(&holding).unwrap();
    }
    calls[0].assert_right();
    rank.meet();
}

/// Both hosts are far ahead of their streams. Rank 1's is held up first, so it would be the first to time out.
fn a_held_stream_is_blamed_and_the_stuck_call_is_logged(rank: &Rank) {
    #[repr(align(65536))]
    struct Gate(AtomicU32);

    let (stream, gate) = (rank.queue.stream(), Box::new(Gate(AtomicU32::new(0))));
    // SAFETY: the gate outlives its registration.
    let pinned = unsafe { HostRegistration::new(stream.device(), gate.0.as_ptr().cast(), size_of::<Gate>()) }.unwrap();
    let (comm, log) = join(rank, None, |config| config.timeout = Some(TIMEOUT));
    let staged = rank.stage(all_reduce(2, SHORT));
    staged.assert_runs(&comm);
    let launch = || (0..40).for_each(|_| staged.issue(&comm).unwrap());
    if rank.rank == 1 {
        let _context = stream.device().enter().unwrap();
        // SAFETY: the word is registered until the stream has drained.
        unsafe { stream.raw().wait_and_clear(pinned.address()) }.unwrap();
        launch();
    }
    rank.meet();
    if rank.rank == 0 {
        launch();
        rank.queue.drain();
    }
    rank.meet();
    gate.0.store(1, Ordering::Relaxed);
    rank.queue.drain();

    let error = comm.check().unwrap_err();
    assert!(matches!(error, Error::Timeout { rank: 1, waiter: 0, .. }), "{error:?}");
    let words = ["rank 1 has made call 2 (", "for earlier work on its GPU"];
    assert!(words.iter().all(|words| error.to_string().contains(words)), "{error}");
    assert_eq!(log.with("for its own GPU"), [""; 0]);
    if rank.rank == 0 {
        let recent = log.wait_for("recent calls");
        assert!(recent.contains("call 2 (") && recent.contains("call 41 ("), "{recent}");
    }
}

fn a_first_launch_and_an_allocation_end_once_a_late_peer_arrives(rank: &Rank) {
    for wait in WAITS {
        let ((comm, log), staged) = (join(rank, Some(wait), |_| {}), rank.stage(all_reduce(2, LONG)));
        if rank.rank == 1 {
            rank.meet();
            // No event says that the driver holds rank 0 up. Too short a pause only tests less.
            thread::sleep(Duration::from_millis(50));
            staged.assert_runs(&comm);
            continue;
        }
        staged.issue(&comm).unwrap();
        await_stall(&log);
        let (stream, copy) = (rank.queue.stream(), Arena::shareable(&rank.queue, 4));
        rank.meet();
        let kernel = Module::load(stream.device(), KERNEL.as_bytes()).unwrap().function("copy_word").unwrap();
        let (source, destination) = (staged.raw().output.addr() as u64, copy.address as u64);
        // SAFETY: the kernel takes two addresses, and both words outlive it.
        unsafe { kernel.launch(1, 1, stream.raw(), &[(&raw const source).cast(), (&raw const destination).cast()]) }
            .unwrap();
        staged.assert_right();
        assert_eq!(copy.read(0, 4), staged.output().unwrap()[..4]);
    }
}

fn a_stopped_rank_frees_the_streams(rank: &Rank, wait: GpuWait) {
    let (comm, _) = join(rank, Some(wait), |config| config.peer_timeout = PEER_TIMEOUT);
    let mut staged = rank.stage(all_reduce(3, LONG));
    staged.assert_runs(&comm);
    staged.refill(rank.seed);
    rank.meet();
    if rank.rank == 2 {
        rank.inflict(Fault::Stop, &[2]);
    } else {
        let result = staged.run(&comm);
        assert!(matches!(result, Err(Error::Unresponsive { rank: 2, .. })), "{result:?}");
        staged.assert_failed_safely();
        rank.meet_without(&[2]);
    }
    if rank.rank == 0 {
        rank.inflict(Fault::Continue, &[2]);
    }
    rank.meet();
}

/// Rank 0 is in a replay when rank 2 is killed, and rank 1 in a plain launch.
fn a_killed_rank_frees_the_streams(rank: &Rank, wait: GpuWait) {
    let ((comm, log), mut staged) = (join(rank, Some(wait), |_| {}), rank.stage(all_reduce(3, LONG)));
    let graph = rank.queue.capture(|| staged.issue(&comm));
    match rank.rank {
        0 => rank.queue.replay(&graph),
        1 => staged.issue(&comm).unwrap(),
        _ => {
            rank.meet();
            rank.die();
        }
    }
    await_stall(&log);
    rank.meet();
    staged.assert_failed_safely();
    let result = comm.check();
    assert!(matches!(result, Err(Error::Gone { rank: 2, aborted: false, .. })), "{result:?}");
    staged.refill(rank.seed);
    rank.queue.replay(&graph);
    staged.assert_failed_safely();

    let mut config = rank.config();
    config.gpu_wait = Some(wait);
    let survivors = Communicator::join(&rank.next_id(&config), rank.rank, 2, &config).unwrap();
    assert_works_on(rank, &survivors, rank.hosts[..2].to_vec());
}
