//! Binds plans to addresses, as the kernel's parameters. Nothing is uploaded, so a launch can be
//! captured and needs nothing kept for it.

use std::ops::Range;

use super::abi::{self, Words};
use super::{Work, proxy, steps};
use crate::GpuWait;
use crate::call::Signature;
use crate::job::Lane;

/// Whether two works are in one lane of one rank.
pub(super) fn same_lane(a: &Work, b: &Work) -> bool {
    std::ptr::eq(a.executor, b.executor) && a.job.lane() == b.job.lane()
}

/// The most words that `work` adds to a launch.
pub(super) fn words_for(work: &Work) -> usize {
    if work.executor.is_proxied() {
        return proxy::words_for(&work.job);
    }
    abi::Lane::WORDS + abi::Task::WORDS + steps::count(work) * abi::Step::WORDS
}

/// Part of a group's works, which are sorted by lane. A work's *level* is its place in its lane.
pub(super) struct Selection<'w, 'a> {
    pub works: &'w [Work<'a>],
    pub levels: Range<usize>,
}

impl<'w, 'a> Selection<'w, 'a> {
    /// The selected works of each lane that has any.
    pub(super) fn lanes(&self) -> impl Iterator<Item = &'w [Work<'a>]> {
        let Range { start, end } = self.levels;
        self.works
            .chunk_by(same_lane)
            .filter(move |lane| lane.len() > start)
            .map(move |lane| &lane[start..end.min(lane.len())])
    }

    /// Appends the lanes, the tasks and the steps, and returns what goes before them.
    pub(super) fn write(&self, words: &mut Vec<u64>) -> abi::Launch {
        let (start, hop) = match self.works {
            works if works.iter().any(Work::is_brief) => (abi::BY_TRANSFERS, abi::Hop::default()),
            [only] => only.start(),
            _ => (abi::AFRESH, abi::Hop::default()),
        };
        let mut launch = abi::Launch { lanes: 0, tasks: 0, stripes: 0, start, last: 0, hop };
        for works in self.lanes() {
            let lane = lane(works, launch.tasks);
            launch.lanes += 1;
            launch.tasks += lane.tasks;
            launch.stripes += lane.stripes;
            words.extend(lane.words());
        }
        let mut first_step = 0;
        for work in self.lanes().flatten() {
            let mut task = task(work, first_step);
            if start == abi::BY_OFFER {
                (task.scalar, task.lends) = (work.offered_part() as u64, 1);
            }
            first_step += task.steps;
            words.extend(task.words());
        }
        self.lanes().flatten().for_each(|work| steps::write(work, words));
        launch
    }
}

fn lane(works: &[Work], first_task: u16) -> abi::Lane {
    let (executor, lane) = (works[0].executor, works[0].job.lane());
    let slots = executor.layout.slots(executor.health.rank, lane);
    abi::Lane {
        scratch: executor.scratch().address(),
        slots: slots.offset as u32,
        stripe_bytes: slots.stride as u32,
        is_brief: matches!(works, [only] if only.is_brief()).into(),
        first_task,
        tasks: works.len() as u16,
        stripes: works.iter().map(|work| work.cut.stripes).max().unwrap_or(1) as u16,
        index: lane.index() as u8,
        kind: match lane {
            Lane::Collectives => abi::COLLECTIVES,
            Lane::To(_) => abi::SENDS,
            Lane::From(_) => abi::RECEIVES,
        },
        peer: lane.peer().unwrap_or(executor.health.rank) as u8,
        rank: executor.health.rank as u8,
        ranks: executor.health.ranks as u16,
        rings: (executor.layout.wait == GpuWait::Stream).into(),
        // Without zero copy, threads stand in for processes on GPUs of their own.
        one_gpu: (executor.zero_copy && executor.reach.same_gpu.count_ones() as usize == executor.health.ranks).into(),
    }
}

fn task(work: &Work, first_step: u16) -> abi::Task {
    let call = &work.job.call;
    let Signature { count, terms, .. } = Signature::new(call, 0);
    abi::Task {
        output: call.output.address as u64,
        output_bytes: call.output.bytes as u64,
        longest_slice: work.job.longest_slice() as u64,
        count,
        terms,
        scalar: call.op.scalar().unwrap_or(0),
        other_calls: work.other_calls,
        chunk_bytes: work.cut.chunk_bytes as u32,
        slot_bytes: work.cut.slot_bytes as u32,
        unused: 0,
        first_step,
        steps: steps::count(work) as u16,
        stripes: work.cut.stripes as u16,
        lends: work.lends().into(),
        scalar_bytes: call.op.scalar_on_gpu().map_or(0, |scalar| scalar.bytes as u8),
    }
}
