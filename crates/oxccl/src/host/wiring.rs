//! What all tasks of a rank run on.

use std::ptr;
use std::sync::Arc;

use oxccl_fold::{Fold, Isa, Sinks};
use oxccl_plan::{DataType, Kind, Operator, Plan, Step};

use super::chunk::Part;
use super::cutter::Cutter;
use super::stores::{STREAMABLE_BYTES, Stores};
use crate::call::{Call, Signature};
use crate::health::Health;
use crate::link::{Bell, NOTICE_BYTES, Port, Routes, shared_bytes};

/// Shorter slices are copied: that is quicker than waiting to get a loan back.
const LEND_BYTES: usize = 4 << 10;
/// Peers are woken before a step of this size rather than after it.
const RING_FIRST_BYTES: usize = 8 << 10;

/// The current bundle's message from one peer.
#[derive(Clone, Copy)]
pub(super) struct Letter {
    pub bytes: usize,
    /// Its next value, once it is open.
    pub unread: *const u8,
}

pub(crate) struct Wiring {
    pub(super) health: Arc<Health>,
    pub(super) routes: Routes,
    pub(super) cutter: Cutter,
    pub(super) isa: Isa,
    /// The fold that was last asked for.
    fold: ((DataType, Operator), Option<Fold>),
    zero_copy: bool,
    /// By a message's first receiver.
    stores: Vec<Stores>,
    /// The last call with a root, until the peers' messages have been checked for it.
    pub(super) unchecked: Option<Signature>,
    /// Whether a task has found its window shut in this pass.
    pub(super) awaits_window: bool,
    /// The current bundle's parts, its messages by peer, and the peers whose loans it reads.
    pub(super) parts: Vec<Part>,
    pub(super) inbox: Vec<Letter>,
    pub(super) lenders: Vec<usize>,
    /// The senders whose messages the shortcut still lacks.
    pub(super) awaited: Vec<usize>,
    /// The current step's sources, and which of them are wide.
    pub(super) sources: Vec<*const u8>,
    pub(super) widths: Vec<bool>,
    /// One piece of pre-multiplied or divided input.
    pub(super) scaled: Vec<u64>,
    /// The registers of the current collective.
    pub(super) scratch: Vec<u64>,
    neighbours: usize,
    /// The ranks that have news which they may be sleeping through, as a list and as flags.
    owed: Vec<usize>,
    is_owed: Vec<bool>,
}

// SAFETY: `inbox` and `sources` are filled and used within one bundle, on one thread. The rest is `Send`.
unsafe impl Send for Wiring {}

impl Wiring {
    pub(crate) fn new(health: Arc<Health>, routes: Routes, cutter: Cutter, isa: Isa, zero_copy: bool) -> Self {
        let ranks = health.ranks;
        Self {
            scaled: vec![0; cutter.capacity.long_message_bytes / 8],
            neighbours: health.hosts.members(health.hosts.of(health.rank)).len(),
            // The network rings the bells of those that are not near, so they count as owed for good.
            is_owed: (0..ranks).map(|peer| !routes.is_near(peer)).collect(),
            health,
            routes,
            cutter,
            isa,
            fold: ((DataType::F32, Operator::Sum), Fold::new(isa, DataType::F32, Operator::Sum)),
            zero_copy,
            stores: vec![Stores::default(); ranks],
            unchecked: None,
            awaits_window: false,
            parts: Vec::with_capacity(ranks),
            inbox: vec![Letter { bytes: 0, unread: ptr::null() }; ranks],
            lenders: Vec::with_capacity(ranks),
            awaited: Vec::with_capacity(ranks),
            sources: Vec::with_capacity(ranks),
            widths: Vec::with_capacity(ranks),
            scratch: Vec::new(),
            owed: Vec::with_capacity(ranks),
        }
    }

    #[inline]
    pub(super) fn fold(&mut self, data_type: DataType, operator: Operator) -> Fold {
        if self.fold.0 != (data_type, operator) {
            self.fold = ((data_type, operator), Fold::new(self.isa, data_type, operator));
        }
        self.fold.1.expect("the call's operator and the CPU's instructions have been checked")
    }

    /// Copies a piece for a `step` of a call of this `kind`.
    ///
    /// # Safety
    ///
    /// As for [`oxccl_fold::copy`].
    #[inline]
    pub(super) unsafe fn copy(&mut self, kind: Kind, step: &Step, source: *const u8, sinks: Sinks, bytes: usize) {
        let is_one_way = matches!(kind, Kind::Broadcast | Kind::Scatter | Kind::Gather | Kind::Send);
        let only_sends = sinks.output.is_null() && !sinks.slot.is_null() && self.routes.network.is_none();
        // SAFETY: the caller's promise.
        unsafe {
            match step.receivers.first().filter(|_| bytes >= STREAMABLE_BYTES && is_one_way && only_sends) {
                Some(&peer) => self.stores[peer].fill(self.isa, source, sinks.slot, bytes),
                None => oxccl_fold::copy(self.isa, source, sinks, bytes),
            }
        }
    }

    /// Whether slices of so many `bytes` in host memory are lent, where peers can reach them.
    #[inline]
    pub(super) fn lends(&self, bytes: usize) -> bool {
        self.zero_copy && bytes >= LEND_BYTES
    }

    /// What the links know the first stripe by, in a `call` in host memory with this `plan` and slices of so many
    /// `bytes`.
    #[inline]
    pub(super) fn first_stripe(&self, call: &Call, plan: &Plan, bytes: usize) -> usize {
        let deals = plan.is_one_hop && matches!(call.kind, Kind::AllToAll | Kind::ReduceScatter);
        match bytes <= NOTICE_BYTES && self.routes.network.is_none() && self.health.ranks > 1 {
            true if plan.is_one_hop && call.kind == Kind::Broadcast => Port::FEED,
            true if plan.is_exchange => Port::NOTICES,
            true if deals && shared_bytes(self.health.ranks - 1, bytes) <= NOTICE_BYTES => Port::SHARES,
            _ => 0,
        }
    }

    /// Where a message may lie. Shares are in the notices.
    pub(super) fn first_stripes(&self) -> &'static [usize] {
        if self.routes.network.is_none() { &[0, Port::NOTICES, Port::FEED] } else { &[0] }
    }

    /// One rank's share of `bytes` that the ranks of its host have together.
    pub(super) fn per_neighbour(&self, bytes: usize) -> usize {
        bytes / self.neighbours
    }

    /// Notes that `rank` has news. A ring costs a fence, so many are made at once.
    #[inline]
    pub(super) fn owe_ring(&mut self, rank: usize) {
        if !std::mem::replace(&mut self.is_owed[rank], true) {
            self.owed.push(rank);
        }
    }

    /// Rings if work on so many `bytes` comes next.
    #[inline]
    pub(super) fn ring_before(&mut self, bytes: usize) {
        if bytes >= RING_FIRST_BYTES {
            self.ring();
        }
    }

    #[inline]
    pub(super) fn ring(&mut self) {
        if !self.owed.is_empty() {
            let ranks = self.owed.drain(..).inspect(|&rank| self.is_owed[rank] = false);
            Bell::ring(ranks.map(|rank| &*self.health.status(rank).bell));
        }
    }
}
