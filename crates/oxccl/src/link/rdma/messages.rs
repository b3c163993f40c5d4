//! Messages on a wire. One that fits in a frame is built and read where it lies; a longer one is cut up and copied.

use std::collections::VecDeque;
use std::ptr;

use super::wire::{Header, Inlet, Wire};
use crate::call::Signature;
use crate::link::tcp::{Buffer, Pool};
use crate::link::{Awaited, Incoming, Outgoing, Tenure};

/// A message that the ring has not taken all of.
struct Parcel {
    header: Header,
    data: *const u8,
    done: usize,
    /// What holds the data, unless that is lent.
    buffer: Option<Buffer>,
}

impl Parcel {
    /// Says whether it is all sent now.
    ///
    /// # Safety
    ///
    /// What is left of the data can be read.
    unsafe fn send(&mut self, wire: &mut Wire) -> bool {
        loop {
            let left = self.header.bytes as usize - self.done;
            let bytes = left.min(wire.most_data());
            // SAFETY: the caller's promise.
            if !unsafe { wire.send(self.header, self.data.wrapping_add(self.done), bytes) } {
                return false;
            }
            self.done += bytes;
            if bytes == left {
                return true;
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Outbound {
    /// How many messages went over TCP.
    pub earlier: u64,
    queue: VecDeque<Parcel>,
    /// Where the next message is being built, if not in the ring.
    slot: Option<Buffer>,
}

impl Outbound {
    pub(super) fn queued(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn slot(&mut self, wire: &Wire, bytes: usize, pool: &mut Pool) -> *mut u8 {
        pool.give(self.slot.take());
        let in_ring = wire.next_data(bytes).filter(|_| self.queue.is_empty());
        in_ring.unwrap_or_else(|| pool.take_slot(bytes, &mut self.slot))
    }

    /// Sends what the ring takes at once, and queues the rest.
    ///
    /// # Safety
    ///
    /// As for [`Link::post`](crate::link::Link::post).
    pub(super) unsafe fn post(&mut self, wire: &mut Wire, message: Outgoing, pool: &mut Pool) {
        let Outgoing { signature, data, bytes, tenure } = message;
        let header = Header { signature, bytes: bytes as u64, earlier: self.earlier };
        let buffer = self.slot.take_if(|slot| slot.as_ptr().cast_const() == data);
        let mut parcel = Parcel { header, data, done: 0, buffer };
        // SAFETY: the caller's promise.
        if self.queue.is_empty() && unsafe { parcel.send(wire) } {
            return pool.give(parcel.buffer);
        }
        if let (Tenure::Passing, None, 1..) = (tenure, &parcel.buffer, bytes)
            && let Some(buffer) = pool.take(bytes)
        {
            let (copy, done) = (parcel.buffer.insert(buffer).as_ptr(), parcel.done);
            // SAFETY: both are `bytes` long, and the buffer was free.
            unsafe { copy.add(done).copy_from_nonoverlapping(data.add(done), bytes - done) };
            parcel.data = copy;
        }
        self.queue.push_back(parcel);
    }

    /// Sends what the ring takes.
    pub(super) fn flush(&mut self, wire: &mut Wire, pool: &mut Pool) {
        // SAFETY: the data is in the parcel's buffer, or is lent until the queue is empty or dropped.
        while !pool.is_exhausted() && self.queue.front_mut().is_some_and(|parcel| unsafe { parcel.send(wire) }) {
            pool.give(self.queue.pop_front().and_then(|parcel| parcel.buffer));
        }
    }
}

/// The message that is coming in.
#[derive(Default)]
pub(super) struct Inbound {
    /// How many messages came over TCP and have been released.
    pub earlier: u64,
    header: Option<Header>,
    /// Null, or where the data is: in its frame, in `buffer`, or at its destination.
    data: *const u8,
    done: usize,
    holds_frame: bool,
    buffer: Option<Buffer>,
}

impl Inbound {
    pub(super) fn peek(&mut self, wire: &impl Inlet) -> Option<Signature> {
        self.header = self.header.or_else(|| Some(wire.oldest()?.0));
        self.header.map(|header| header.signature)
    }

    /// Takes what has come of the message. Says whether it is whole, or has shown that it is another.
    ///
    /// # Safety
    ///
    /// As for [`Link::has_message`](crate::link::Link::has_message).
    pub(super) unsafe fn gather(&mut self, wire: &mut impl Inlet, awaited: &Awaited, pool: &mut Pool) -> bool {
        self.peek(wire);
        let Some(header) = self.header else { return false };
        if (header.signature, header.bytes) != (awaited.signature, awaited.bytes as u64) {
            return true;
        }
        while !self.is_whole(awaited.bytes) {
            let Some((part_of, data, bytes)) = wire.oldest() else { return false };
            if part_of != header || bytes > awaited.bytes - self.done {
                // It never becomes whole, so opening it gives no data.
                return true;
            }
            if self.data.is_null() && bytes == awaited.bytes {
                (self.data, self.done, self.holds_frame) = (data, bytes, true);
                break;
            }
            if self.data.is_null() && !awaited.destination.is_null() {
                self.data = awaited.destination;
            } else if self.data.is_null() {
                let Some(buffer) = pool.take(awaited.bytes) else { return false };
                self.data = self.buffer.insert(buffer).as_ptr();
            }
            // SAFETY: the frame is that long, and so is the rest of the buffer, or of the caller's destination.
            unsafe { self.data.cast_mut().add(self.done).copy_from_nonoverlapping(data, bytes) };
            self.done += bytes;
            wire.free_oldest();
        }
        true
    }

    fn is_whole(&self, bytes: usize) -> bool {
        !self.data.is_null() && self.done == bytes
    }

    pub(super) fn open(&self, bytes: usize) -> (Signature, Option<Incoming>) {
        let signature = self.header.map_or(Signature { number: 0, count: 0, terms: 0 }, |header| header.signature);
        (signature, self.is_whole(bytes).then_some(Incoming { data: self.data, is_lent: false }))
    }

    pub(super) fn release(&mut self, wire: &mut impl Inlet, pool: &mut Pool) {
        if self.holds_frame {
            wire.free_oldest();
        }
        pool.give(self.buffer.take());
        (self.header, self.data, self.done, self.holds_frame) = (None, ptr::null(), 0, false);
    }
}
