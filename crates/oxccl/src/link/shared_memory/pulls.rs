//! [Loans](super::loans) of ordinary buffers to other processes, whose kernel copies them straight to their outputs.
//!
//! Start-up has found that allowed, but it can end, as when a process changes its user, and some memory cannot be read
//! that way at all. The receiver then *refuses*, and the sender puts what it has lent, and all that follows, in slots.

use std::ptr;

use super::{Neighbour, Place, Seat, SharedMemory};
use crate::link::edge::DEPTH;
use crate::link::{Awaited, Port, Traffic};

/// What one port knows of its pulls.
#[derive(Default)]
pub(super) struct Pulls {
    /// Where the data of the message that is there has been put.
    pub landed: Option<usize>,
    /// The peer has refused.
    pub is_refused: bool,
}

impl SharedMemory {
    /// Whether the message that has arrived can be opened, once it is pulled if need be.
    ///
    /// # Safety
    ///
    /// As for [`Link::has_message`](crate::link::Link::has_message).
    #[inline]
    pub(super) unsafe fn pull(&mut self, Seat { local, index, .. }: Seat, awaited: &Awaited) -> bool {
        let Neighbour::OtherProcess(_, Some(process)) = &self.neighbours[local] else { return true };
        let (ends, edge) = (&mut self.ends[index], self.edges[index].from());
        if edge.has_refused() {
            return false;
        }
        if let (signature, Some(Place::Address(address))) = Place::of_header(ends.receiver.open(edge).0)
            && signature == awaited.signature
            && ends.pulls.landed.is_none()
            && !awaited.destination.is_null()
        {
            // SAFETY: the caller's promise.
            if !unsafe { process.read(address, awaited.destination, awaited.bytes) } {
                // A sender that sleeps is woken by its monitor's next tick.
                edge.refuse();
                return false;
            }
            ends.pulls.landed = Some(awaited.destination.expose_provenance());
        }
        true
    }

    /// Whether a step need not wait for the peer. Unlike `has_message` it pulls nothing, which could take long.
    pub(crate) fn is_at_hand(&mut self, port: Port) -> bool {
        let is_refused = |index: usize| self.edges[index].from().has_refused();
        (port.stripe >= Port::NOTICES || !is_refused(self.seat(port).index)) && self.has_arrived(port)
    }

    /// Answers a peer that has newly refused to pull a collective's messages, and says which.
    ///
    /// # Safety
    ///
    /// The loans that are out can still be read.
    pub(crate) unsafe fn answer_refusal(&mut self) -> Option<usize> {
        // In the first channel, a port's index is the peer's local number.
        let local = self.edges[..self.members.len()].iter().position(|edges| edges.to().has_refused())?;
        let port = Port { peer: self.members[local], traffic: Traffic::Collective, stripe: 0 };
        for position in self.ends[local].sender.outstanding() {
            if let (Place::Address(address), bytes) = self.ends[local].held[position % DEPTH] {
                // SAFETY: the caller's promise.
                let slot = Place::Slot(unsafe { self.fill_slot(port, ptr::with_exposed_provenance(address), bytes) });
                self.ends[local].held[position % DEPTH].0 = slot;
                self.edges[local].to().amend(position, |header| slot.header(Place::of_header(header).0));
            }
        }
        self.ends[local].pulls.is_refused = true;
        self.edges[local].to().answer_refusal();
        Some(port.peer)
    }
}
