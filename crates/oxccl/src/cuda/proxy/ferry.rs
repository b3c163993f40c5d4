//! Launches the ferry, with the calls' buffers in its parameters.

use oxccl_cuda::RawStream;
use oxccl_plan::Kind;

use super::Proxy;
use super::abi::{Lane, Launch, Side, Task, UNEVEN};
use super::dock::StreamBell;
use super::waybills::{Lease, NEXT_PLAIN, Waybill};
use crate::Result;
use crate::call::Span;
use crate::cuda::Work;
use crate::cuda::abi::{THREADS, Words};
use crate::cuda::parameters::Selection;
use crate::job::Job;

/// A few blocks fill a PCIe link. With more slots than this, each block takes several in turn.
const MOST_BLOCKS: u16 = 16;

/// The most words that `job` adds to a launch.
pub(in crate::cuda) fn words_for(job: &Job) -> usize {
    let offsets = if job.call.kind.is_uneven() { 2 * (job.plan.slices + 1) } else { 0 };
    Launch::WORDS + Lane::WORDS + Task::WORDS + offsets
}

pub(super) fn chunks(job: &Job, piece: usize) -> usize {
    job.longest_slice().div_ceil(piece).max(1)
}

/// Files the selected jobs, which all have a proxy, and queues their ferry with so many `waits` between its runs.
///
/// # Safety
///
/// The buffers are valid, and the calls' alone, while the stream gets to them and runs them.
pub(in crate::cuda) unsafe fn launch_ferry(
    selection: &Selection,
    waits: usize,
    stream: RawStream,
    words: &mut Vec<u64>,
) -> Result<()> {
    let Some((proxy, [first, ..])) = lanes(selection).next() else { return Ok(()) };
    let first_dock = proxy.dock(first.executor, first.job.lane(), first.cut.chunk_bytes)?;
    let bell = (waits > 0).then(|| first_dock.bell());
    let launch = Launch { bell: first_dock.address + StreamBell::OFFSET as u64, ..write(selection, bell, words)? };
    let kernel = first.executor.gpu.ferry.sized_for(words);
    // A single block knows by itself when all slots are done.
    let blocks = if waits > 0 { 1 } else { launch.slots.min(MOST_BLOCKS) };
    for run in 0..=waits {
        let launch = Launch { first: (run == 0).into(), last: (run == waits).into(), ..launch };
        words[..Launch::WORDS].copy_from_slice(launch.words());
        // SAFETY: the bell is in pinned memory, and the parameters are what the kernel takes. The caller vouches
        // for the buffers that they name.
        unsafe {
            if run > 0 {
                stream.wait_and_clear(launch.bell)?;
            }
            kernel.launch(blocks.into(), THREADS, stream, &[words.as_ptr().cast()])?;
        }
    }
    Ok(())
}

fn lanes<'w, 'a>(selection: &Selection<'w, 'a>) -> impl Iterator<Item = (&'a Proxy, &'w [Work<'a>])> {
    selection.lanes().filter_map(|works| Some((works[0].executor.proxy.as_ref()?, works)))
}

impl Proxy {
    /// Tells the thread to expect `work`, and returns what its ferry announces.
    fn file(&self, work: &Work, chunks: usize, bell: Option<StreamBell>) -> Result<u32> {
        let dock = self.dock(work.executor, work.job.lane(), work.cut.chunk_bytes)?;
        let waybill = Waybill { job: work.job.clone(), chunks, bell, refused: 0 };
        let job = if work.capture.is_some() {
            let lease = Box::new(Lease::new(dock, waybill));
            let job = lease.job;
            work.stream.capture()?.ok_or(oxccl_cuda::Error::CaptureInvalidated)?.keep_alive(lease)?;
            job
        } else {
            dock.waybills().plain.push_back(waybill);
            NEXT_PLAIN
        };
        self.service.alarm.raise();
        Ok(job)
    }
}

/// Files the jobs, writes the parameters into the empty `words`, and returns what goes at their start.
fn write(selection: &Selection, bell: Option<StreamBell>, words: &mut Vec<u64>) -> Result<Launch> {
    let mut launch = Launch { bell: 0, lanes: 0, tasks: 0, slots: 0, first: 0, last: 0 };
    words.extend(launch.words());
    for (proxy, works) in lanes(selection) {
        let dock = proxy.dock(works[0].executor, works[0].job.lane(), works[0].cut.chunk_bytes)?;
        let lane = Lane {
            dock: dock.address,
            input_bytes: dock.shape.input_bytes as u32,
            output_bytes: dock.shape.output_bytes as u32,
            depth: dock.shape.depth as u16,
            slots: works.iter().map(|work| work.cut.stripes).max().unwrap_or(1) as u16,
            first_task: launch.tasks,
            tasks: works.len() as u16,
        };
        launch.lanes += 1;
        launch.tasks += lane.tasks;
        launch.slots += lane.slots;
        words.extend(lane.words());
    }
    let mut offsets = Vec::new();
    for (proxy, works) in lanes(selection) {
        for work in works {
            let (input, output) = sides(&work.job, work.executor.health.rank, &mut offsets);
            let (piece, chunks) = (work.cut.chunk_bytes, chunks(&work.job, work.cut.chunk_bytes));
            let job = proxy.file(work, chunks, bell.clone())?;
            let scalar = work.job.call.op.scalar_on_gpu().map_or(0, |it| (it.bytes << 56 | it.address) as u64);
            words.extend(Task { input, output, chunks: chunks as u64, scalar, piece: piece as u32, job }.words());
        }
    }
    words.extend(offsets);
    Ok(launch)
}

/// Where the slices of the input and of the output lie on `rank`. Uneven shares are listed in `offsets`.
fn sides(job: &Job, rank: usize, offsets: &mut Vec<u64>) -> (Side, Side) {
    let (call, slices) = (&job.call, job.plan.slices);
    let mut side = |buffer: Span, is_own_share: bool, share: &dyn Fn(usize) -> Span| {
        let (address, bytes) = (buffer.address as u64, buffer.bytes as u64);
        let (first_slice, slices, stride) = if bytes == 0 {
            (0, 0, 0)
        } else if is_own_share {
            (rank, 1, bytes)
        } else if call.kind.is_uneven() {
            let listed_at = offsets.len() as u64;
            offsets.extend((0..slices).map(|slice| share(slice).address as u64 - address).chain([bytes]));
            (0, slices, UNEVEN + listed_at)
        } else {
            (0, slices, job.longest_slice() as u64)
        };
        Side { address, bytes, stride, first_slice: first_slice as u32, slices: slices as u32 }
    };
    let gathers = matches!(call.kind, Kind::AllGather | Kind::AllGatherV | Kind::Gather);
    let scatters = matches!(call.kind, Kind::ReduceScatter | Kind::ReduceScatterV | Kind::Scatter);
    (side(call.input, gathers, &|slice| call.share(slice).0), side(call.output, scatters, &|slice| call.share(slice).1))
}
