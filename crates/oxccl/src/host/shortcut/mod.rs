//! A collective of one chunk in shared memory, in straight-line code. A short call's time goes into instructions, and
//! a task and the lanes' passes need several times as many.
//!
//! It sends the plan's own messages, so ranks need not agree on taking it. It only knows how to succeed: if a peer is
//! late or lends, or anything is amiss, it stops between two phases, and a task goes on from there.

mod edges;
mod notices;
#[cfg(test)]
mod tests;

use oxccl_plan::{Divides, Needs, Operator, Plan};

use super::wiring::Wiring;
use crate::call::{Call, Signature};
use crate::link::{Patience, Port};

pub(super) struct Shortcut<'a> {
    call: &'a Call,
    plan: &'a Plan,
    pub(super) signature: Signature,
    longest_slice: usize,
    stripe: usize,
}

impl<'a> Shortcut<'a> {
    /// Gives the call its number, if the shortcut can run it.
    #[inline]
    pub(super) fn new(call: &'a Call, plan: &'a Plan, wiring: &Wiring) -> Option<Self> {
        let (Needs { bundle, scratch, wide, .. }, longest_slice) = (plan.needs, call.longest_slice(plan.slices));
        let is_plain = bundle == 1 && scratch == 0 && !wide;
        let reads_input_as_it_is = plan.divides == Divides::AtFinish && call.op.operator() != Operator::PreMulSum;
        let is_even = call.kind.is_collective() && !call.kind.is_uneven();
        let is_one_chunk = wiring.routes.network.is_none() && longest_slice <= wiring.cutter.capacity.message_bytes;
        // If the output alone could be lent, it is copied.
        let can_lend = || plan.lends(call.in_place) && wiring.routes.shared.loan(call.input, None).is_some();
        let fits = is_plain && reads_input_as_it_is && is_even && is_one_chunk;
        if !fits || (wiring.lends(longest_slice) && (can_lend() || wiring.cutter.is_pulled(call, plan))) {
            return None;
        }
        let signature = Signature::new(call, wiring.health.next_call());
        Some(Self { call, plan, signature, longest_slice, stripe: wiring.first_stripe(call, plan, longest_slice) })
    }

    /// Runs as many phases as it can without a long wait, and says how many.
    ///
    /// # Safety
    ///
    /// The call's buffers are valid, and its own. No other collective is under way.
    #[inline]
    pub(super) unsafe fn run(&self, wiring: &mut Wiring, patience: Patience) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            match self.stripe {
                Port::NOTICES | Port::SHARES => self.exchange(wiring, patience),
                Port::FEED if self.call.root == wiring.health.rank => self.feed(wiring, patience),
                Port::FEED => self.follow(wiring, patience),
                _ => self.run_on_edges(wiring, patience),
            }
        }
    }

    /// What the call's last fold divides by.
    #[inline]
    fn divisor(&self, wiring: &Wiring) -> Option<u32> {
        (self.call.op.operator() == Operator::Avg).then_some(wiring.health.ranks as u32)
    }
}
