//! Binds plans to addresses, as the kernel's parameters. Nothing is uploaded, so a launch can be
//! captured and needs nothing kept for it.

use std::ops::Range;

use oxccl_plan::{Action, Operator, Source, Step};

use super::abi::{self, Words};
use super::{Work, proxy};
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
    abi::Lane::WORDS + abi::Task::WORDS + work.job.plan.steps().count() * abi::Step::WORDS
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
        let start = if matches!(self.works, [only] if only.has_shortcut()) { abi::BY_SHORTCUT } else { abi::AFRESH };
        let mut launch = abi::Launch { lanes: 0, tasks: 0, stripes: 0, start, last: 0 };
        for works in self.lanes() {
            let lane = lane(works, launch.tasks);
            launch.lanes += 1;
            launch.tasks += lane.tasks;
            launch.stripes += lane.stripes;
            words.extend(lane.words());
        }
        let mut steps = 0;
        for work in self.lanes().flatten() {
            let task = task(work, steps);
            steps += task.steps;
            words.extend(task.words());
        }
        for work in self.lanes().flatten() {
            for phase in &work.job.plan.phases {
                phase.iter().for_each(|planned| words.extend(step(work, planned, phase.len()).words()));
            }
        }
        launch
    }
}

fn lane(works: &[Work], first_task: u16) -> abi::Lane {
    let (executor, lane) = (works[0].executor, works[0].job.lane());
    let slots = executor.layout.slots(executor.health.rank, lane);
    abi::Lane {
        scratch: executor.scratch().address(),
        slots: slots.offset as u32,
        slot_bytes: slots.bytes as u32,
        slots_per_stripe: slots.per_stripe as u16,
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
        first_step,
        steps: work.job.plan.steps().count() as u16,
        stripes: work.cut.stripes as u16,
        lends: work.lends().into(),
        scalar_bytes: call.op.scalar_on_gpu().map_or(0, |scalar| scalar.bytes as u8),
    }
}

fn step(work: &Work, step: &Step, phase_steps: usize) -> abi::Step {
    let (call, health) = (&work.job.call, &work.executor.health);
    let slice = call.slice(step, work.job.plan.slices);
    // A step sends to one peer, or to all through one slot.
    let (counted_on, receivers) = match step.receivers[..] {
        [] => (health.rank, 0),
        [peer] => (peer, 1 << peer),
        _ => (health.rank, u64::MAX >> (64 - health.ranks)),
    };
    let reads_input = step.sources.contains(&Source::Input);
    let flags = [
        (abi::READS_INPUT, reads_input),
        (abi::SCALES, reads_input && call.op.scalar().is_some()),
        (abi::WRITES_OUTPUT, work.job.writes_output(step)),
        (abi::FOLDS, step.action != Action::Copy),
        (abi::DIVIDES, step.action == Action::Finish && call.op.operator() == Operator::Avg),
    ];
    abi::Step {
        input: slice.input as u64,
        output: slice.output as u64,
        bytes: slice.bytes as u64,
        count: Signature::new(call, 0).of_slice(call, slice).count,
        peers: [step.senders().map(|peer| 1 << peer).sum(), receivers],
        loan: work.job.lent(step, slice, work.loans).map_or(0, |(loan, offset)| loan.0 + offset as u64),
        target: counted_on as u8,
        slot: work.executor.layout.slot_for(health.rank, work.job.lane(), &step.receivers) as u8,
        flags: flags.iter().filter(|flag| flag.1).map(|flag| flag.0).sum(),
        phase_steps: phase_steps as u8,
        unused: 0,
    }
}

impl Work<'_> {
    /// Whether `take_shortcut` in the kernels can run it.
    fn has_shortcut(&self) -> bool {
        let call = &self.job.call;
        let in_vectors = (call.input.address | call.output.address | call.input.bytes).is_multiple_of(16);
        self.executor.is_polled_in_one_step(&self.job)
            && self.cut.rounds == 1
            && in_vectors
            && call.op.scalar().is_none()
    }

    /// Whether it must wait at its end to get loans back.
    pub(super) fn lends(&self) -> bool {
        let lent = |step| self.job.lent(step, self.job.call.slice(step, self.job.plan.slices), self.loans).is_some();
        (self.loans.0.is_some() || self.loans.1.is_some()) && self.job.plan.steps().any(lent)
    }
}

#[cfg(test)]
mod tests {
    use oxccl_plan::{Hosts, Kind, Schedule};

    use super::*;
    use crate::health::MAX_GPU_RANKS;

    /// What the kernel takes for granted, beyond what the checker proves.
    #[test]
    fn every_plan_has_a_shape_that_the_kernel_runs() {
        let schedules = [Schedule::Direct, Schedule::DirectSliced, Schedule::Ring];
        for (&schedule, &kind) in schedules.iter().flat_map(|s| Kind::ALL.iter().map(move |kind| (s, kind))) {
            let seats = [1, 2, 3, 8, MAX_GPU_RANKS].into_iter().flat_map(|ranks| (0..ranks).map(move |r| (r, ranks)));
            for (rank, ranks) in seats.filter(|_| schedule.serves(kind)) {
                let plan = schedule.plan(kind, rank, &Hosts::single(ranks), 0);
                assert!(plan.steps().all(|step| [0, 1, ranks - 1].contains(&step.receivers.len())));
                assert!(plan.steps().count() <= 2 * MAX_GPU_RANKS);
                for phase in &plan.phases {
                    assert!(phase.len() <= MAX_GPU_RANKS);
                    assert!(phase.len() == 1 || phase.iter().all(|step| step.action == Action::Copy));
                    // Pre-multiplying is decided for a whole phase, and has one sink unless it feeds a fold.
                    let scaled = phase.iter().filter(|step| kind.reduces() && step.copies_input());
                    assert!([0, phase.len()].contains(&scaled.clone().count()) && scaled.clone().all(|s| !s.keep));
                }
                // It folds in rank order. Two sources give the same bits either way round.
                let rank_of = |source: &Source| if let Source::Peer(peer) = *source { peer } else { rank };
                assert!(plan.steps().all(|step| step.sources.len() <= 2 || step.sources.is_sorted_by_key(rank_of)));
            }
        }
    }
}
