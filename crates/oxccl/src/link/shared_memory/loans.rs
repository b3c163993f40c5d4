//! Messages whose data stays in the sender's own buffer: who can read one, and when the sender has it back.

use std::ptr;

use super::{Place, Seat, SharedMemory};
use crate::call::Span;
use crate::link::edge::DEPTH;
use crate::link::{Port, Traffic};
use crate::memory::Remote;
use crate::memory::heap::{self, PeerHeap};

/// How a rank's memory can be reached.
pub(crate) enum Neighbour {
    SameProcess,
    /// Its shared buffers, and its process if the host's ranks [pull](super::pulls).
    OtherProcess(PeerHeap, Option<Remote>),
}

impl SharedMemory {
    /// Where `peer`, or with `None` every rank of the host, can read `buffer`, if they can.
    pub(crate) fn loan(&self, buffer: Span, peer: Option<usize>) -> Option<Place> {
        match peer {
            Some(peer) if !self.reaches(peer) => None,
            Some(peer) if self.is_in_process(self.locals[peer]) => Some(Place::Address(buffer.address)),
            None if self.one_process => Some(Place::Address(buffer.address)),
            _ => heap::offset_of(ptr::with_exposed_provenance(buffer.address), buffer.bytes).map(Place::Heap),
        }
    }

    /// Whether the host's ranks [pull](super::pulls), which all agree on.
    pub(crate) fn pulls(&self) -> bool {
        self.neighbours.iter().any(|neighbour| matches!(neighbour, Neighbour::OtherProcess(_, Some(_))))
    }

    /// Tells the peer of `port` whether this rank may be reading a loan of its.
    pub(crate) fn set_borrowing(&self, port: Port, borrowing: bool) {
        let Seat { local, index, .. } = self.seat(port);
        // Another process keeps its own mapping of what it reads, so the lender need not wait for it.
        if self.is_in_process(local) {
            let edge = self.edges[index].from();
            if borrowing { edge.start_borrowing() } else { edge.stop_borrowing() }
        }
    }

    fn is_in_process(&self, local: usize) -> bool {
        matches!(self.neighbours[local], Neighbour::SameProcess)
    }

    fn has_loan_out(&self, seat: Seat) -> bool {
        let ends = &self.ends[seat.index];
        ends.sender.outstanding().any(|position| ends.held[position % DEPTH].0.is_loan())
    }

    /// A peer, among all or the one given, that has yet to give back a loan of this `traffic`.
    #[inline]
    pub(super) fn borrower(&mut self, traffic: Traffic, peer: Option<usize>) -> Option<usize> {
        let ranks = self.members.len();
        let locals = peer.map_or(0..ranks, |peer| self.locals[peer].min(ranks)..self.locals[peer].min(ranks - 1) + 1);
        for channel in (traffic as usize..self.file.layout.channels).step_by(2) {
            for seat in locals.clone().map(|local| Seat { local, channel, index: channel * ranks + local }) {
                if self.has_loan_out(seat) {
                    self.refresh(seat);
                    if self.has_loan_out(seat) {
                        return Some(self.members[seat.local]);
                    }
                }
            }
        }
        None
    }

    /// Waits until no peer in this process reads a loan. A reader leaves within one step of its own.
    pub(super) fn await_borrowers(&self) {
        let ranks = self.members.len();
        let seats = (0..self.ends.len()).map(|index| Seat { local: index % ranks, channel: index / ranks, index });
        for seat in seats.filter(|&seat| self.is_in_process(seat.local) && self.has_loan_out(seat)) {
            while self.edges[seat.index].to().is_borrowing() {
                std::thread::yield_now();
            }
        }
    }
}
