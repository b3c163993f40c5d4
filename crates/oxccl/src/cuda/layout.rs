//! How a rank's scratch is divided, and how a call is spread over it. All ranks compute the same.
//!
//! A call's chunks are dealt to *stripes* in turn. A stripe has edges and slots of its own and meets
//! only the same stripe of its peers, so a block that runs one never waits for another block.

use oxccl_plan::{EDGE_DEPTH, Kind, Plan};

use super::abi::{FEW_RANKS, PACKET_ROW, PACKETS_HELD, PORT_BYTES, PORTS};
use crate::GpuWait;
use crate::call::EAGER_BYTES;
use crate::job::{Job, Lane};

/// For slots, packets and registers.
const ROOM_BYTES: usize = (58 << 20) + (512 << 10);
const PACKETS_AND_REGISTERS_BYTES: usize = 7 << 20;

/// The part of the room that sends get. Where streams wait, each filling of the slots costs a turn of every process on
/// the GPU, and what this leaves holds two of PyTorch's usual buckets of gradients, which are somewhat over 25 MiB.
fn peer_slots_bytes(peers: usize, wait: GpuWait) -> usize {
    match wait {
        GpuWait::Poll => (13 << 20) + (512 << 10),
        GpuWait::Stream => (4 << 20).max(peers * EDGE_DEPTH * (EAGER_BYTES + SMALLEST_CHUNK)),
    }
}

/// Stripes are given up before slots get smaller than this.
const SMALLEST_SLOT: usize = 16 << 10;
/// What a block moves in one trip to memory. A call takes no more stripes than it can give this much.
const SMALLEST_CHUNK: usize = 4 << 10;
/// Whole rows of a warp.
pub(super) const CHUNK_ALIGNMENT: usize = 512;
/// Ranks do not know each other's shares in an uneven call, so its chunks have one size.
const UNEVEN_CHUNK: usize = 32 << 10;
/// Enough to fill the links between GPUs, and few enough to leave most of each to the application.
const STRIPES_BETWEEN_GPUS: usize = 64;

/// What a GPU can hold.
#[derive(Clone, Copy, Debug)]
pub(super) struct Room {
    /// How many of our blocks fit on it at once.
    pub blocks: usize,
    /// How many ranks of the communicator need their blocks on it at the same time.
    pub sharers: usize,
}

impl Room {
    /// One rank's blocks. Those that poll must all fit, so the ranks together take half of the GPU, and
    /// leave the rest to other kernels.
    fn share(self) -> usize {
        (self.blocks / 2 / self.sharers).max(1)
    }

    fn stripes(self, ranks: usize, wait: GpuWait) -> usize {
        let has_own_gpu = ranks > 1 && self.sharers == 1 && wait == GpuWait::Poll;
        if has_own_gpu { self.share().min(STRIPES_BETWEEN_GPUS) } else { self.share() }
    }
}

/// Equal parts of the scratch: so many for each stripe. Most are the slots of a lane.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slots {
    pub offset: usize,
    pub stripes: usize,
    /// From one stripe's to the next one's.
    pub stride: usize,
    pub bytes: usize,
}

impl Slots {
    fn new(offset: usize, budget: usize, most_stripes: usize, per_stripe: usize) -> Self {
        let stripes = (budget / (per_stripe.max(1) * SMALLEST_SLOT)).min(most_stripes).max(1);
        let bytes = budget / (stripes * per_stripe.max(1)) / CHUNK_ALIGNMENT * CHUNK_ALIGNMENT;
        Self { offset, stripes, stride: per_stripe * bytes, bytes }
    }

    fn len(&self) -> usize {
        self.stripes * self.stride
    }

    /// The same room as one pair of slots for each stripe, less so many bytes that are `kept` at its end.
    fn undivided(self, kept: usize) -> Self {
        Self { bytes: (self.stride - kept) / EDGE_DEPTH / CHUNK_ALIGNMENT * CHUNK_ALIGNMENT, ..self }
    }
}

/// How one call is cut.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cut {
    pub chunk_bytes: usize,
    pub stripes: usize,
    /// How many chunks the busiest stripe gets.
    pub rounds: usize,
    /// Those of its lane's slots, unless it takes them [undivided](Slots::undivided).
    pub slot_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    ranks: usize,
    pub wait: GpuWait,
    /// Where peers push short messages. They take twice the room of their data.
    pub packets: Slots,
    /// Each stripe's, in one piece after its slots for collectives.
    pub registers: Slots,
    collective: Slots,
    /// Those for the first peer; the other peers' follow.
    peer: Slots,
}

impl Layout {
    /// For ranks whose GPUs have these `rooms`.
    pub(super) fn new(rooms: &[Room], wait: GpuWait) -> Self {
        let ranks = rooms.len();
        let stripes = rooms.iter().map(|room| room.stripes(ranks, wait)).min().unwrap_or(1).max(1);
        let has_packets = wait == GpuWait::Poll && (2..=FEW_RANKS).contains(&ranks);
        let pushed = if has_packets { PACKETS_HELD / ranks.next_power_of_two() * PACKET_ROW } else { 0 };
        // A stripe's registers must hold a message from each peer, unpacked.
        let stripes = stripes.min(PACKETS_AND_REGISTERS_BYTES / ((2 * EDGE_DEPTH + 1) * (ranks - 1) * pushed).max(1));
        // A pair for each peer, and a pair that all of several peers read.
        let per_stripe = EDGE_DEPTH * if ranks > 2 { ranks } else { ranks - 1 };
        let peers = (ranks - 1).max(1);
        let for_peers = peer_slots_bytes(peers, wait);
        let slots = Slots::new(0, ROOM_BYTES - for_peers - PACKETS_AND_REGISTERS_BYTES, stripes, per_stripe);

        let stripes = slots.stripes;
        let offset = (PORTS + stripes * ranks * PORT_BYTES).next_multiple_of(CHUNK_ALIGNMENT);
        let packets = Slots { offset, stripes, stride: EDGE_DEPTH * (ranks - 1) * 2 * pushed, bytes: 2 * pushed };
        let stride = (ROOM_BYTES - for_peers - packets.len()) / stripes / CHUNK_ALIGNMENT * CHUNK_ALIGNMENT;
        let collective = Slots { offset: offset + packets.len(), stride, ..slots };
        let registers = Slots { offset: collective.offset + slots.stride, bytes: stride - slots.stride, ..collective };
        // Receives from all peers, each on a stream of its own, must leave room for the sends.
        let stripes = rooms.iter().map(|room| room.share() / peers).fold(collective.stripes, usize::min);
        let peer = Slots::new(collective.offset + collective.len(), for_peers / peers, stripes, EDGE_DEPTH);
        Self { ranks, wait, packets, registers, collective, peer }
    }

    /// The most blocks that one call uses.
    pub(super) fn stripes(&self) -> usize {
        self.collective.stripes
    }

    /// The bytes at the start that must be zero at first.
    pub(super) fn control_bytes(&self) -> usize {
        self.collective.offset
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.peer.offset + (self.ranks - 1) * self.peer.len()
    }

    /// The place of `peer` among the peers of `rank`.
    fn position(rank: usize, peer: usize) -> usize {
        peer - usize::from(peer > rank)
    }

    pub(super) fn slots(&self, rank: usize, lane: Lane) -> Slots {
        match lane {
            Lane::Collectives => self.collective,
            Lane::To(peer) => {
                Slots { offset: self.peer.offset + Self::position(rank, peer) * self.peer.len(), ..self.peer }
            }
            // A receive fills no slot, but is cut like its send.
            Lane::From(_) => self.peer,
        }
    }

    /// The first of the pair of slots, within a stripe, that `rank` fills for `receivers`: one peer, or all.
    pub(super) fn slot_for(&self, rank: usize, lane: Lane, receivers: &[usize]) -> usize {
        match (lane, receivers) {
            (Lane::Collectives, &[peer]) if self.ranks > 2 => EDGE_DEPTH * (1 + Self::position(rank, peer)),
            _ => 0,
        }
    }

    /// The longest chunk of `plan` whose messages fit in `slots`, and whose registers in a stripe's.
    fn longest_chunk(&self, slots: Slots, plan: &Plan, widening: usize, registers: usize) -> usize {
        let mut bytes = slots.bytes / plan.needs.bundle;
        if let Some(register) = self.registers.bytes.checked_div(registers) {
            bytes = bytes.min(register);
        }
        bytes /= widening;
        bytes - bytes % if bytes >= CHUNK_ALIGNMENT { CHUNK_ALIGNMENT } else { 16 }
    }

    pub(super) fn cut(&self, rank: usize, job: &Job) -> Cut {
        let (slots, longest) = (self.slots(rank, job.lane()), job.longest_slice().max(1));
        let registers = registers(&job.plan, job.call.kind) + usize::from(job.call.op.scalar().is_some());
        // A rank that sends all peers the same needs only one pair of slots.
        let may_take_all = self.wait == GpuWait::Stream && self.ranks > 1 && job.plan.is_exchange;
        let is_undivided = may_take_all && longest > slots.stripes * slots.bytes;
        let kept = if registers > 0 { self.registers.bytes } else { 0 };
        let slots = if is_undivided { slots.undivided(kept) } else { slots };
        let limit = self.longest_chunk(slots, &job.plan, widening(job), registers);
        let chunk_bytes = match (job.call.kind.is_uneven(), self.wait) {
            (true, GpuWait::Poll) => limit.min(UNEVEN_CHUNK),
            (true, GpuWait::Stream) => limit,
            (false, _) => {
                // As few rounds as the slots allow, and all of the same length.
                let chunks = slots.stripes * longest.div_ceil(slots.stripes * limit);
                let may_push = self.packets.bytes > 0 && job.plan.is_one_hop;
                let smallest = if may_push { PACKET_ROW } else { SMALLEST_CHUNK };
                longest.div_ceil(chunks).next_multiple_of(CHUNK_ALIGNMENT).max(smallest).min(limit)
            }
        };
        let chunks = longest.div_ceil(chunk_bytes);
        Cut {
            chunk_bytes,
            stripes: chunks.min(slots.stripes),
            rounds: chunks.div_ceil(slots.stripes),
            slot_bytes: slots.bytes,
        }
    }
}

/// How many times longer than a chunk the job's registers are, and its values' places in a message.
pub(super) fn widening(job: &Job) -> usize {
    if job.plan.needs.wide { job.call.data_type.widening() } else { 1 }
}

/// The most registers that the kernel needs for `plan` on any rank. A value that is kept needs none: it is in the output.
pub(super) fn registers(plan: &Plan, kind: Kind) -> usize {
    match kind {
        Kind::AllGather | Kind::AllGatherV => 0,
        // A sliced one may pass a slice on before it gets the copy that it keeps.
        Kind::Broadcast if plan.slices == 1 => 0,
        _ => plan.needs.scratch.min(plan.slices + 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::MAX_GPU_RANKS;

    fn every_layout() -> impl Iterator<Item = (Room, Layout)> {
        let rooms = (1..=MAX_GPU_RANKS).flat_map(|ranks| {
            [160, 320, 528, 640, 752]
                .into_iter()
                .flat_map(move |blocks| [1, ranks].map(|sharers| (ranks, Room { blocks, sharers })))
        });
        rooms.flat_map(|(ranks, room)| {
            [GpuWait::Poll, GpuWait::Stream].map(|wait| (room, Layout::new(&vec![room; ranks], wait)))
        })
    }

    #[test]
    fn scratch_stays_within_the_promised_memory() {
        for (_, layout) in every_layout() {
            assert!(layout.scratch_bytes() <= 60 << 20, "{layout:?}");
        }
    }

    #[test]
    fn the_polling_blocks_of_all_ranks_on_a_gpu_fit_together() {
        for (room, layout) in every_layout() {
            assert!(layout.stripes() * room.sharers <= room.blocks / 2, "{layout:?}");
            let receives = layout.peer.stripes * (layout.ranks - 1) * room.sharers;
            assert!(receives <= room.blocks / 2 || layout.peer.stripes == 1, "{layout:?}");
        }
    }

    #[test]
    fn registers_hold_all_unpacked_messages_and_a_vector_of_the_neediest_plan() {
        for (_, layout) in every_layout() {
            let Layout { ranks, packets, registers, collective, .. } = layout;
            assert!(registers.bytes >= (ranks - 1) * packets.bytes / 2, "{layout:?}");
            let mut plan = Plan::copy();
            plan.needs.bundle = ranks.div_ceil(2);
            assert!(layout.longest_chunk(collective, &plan, 4, ranks + 2) >= 16, "{layout:?}");
        }
    }

    #[test]
    fn a_stripes_slots_and_registers_fill_its_room_without_overlap() {
        for (_, layout @ Layout { ranks, collective, registers, .. }) in every_layout().filter(|it| it.1.ranks > 1) {
            let others: Vec<_> = (1..ranks).collect();
            let to = others.chunks(1).chain((ranks > 2).then_some(&others[..]));
            let mut pairs: Vec<_> = to.map(|receivers| layout.slot_for(0, Lane::Collectives, receivers)).collect();
            pairs.sort_unstable();
            assert!(pairs.iter().copied().eq((0..pairs.len()).map(|pair| pair * EDGE_DEPTH)), "{layout:?}");
            assert_eq!(layout.slot_for(0, Lane::Collectives, &others), 0);
            assert_eq!(collective.offset + pairs.len() * EDGE_DEPTH * collective.bytes, registers.offset);
            assert_eq!(registers.offset + registers.bytes, collective.offset + collective.stride);
        }
    }

    #[test]
    fn a_usual_bucket_of_gradients_takes_one_wait_among_a_few_processes() {
        // A transformer layer of width 768.
        let bucket = 4 * 7_087_872;
        for ranks in 2..=8 {
            let layout = Layout::new(&vec![Room { blocks: 528, sharers: 1 }; ranks], GpuWait::Stream);
            let slots = layout.collective.undivided(0);
            assert!(slots.stripes * slots.bytes >= bucket, "{layout:?}");
        }
    }

    #[test]
    fn slots_hold_the_smallest_chunk_and_an_eager_send() {
        for (_, layout) in every_layout() {
            assert!(layout.collective.bytes >= SMALLEST_CHUNK, "{layout:?}");
            assert!(layout.peer.stripes * layout.peer.bytes >= EAGER_BYTES, "{layout:?}");
        }
    }
}
