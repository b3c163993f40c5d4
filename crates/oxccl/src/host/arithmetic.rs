//! The values of a bundle's steps: where each source lies, and the copy or fold that makes the result.

use std::ptr;

use oxccl_fold::Sinks;
use oxccl_plan::{Action, Divides, Operator, Source, Step};

use super::chunk::{Chunk, PART_ALIGNMENT, Part};
use super::wiring::Wiring;
use crate::Op;
use crate::call::Slice;

impl Chunk<'_> {
    /// Runs the steps of `wiring.parts`, and puts their values end to end in `message` unless that is null.
    ///
    /// # Safety
    ///
    /// `wiring.inbox` has the senders' messages, as long as the parts say, and `message` has room for all parts.
    #[inline]
    pub(super) unsafe fn compute(&self, bundle: &[Step], mut message: *mut u8, wiring: &mut Wiring) {
        for index in 0..wiring.parts.len() {
            let Part { step, piece } = wiring.parts[index];
            let (step, task) = (&bundle[step], self.task);
            if piece.bytes == 0 {
                continue;
            }
            self.find_sources(step, piece, wiring);
            let bytes = self.length(piece, step.is_wide());
            let register = step.store.map_or(ptr::null_mut(), |register| self.register(register, wiring));
            let output = ptr::with_exposed_provenance_mut::<u8>(piece.output);
            // A link may have put the value there already.
            let is_there = step.action == Action::Copy && wiring.sources[0] == output.cast_const();
            let sinks = match task.job.writes_output(step) && !is_there {
                false => Sinks { slot: message, output: register, stream: false },
                true if !message.is_null() => Sinks { slot: message, output, stream: task.stream },
                // Peers are about to read an output that is lent, and should find it in a cache.
                true => Sinks { slot: register, output, stream: task.stream && step.receivers.is_empty() },
            };
            // SAFETY: the sources and sinks are as long as the piece at their width, and lie in the call's
            // buffers, its scratch or the messages. The plan lets a sink be a source only at the same width.
            unsafe {
                self.combine(step, sinks, piece.bytes, wiring);
                if !register.is_null() && ![sinks.slot, sinks.output].contains(&register) {
                    register.copy_from_nonoverlapping(message, bytes);
                }
            }
            if !message.is_null() {
                message = message.wrapping_add(bytes.next_multiple_of(PART_ALIGNMENT));
            }
        }
    }

    /// Fills `wiring.sources`, and moves on in the messages that they come from.
    #[inline]
    fn find_sources(&self, step: &Step, piece: Slice, wiring: &mut Wiring) {
        wiring.sources.clear();
        for &source in &step.sources {
            let data = match source {
                Source::Input => self.input(piece, wiring),
                Source::Scratch(register) | Source::WideScratch(register) => self.register(register, wiring),
                Source::Peer(peer) | Source::WidePeer(peer) => {
                    let (data, bytes) = (wiring.inbox[peer].unread, self.length(piece, source.is_wide()));
                    wiring.inbox[peer].unread = data.wrapping_add(bytes.next_multiple_of(PART_ALIGNMENT));
                    data
                }
            };
            wiring.sources.push(data);
        }
    }

    /// Only collectives have scratch, and they run one at a time.
    fn register(&self, register: usize, wiring: &mut Wiring) -> *mut u8 {
        let (needs, cut) = (self.task.job.plan.needs, self.task.cut);
        let words = self.length(Slice { input: 0, output: 0, bytes: cut.piece }, needs.wide) / 8;
        if wiring.scratch.len() < cut.stripes * needs.scratch * words {
            wiring.scratch = vec![0; cut.stripes * needs.scratch * words];
        }
        assert!(register < needs.scratch);
        wiring.scratch.as_mut_ptr().wrapping_add((self.stripe * needs.scratch + register) * words).cast()
    }

    /// This rank's input for `piece`, pre-multiplied or folded by itself if the job says so.
    #[inline]
    fn input(&self, piece: Slice, wiring: &mut Wiring) -> *const u8 {
        let input = ptr::with_exposed_provenance(piece.input);
        let Some(fold) = self.task.fold.filter(|_| self.task.job.transforms_input()) else { return input };
        let (scaled, op) = (wiring.scaled.as_mut_ptr().cast(), self.task.job.call.op);
        let sinks = Sinks { slot: scaled, output: ptr::null_mut(), stream: false };
        // SAFETY: the piece lies in the input, and `scaled` holds a whole piece.
        unsafe {
            match op.scalar() {
                Some(scalar) => fold.scale(input, scaled, piece.bytes, scalar),
                None => fold.run(&[input], sinks, piece.bytes, (op == Op::Avg).then_some(wiring.health.ranks as u32)),
            }
        }
        scaled
    }

    /// Whether `step` is where an average divides.
    fn divides(&self, step: &Step) -> bool {
        let job = &self.task.job;
        let place = if job.call.data_type.is_integer() { Divides::AtFinish } else { job.plan.divides };
        job.call.op.operator() == Operator::Avg
            && matches!(
                (step.action, place),
                (Action::Finish, Divides::AtFinish) | (Action::CloseHost, Divides::AtCloseHost)
            )
    }

    /// # Safety
    ///
    /// `wiring.sources` can be read, and the sinks that are not null written, for narrow values of `bytes`.
    #[inline]
    unsafe fn combine(&self, step: &Step, sinks: Sinks, bytes: usize, wiring: &mut Wiring) {
        let job = &self.task.job;
        let divisor = self.divides(step).then_some(wiring.health.ranks as u32);
        // SAFETY: the caller's promise.
        unsafe {
            match self.task.fold.filter(|_| step.action != Action::Copy) {
                None => wiring.copy(job.call.kind, step, wiring.sources[0], sinks, bytes),
                Some(fold) if job.plan.needs.wide => {
                    wiring.widths.clear();
                    wiring.widths.extend(step.sources.iter().map(|source| source.is_wide()));
                    let elements = bytes / job.call.data_type.size();
                    fold.run_mixed(&wiring.sources, &wiring.widths, sinks, step.is_wide(), elements, divisor);
                }
                Some(fold) => fold.run(&wiring.sources, sinks, bytes, divisor),
            }
        }
    }
}
