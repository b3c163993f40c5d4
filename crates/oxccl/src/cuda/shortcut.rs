//! Which of the kernel's quicker ways a call tries. Ranks need not agree.

use oxccl_plan::{DataType, Kind, Operator};

use super::Work;
use super::abi::{AFRESH, BY_OFFER, BY_PACKETS, BY_SLOTS, FEW_RANKS, Hop};
use super::layout::CHUNK_ALIGNMENT;
use crate::GpuWait;
use crate::job::Job;

/// Slots are quicker than offers until all ranks together would read this much from them.
const READ_FROM_SLOTS_BYTES: usize = 8 << 20;
const VECTOR_BYTES: usize = 16;

impl Job {
    /// Whether it is an all-reduce in which one step folds the inputs of all its `ranks`.
    fn is_direct_all_reduce(&self, ranks: usize) -> bool {
        let folds_all = || self.plan.needs.scratch == 0 && self.plan.steps().any(|step| step.sources.len() == ranks);
        self.call.kind == Kind::AllReduce && ranks > 1 && folds_all()
    }
}

impl Hop {
    /// That of `rank` in an even `job` of one hop among few ranks.
    fn of(job: &Job, rank: usize) -> Self {
        let ((input, output), (next_input, next_output)) = (job.call.share(0), job.call.share(1));
        let mut hop = Self {
            input: input.address as u64,
            output: output.address as u64,
            input_stride: (next_input.address - input.address) as u32,
            output_stride: (next_output.address - output.address) as u32,
            bytes: job.call.count_bytes() as u32,
            folds: job.plan.steps().any(|step| step.sources.len() > 1).into(),
            ..Self::default()
        };
        for step in job.plan.steps() {
            hop.posting_steps += u8::from(!step.receivers.is_empty());
            step.receivers.iter().for_each(|peer| hop.receivers |= 1 << peer);
            if job.writes_output(step) {
                step.sources.iter().for_each(|source| hop.sources |= 1 << source.peer().unwrap_or(rank));
            }
        }
        hop
    }
}

impl Work<'_> {
    /// How the kernel starts if this is its only work.
    pub(super) fn start(&self) -> (u8, Hop) {
        let (call, layout, health) = (&self.job.call, &self.executor.layout, &self.executor.health);
        let in_vectors = (call.input.address | call.output.address | call.count_bytes()).is_multiple_of(VECTOR_BYTES);
        if layout.wait != GpuWait::Poll || !in_vectors {
            return (AFRESH, Hop::default());
        }
        if self.fits_packets() {
            return (BY_PACKETS, Hop::of(&self.job, health.rank));
        }
        let is_direct = self.job.is_direct_all_reduce(health.ranks);
        let is_long = call.input.bytes >= READ_FROM_SLOTS_BYTES / (health.ranks * health.ranks);
        if is_direct && is_long && self.is_common_sum() && self.is_in_reach && self.offered_part() < 1 << 31 {
            return (BY_OFFER, Hop::default());
        }
        let is_short = self.job.plan.is_one_hop && self.cut.rounds == 1 && call.op.scalar().is_none();
        (if is_direct && is_short { BY_SLOTS } else { AFRESH }, Hop::default())
    }

    /// Whether a collective has a shortcut where the buffers are aligned. A loan would take the peers off theirs, which
    /// saves more than the copy costs.
    pub(super) fn has_shortcut(&self) -> bool {
        let is_short_all_reduce = self.job.call.kind == Kind::AllReduce && self.job.plan.is_one_hop;
        self.executor.layout.wait == GpuWait::Poll && (is_short_all_reduce || self.fits_packets())
    }

    /// Whether it is a send or a receive that `transfer` in the kernels can run.
    pub(super) fn is_brief(&self) -> bool {
        let has_peer = self.job.lane().peer().is_some_and(|peer| peer != self.executor.health.rank);
        self.executor.layout.wait == GpuWait::Poll && has_peer && self.cut.rounds == 1 && !self.is_worth_lending()
    }

    fn fits_packets(&self) -> bool {
        let (kind, room) = (self.job.call.kind, self.executor.layout.packets.bytes / 2);
        let is_plain = self.job.plan.is_one_hop && !kind.is_uneven() && (!kind.reduces() || self.is_common_sum());
        is_plain && self.cut.rounds == 1 && self.cut.chunk_bytes <= room
    }

    /// Whether `folding::sum` in the kernels can fold it.
    fn is_common_sum(&self) -> bool {
        let (call, ranks) = (&self.job.call, self.executor.health.ranks);
        let operator = call.op.operator();
        matches!(call.data_type, DataType::F32 | DataType::F16 | DataType::Bf16)
            && (operator == Operator::Sum || (operator == Operator::Avg && ranks.is_power_of_two()))
            && ranks <= FEW_RANKS
    }

    /// The bytes that each block of each rank folds if all ranks offer their buffers.
    pub(super) fn offered_part(&self) -> usize {
        let blocks = self.executor.health.ranks * self.cut.stripes;
        self.job.call.input.bytes.div_ceil(blocks).next_multiple_of(CHUNK_ALIGNMENT)
    }
}
