//! The shortcut for calls that travel in notices. Their plans are `direct`'s of one hop, which are written out here.
//! All ranks share memory, so their local numbers are their ranks. Each function says how many phases it has run.

use std::ptr;

use oxccl_fold::Sinks;

use super::{Shortcut, Wiring};
use crate::link::{Bell, Patience, Port, Waiting};

impl Shortcut<'_> {
    /// Every rank pins its input, or a share of it for each peer, and then reads all the others'.
    ///
    /// # Safety
    ///
    /// As for [`Self::run`].
    #[inline]
    pub(super) unsafe fn exchange(&self, wiring: &mut Wiring, patience: Patience) -> usize {
        let Self { call, signature, longest_slice: bytes, .. } = *self;
        let (rank, deals) = (wiring.health.rank, self.stripe == Port::SHARES);
        let (notices, input) = (wiring.routes.shared.notices(), ptr::with_exposed_provenance(call.input.address));
        // SAFETY: the input is one slice, or has one for each rank. The last collective has read all of its round.
        unsafe {
            if deals { notices.pin_shares(signature, input, bytes) } else { notices.pin(signature, input, bytes) }
        };
        let has_all = self.await_notices(wiring, patience);
        if has_all {
            wiring.sources[rank] = if deals { input.wrapping_add(rank * bytes) } else { input };
            // SAFETY: the caller's promise, and the notices stay until they are passed.
            unsafe { self.finish(wiring) };
            wiring.routes.shared.notices().pass_all();
        }
        Bell::ring(wiring.health.bells());
        if has_all { self.plan.phases.len() } else { 1 }
    }

    /// Whether `wiring.sources` has the data of every peer.
    #[inline]
    fn await_notices(&self, wiring: &mut Wiring, patience: Patience) -> bool {
        let Wiring { routes, sources, health, .. } = wiring;
        let (notices, mut waiting, mut lacking) = (routes.shared.notices(), Waiting::new(patience), health.ranks - 1);
        sources.clear();
        sources.resize(health.ranks, ptr::null());
        // Looking at the peers in turn lets their cache misses overlap.
        loop {
            for (peer, source) in sources.iter_mut().enumerate() {
                if source.is_null() && peer != health.rank && notices.has_come(peer) {
                    let read = match self.stripe {
                        Port::SHARES => notices.read_share(peer, self.longest_slice),
                        _ => notices.read(peer, self.longest_slice),
                    };
                    let Some(data) = read.1.filter(|_| read.0 == self.signature) else { return false };
                    (*source, lacking) = (data, lacking - 1);
                }
            }
            if lacking == 0 || !waiting.spin() {
                return lacking == 0;
            }
        }
    }

    /// Folds `wiring.sources` into the output, or lays them end to end there.
    ///
    /// # Safety
    ///
    /// As for [`Self::run`]. There is a source for each rank, which can be read for a slice.
    #[inline]
    unsafe fn finish(&self, wiring: &mut Wiring) {
        let Self { call, longest_slice: bytes, .. } = *self;
        let output = ptr::with_exposed_provenance_mut::<u8>(call.output.address);
        if !call.kind.reduces() {
            for (rank, &source) in wiring.sources.iter().enumerate() {
                // SAFETY: the output has a slice for each rank. In place, this rank's source is its own slice there.
                unsafe { output.add(rank * bytes).copy_from(source, bytes) };
            }
        } else {
            let fold = wiring.fold(call.data_type, call.op.operator());
            let sinks = Sinks { slot: ptr::null_mut(), output, stream: false };
            // SAFETY: the output is one slice. In place, it is this rank's source.
            unsafe { fold.run(&wiring.sources, sinks, bytes, self.divisor(wiring)) };
        }
    }

    /// The root of a broadcast adds its input to its feed.
    ///
    /// # Safety
    ///
    /// As for [`Self::run`].
    #[inline]
    pub(super) unsafe fn feed(&self, wiring: &mut Wiring, patience: Patience) -> usize {
        let Self { call, signature, longest_slice: bytes, .. } = *self;
        let feeds = wiring.routes.shared.feeds();
        if !Waiting::new(patience).spin_until(|| feeds.has_room_everywhere()) {
            return 0;
        }
        let input = ptr::with_exposed_provenance(call.input.address);
        // SAFETY: the caller's promise. There is room, and the buffers are apart unless the call is in place.
        unsafe {
            feeds.notices.pin(signature, input, bytes);
            if !call.in_place {
                input.copy_to_nonoverlapping(ptr::with_exposed_provenance_mut(call.output.address), bytes);
            }
        }
        Bell::ring(wiring.health.bells());
        self.plan.phases.len()
    }

    /// Any other rank copies the next notice of that feed.
    ///
    /// # Safety
    ///
    /// As for [`Self::run`].
    #[inline]
    pub(super) unsafe fn follow(&self, wiring: &mut Wiring, patience: Patience) -> usize {
        let Self { call, signature, longest_slice: bytes, .. } = *self;
        let feeds = wiring.routes.shared.feeds();
        if !Waiting::new(patience).spin_until(|| feeds.notices.has_come(call.root)) {
            return 0;
        }
        let (found, data) = feeds.notices.read(call.root, bytes);
        let Some(data) = data.filter(|_| found == signature) else { return 0 };
        // SAFETY: the caller's promise, and the notice is that long and stays until it is passed.
        unsafe { data.copy_to_nonoverlapping(ptr::with_exposed_provenance_mut(call.output.address), bytes) };
        if feeds.pass(call.root) {
            Bell::ring([&*wiring.health.status(call.root).bell]);
        }
        self.plan.phases.len()
    }
}
