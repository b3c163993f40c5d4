//! Puts a call or a group on its streams: on each GPU, as one kernel that runs all its lanes.
//!
//! Where streams wait, the kernel is queued several times with a wait between. Each run goes as far
//! as it can without polling, and a peer that unblocks it rings the bell that the stream waits on.
//! The last run polls, so too few waits cost time but never correctness.
//!
//! Calls that go through the host have a kernel of their own, the ferry. If a group needs both kernels, the
//! ferry runs on a side stream, since either may have to end before the other can.

use std::cell::Cell;
use std::ptr;

use oxccl_cuda::RawStream;

use super::abi::{LARGE_WORDS, Launch, RESUMED, THREADS, Words};
use super::order::Destination;
use super::parameters::{Selection, same_lane, words_for};
use super::siblings::{self, Stage};
use super::{Executor, Work, proxy};
use crate::call::Call;
use crate::job::Lane;
use crate::{Error, GpuWait, Result};

/// The driver's queue holds about a thousand launches, and blocks the caller when it is full.
const MOST_WAITS: usize = 256;

thread_local! {
    /// The storage of this thread's last parameters.
    static WORDS: Cell<Vec<u64>> = const { Cell::new(Vec::new()) };
}

/// Refuses a group that cannot be launched.
pub(crate) fn check_group(works: &[Work]) -> Result<()> {
    let refuse = |work: &Work, reason: &str| Err(Error::Refused { kind: work.job.call.kind, reason: reason.into() });
    // For each lane, its largest work: one from every lane of a batch must fit in a launch.
    let mut largest: Vec<&Work> = Vec::new();
    for work in works {
        if largest.iter().any(|other| ptr::eq(work.executor, other.executor) && work.capture != other.capture) {
            return refuse(work, "a group's streams for one communicator must all be in one capture, or all in none");
        }
        match largest.iter_mut().find(|other| same_lane(work, other)) {
            Some(other) if words_for(work) > words_for(other) => *other = work,
            Some(_) => continue,
            None => largest.push(work),
        }
        let together = largest.iter().filter(|other| batch(other) == batch(work));
        if Launch::WORDS + together.map(|other| words_for(other)).sum::<usize>() > LARGE_WORDS {
            return refuse(work, "the group has too many ranks and peers on one GPU: drive them from several threads");
        }
    }
    Ok(())
}

/// Launches `works`, a single one or a [checked](check_group) group. An error fails their
/// communicators, as peers may be running their parts.
///
/// # Safety
///
/// The buffers are valid, and the calls' alone, while the streams get to them and run them.
pub(crate) unsafe fn launch(works: &mut [Work]) -> Result<()> {
    works.iter_mut().enumerate().for_each(|(position, work)| work.position = position);
    // This is also the order in which all threads take the lanes' locks.
    works.sort_unstable_by_key(|work| {
        (batch(work), work.executor.is_proxied(), ptr::from_ref(work.executor), work.job.lane().index(), work.position)
    });
    works.chunk_by_mut(same_lane).for_each(take_turns);
    let same_batch = |a: &Work, b: &Work| batch(a) == batch(b);
    // Creating a stream can block, which must not happen between the meetings. A failure comes up again below.
    works.chunk_by(same_batch).for_each(|works| drop(side_stream(works)));
    // A meeting fails only with a communicator. The kernel is then launched all the same, to fill the output.
    let arrived = siblings::meet(works, Stage::Arrived);
    siblings::stagger(works);
    // SAFETY: the caller's promise.
    let begun = works.chunk_by_mut(same_batch).try_for_each(|works| unsafe { begin_batch(works) });
    let met = if begun.is_ok() { siblings::meet(works, Stage::Launched) } else { Ok(()) };
    // Whatever did get onto a stream must be waited for, by later work and before its scratch is freed.
    let launched = works.chunk_by_mut(same_batch).map(end_batch).fold(begun, Result::and);
    works.iter_mut().for_each(|work| work.order = None);
    if let Err(error) = &launched {
        works.iter().for_each(|work| work.executor.give_up(error));
    }
    launched.and(arrived).and(met)
}

/// What works have in common if they go into one kernel.
fn batch(work: &Work) -> (usize, Option<u64>) {
    (work.executor.ordinal(), work.capture)
}

/// Locks a lane, and numbers its works.
fn take_turns(works: &mut [Work]) {
    let (executor, lane) = (works[0].executor, works[0].job.lane());
    let mut order = executor.order(lane.index());
    for work in works.iter_mut() {
        order.launched = order.launched.wrapping_add(1);
        work.turn = order.launched;
        work.redivides = order.redivides(work);
        if executor.is_proxied() {
            // The host executor numbers it when it runs.
            continue;
        }
        // Replays are calls too, which only the GPU can count. It adds those that it has run.
        let number = if lane == Lane::Collectives { executor.health.next_call() } else { 0 };
        work.other_calls = (number as u32).wrapping_sub(work.turn).wrapping_sub(order.skipped);
        executor.health.log.trace(format_args!("call {number} on the GPU: {}", work.job));
        if work.capture.is_some() {
            if lane == Lane::Collectives {
                executor.lookout.note_capture(number);
            }
        } else if lane != Lane::Collectives || !executor.lookout.has_graphs() {
            work.number = number;
            let record = work.record();
            executor.health.record(record);
            if lane == Lane::Collectives {
                executor.lookout.launches.add(work.turn, record);
            }
        }
    }
    works[0].order = Some(order);
}

/// Launches a batch on the stream of its first work, once its other streams and its lanes are ready.
unsafe fn begin_batch(works: &mut [Work]) -> Result<()> {
    let (executor, lane, stream) = (works[0].executor, works[0].job.lane(), works[0].stream);
    let _context = executor.gpu.device.enter()?;
    let destination = Destination::of(&works[0])?;
    for work in works.iter_mut() {
        executor.tie(lane, work.stream, stream)?;
        if let Some(order) = &mut work.order {
            order.before(work.executor, work.job.lane().index(), &destination)?;
        }
    }
    let side_stream = side_stream(works)?;
    executor.tie(lane, stream, side_stream.unwrap_or(stream))?;
    let (direct, proxied) = works.split_at(works.partition_point(|work| !work.executor.is_proxied()));
    // A stream wait could hold up the other kernel in a shared hardware queue. So the ferry goes first, and polls.
    let parts = [(proxied, side_stream.unwrap_or(stream), side_stream.is_none()), (direct, stream, true)];
    for (works, stream, may_wait) in parts {
        let mut selection = Selection { works, levels: 0..0 };
        while next_selection(&mut selection) {
            // SAFETY: the caller's promise.
            unsafe { launch_selection(&selection, if may_wait { waits(&selection) } else { 0 }, stream)? };
        }
    }
    Ok(())
}

/// The ferry's stream, if a batch needs both kernels.
fn side_stream(works: &[Work]) -> Result<Option<RawStream>> {
    match works {
        [first, .., last] if last.executor.is_proxied() && !first.executor.is_proxied() => {
            last.executor.side_stream(last.job.lane(), last.capture.is_some()).map(Some)
        }
        _ => Ok(None),
    }
}

/// Makes a batch's other streams and its lanes wait for it.
fn end_batch(works: &mut [Work]) -> Result<()> {
    let (executor, lane, stream) = (works[0].executor, works[0].job.lane(), works[0].stream);
    let _context = executor.gpu.device.enter()?;
    executor.tie(lane, side_stream(works)?.unwrap_or(stream), stream)?;
    let destination = Destination::of(&works[0])?;
    for work in works.iter_mut() {
        if let Some(order) = &mut work.order {
            order.after(work.executor, work.job.lane().index(), &destination)?;
        }
        executor.tie(lane, stream, work.stream)?;
    }
    Ok(())
}

/// Moves on to as many further levels as one kernel can run, and says whether there were any.
fn next_selection(selection: &mut Selection) -> bool {
    let (works, start) = (selection.works, selection.levels.end);
    let mut words = Launch::WORDS;
    selection.levels = start..start;
    loop {
        let level = selection.levels.end;
        let mut lanes = works.chunk_by(same_lane).filter(|lane| lane.len() > level).peekable();
        if lanes.peek().is_none() {
            return level > start;
        }
        // A stripe does not wait for the others between tasks, so it could overtake their work on a buffer.
        let mut entangled = false;
        for lane in lanes {
            words += words_for(&lane[level]);
            entangled |= lane[start..level].iter().any(|earlier| shares_a_buffer(earlier, &lane[level]));
        }
        if level > start && (words > LARGE_WORDS || entangled) {
            return true;
        }
        selection.levels.end += 1;
    }
}

fn shares_a_buffer(a: &Work, b: &Work) -> bool {
    let (a, b) = (&a.job.call, &b.job.call);
    let writes_scalar = |a: &Call, b: &Call| b.op.scalar_on_gpu().is_some_and(|scalar| a.output.overlaps(scalar));
    writes_scalar(a, b)
        || writes_scalar(b, a)
        || a.output.overlaps(b.input)
        || a.output.overlaps(b.output)
        || a.input.overlaps(b.output)
}

/// How often the stream should wait, so that the kernel need not poll.
fn waits(selection: &Selection) -> usize {
    let executor = selection.works[0].executor;
    // Peers can ring only the bells of their own communicator.
    if executor.layout.wait == GpuWait::Poll || selection.works.iter().any(|work| !ptr::eq(work.executor, executor)) {
        return 0;
    }
    let waits = |work: &Work| {
        if executor.is_proxied() {
            return work.cut.rounds;
        }
        let plan = &work.job.plan;
        let receiving =
            plan.phases.iter().filter(|phase| phase.iter().any(|step| step.senders().next().is_some())).count();
        // A rank that only sends waits for room instead.
        let sending = usize::from(plan.steps().any(|step| !step.receivers.is_empty()));
        work.cut.rounds * receiving.max(sending) + usize::from(work.lends()) + usize::from(work.redivides)
    };
    selection.lanes().flatten().map(waits).sum::<usize>().min(MOST_WAITS)
}

unsafe fn launch_selection(selection: &Selection, waits: usize, stream: RawStream) -> Result<()> {
    let mut words = WORDS.try_with(Cell::take).unwrap_or_default();
    words.clear();
    // SAFETY: the caller's promise.
    unsafe {
        match selection.works[0].executor.is_proxied() {
            true => proxy::launch_ferry(selection, waits, stream, &mut words)?,
            false => launch_executor(selection, waits, stream, &mut words)?,
        }
    }
    // Fails only while the thread ends, when there is no next launch.
    let _ = WORDS.try_with(|spare| spare.set(words));
    Ok(())
}

unsafe fn launch_executor(selection: &Selection, waits: usize, stream: RawStream, words: &mut Vec<u64>) -> Result<()> {
    let Some([first, ..]) = selection.lanes().next() else { return Ok(()) };
    let gpu = &first.executor.gpu;
    words.resize(Launch::WORDS, 0);
    let launch = selection.write(words);
    words[..Launch::WORDS].copy_from_slice(launch.words());
    let kernel = gpu.executor.sized_for(words);
    // In a graph, that hides part of the time between two kernels. A plain launch takes the host longer than that.
    let starts_early = gpu.can_start_early && first.capture.is_some() && waits == 0;

    // However many communicators there are, a rank takes one share of the GPU. With fewer blocks than
    // stripes, each block takes several in turn.
    let ranks = || selection.works.chunk_by(|a, b| ptr::eq(a.executor, b.executor)).map(|works| works[0].executor);
    let share =
        |of: &Executor| of.layout.stripes() * ranks().filter(|rank| rank.communicator == of.communicator).count();
    let blocks = ranks().map(share).max().unwrap_or(1).min(launch.stripes.into()).min(gpu.blocks.div_ceil(2));
    for run in 0..=waits {
        words[0] =
            Launch { start: if run == 0 { launch.start } else { RESUMED }, last: (run == waits).into(), ..launch }
                .words()[0];
        // SAFETY: the bell is in the registered roster, and the parameters are what the kernel takes.
        // The caller vouches for the buffers that they name.
        unsafe {
            if run > 0 {
                stream.wait_and_clear(first.executor.bell(first.job.lane()))?;
            }
            kernel.launch_early_if(starts_early, (blocks as u32, THREADS), stream, &[words.as_ptr().cast()])?;
        }
    }
    Ok(())
}
