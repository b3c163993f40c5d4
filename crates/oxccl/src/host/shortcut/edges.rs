//! The shortcut for calls that travel on edges: any plain plan, phase by phase.

use std::mem::MaybeUninit;
use std::ptr;

use oxccl_fold::Sinks;
use oxccl_plan::{Action, Source, Step};

use super::{Shortcut, Wiring};
use crate::link::{INLINE_BYTES, Link, Outgoing, Patience, Port, Tenure, Traffic, Waiting};

impl Shortcut<'_> {
    #[inline]
    fn port(&self, peer: usize) -> Port {
        Port { peer, traffic: Traffic::Collective, stripe: 0 }
    }

    /// # Safety
    ///
    /// As for [`Self::run`].
    #[inline(never)]
    pub(super) unsafe fn run_on_edges(&self, wiring: &mut Wiring, patience: Patience) -> usize {
        let mut done = 0;
        for phase in &self.plan.phases {
            if !self.await_phase(phase, wiring, patience) {
                break;
            }
            // SAFETY: the phase has been awaited, and the caller vouches for the buffers.
            phase.iter().for_each(|step| unsafe { self.run_step(step, wiring) });
            done += 1;
        }
        wiring.ring();
        done
    }

    /// Whether there is room for all that `phase` sends, and `wiring.inbox` has all that it reads.
    #[inline]
    fn await_phase(&self, phase: &[Step], wiring: &mut Wiring, patience: Patience) -> bool {
        wiring.ring_before(self.longest_slice);
        let Wiring { routes, inbox, awaited, .. } = wiring;
        let (link, mut waiting) = (&mut routes.shared, Waiting::new(patience));
        awaited.clear();
        for step in phase {
            for &peer in &step.receivers {
                if !waiting.spin_until(|| link.has_room(self.port(peer))) {
                    return false;
                }
                if step.copies_input() {
                    link.claim_cell(self.port(peer), self.longest_slice);
                }
            }
            let bytes = self.call.slice(step, self.plan.slices).bytes;
            for peer in step.senders() {
                inbox[peer].bytes = bytes;
                awaited.push(peer);
            }
        }
        // Looking at the senders in turn lets their cache misses overlap.
        let mut is_amiss = false;
        while !awaited.is_empty() {
            awaited.retain(|&peer| {
                if !link.has_arrived(self.port(peer)) {
                    return true;
                }
                let letter = &mut inbox[peer];
                match link.open(self.port(peer), letter.bytes) {
                    (found, Some(incoming)) if found == self.signature && !incoming.is_lent => {
                        letter.unread = incoming.data
                    }
                    _ => is_amiss = true,
                }
                false
            });
            if is_amiss || !(awaited.is_empty() || waiting.spin()) {
                return false;
            }
        }
        true
    }

    /// # Safety
    ///
    /// As for [`Self::run`]. The step's phase has been [awaited](Self::await_phase).
    #[inline]
    unsafe fn run_step(&self, step: &Step, wiring: &mut Wiring) {
        let call = self.call;
        let fold = (step.action != Action::Copy).then(|| wiring.fold(call.data_type, call.op.operator()));
        let Wiring { sources, inbox, routes, .. } = wiring;
        let (slice, link) = (call.slice(step, self.plan.slices), &mut routes.shared);
        sources.clear();
        for source in &step.sources {
            sources.push(match *source {
                Source::Peer(peer) => inbox[peer].unread,
                _ => ptr::with_exposed_provenance(slice.input),
            });
        }
        let mut inline = [MaybeUninit::<u64>::uninit(); INLINE_BYTES / 8];
        let slot = match step.receivers[..] {
            [] => ptr::null_mut(),
            // The link copies a short input to where it belongs.
            _ if slice.bytes <= INLINE_BYTES && step.copies_input() => ptr::null_mut(),
            _ if slice.bytes <= INLINE_BYTES => inline.as_mut_ptr().cast(),
            [peer] => link.slot_for_one(self.port(peer), slice.bytes),
            [peer, ..] => link.slot(self.port(peer), slice.bytes),
        };
        let data = if slot.is_null() { sources[0] } else { slot.cast_const() };
        let output = ptr::with_exposed_provenance_mut(if step.writes_output(call.in_place) { slice.output } else { 0 });
        let sinks = Sinks { slot, output, stream: false };
        let divisor = self.divisor(wiring).filter(|_| step.action == Action::Finish);
        // SAFETY: the sources are the call's input and messages that are open, and the sinks are its output and a
        // place for its message. All are as long as the slice.
        unsafe {
            match fold {
                None => wiring.copy(call.kind, step, wiring.sources[0], sinks, slice.bytes),
                Some(fold) => fold.run(&wiring.sources, sinks, slice.bytes, divisor),
            }
        }
        for peer in step.senders() {
            wiring.routes.shared.release(self.port(peer));
            wiring.owe_ring(peer);
        }
        let message = Outgoing { signature: self.signature, data, bytes: slice.bytes, tenure: Tenure::Passing };
        for &peer in &step.receivers {
            // SAFETY: there is room, and the data is in the input, in `inline` or in the slot.
            unsafe { wiring.routes.shared.post(self.port(peer), message) };
            wiring.owe_ring(peer);
        }
    }
}
