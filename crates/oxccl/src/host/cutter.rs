//! How long the pieces of a job are, and whether peers pull them. All ranks find the same.

use std::sync::Arc;

use oxccl_plan::{Capacity, Cut, Hosts, Kind, Plan};

use crate::call::Call;
use crate::job::Job;

/// Each piece costs about a microsecond. From this slice on, longer ones save more than they lose in the caches.
const LONG_SLICE_BYTES: usize = 1 << 20;
const LONG_PIECE_BYTES: usize = 256 << 10;
/// A system call costs more than the second copy of a shorter slice: between two ranks, and among more.
const PULLED_SLICE_BYTES: [usize; 2] = [32 << 10, 64 << 10];
/// The kernel writes through the caches, so slots are quicker once the ranks' outputs together outgrow those.
const PULLED_OUTPUTS_BYTES: usize = 16 << 20;
/// The root of a broadcast has nothing else to do, and past a core's cache it had better fetch the data for its peer.
const PULLED_BROADCAST_BYTES: usize = 1 << 20;

/// What decides how a rank's jobs are cut.
#[derive(Clone)]
pub(crate) struct Cutter {
    pub hosts: Arc<Hosts>,
    pub capacity: Capacity,
    /// This rank's host, unless shared memory is off.
    pub shared_host: Option<usize>,
    /// Whether the ranks are on one host, and have agreed to read each other's processes.
    pub pulls: bool,
}

impl Cutter {
    #[inline]
    pub(super) fn cut(&self, job: &Job, windowed: bool) -> Cut {
        let Job { call, plan, .. } = job;
        let cut = match job.lane().peer() {
            None if windowed => Cut::collective(self.capacity, plan.needs, call.data_type),
            None => Cut::collective(self.capacity.lengthened(self.best_piece(call, plan)), plan.needs, call.data_type),
            Some(peer) => Cut::point_to_point(self.hosts.ranks(), self.shared_host == Some(self.hosts.of(peer))),
        };
        if windowed { cut.windowed(plan.slices) } else { cut }
    }

    /// For a collective in host memory, or 0 for the usual one.
    #[inline]
    fn best_piece(&self, call: &Call, plan: &Plan) -> usize {
        match self.is_pulled(call, plan) {
            true => usize::MAX,
            // Ranks do not know each other's slices in an uneven call.
            false if !call.kind.is_uneven() && call.longest_slice(plan.slices) >= LONG_SLICE_BYTES => LONG_PIECE_BYTES,
            false => 0,
        }
    }

    /// Whether peers copy the ordinary input of a `call` in host memory straight to their outputs. That pays only where
    /// each slice has one reader, since readers that pin the same pages hold each other up.
    #[inline]
    pub(super) fn is_pulled(&self, call: &Call, plan: &Plan) -> bool {
        let (ranks, bytes) = (self.hosts.ranks(), call.count_bytes());
        let most = match (call.kind, ranks) {
            (Kind::AllToAll, _) | (Kind::AllGather, 2) => PULLED_OUTPUTS_BYTES / ranks,
            (Kind::Broadcast, 2) => PULLED_BROADCAST_BYTES,
            _ => return false,
        };
        self.pulls
            && plan.is_one_hop
            && bytes >= PULLED_SLICE_BYTES[usize::from(ranks > 2)]
            && call.output.bytes <= most
    }
}
