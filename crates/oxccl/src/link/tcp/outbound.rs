//! The messages that are going into a socket.

use std::collections::VecDeque;

use oxccl_plan::EDGE_DEPTH;

use super::frame::{Broken, HEADER_BYTES, Header, Way, transfer};
use super::pool::{Buffer, Pool};
use crate::link::{Outgoing, Tenure};
use crate::net::Socket;

/// A message that the socket has not taken all of.
struct Parcel {
    header: Header,
    data: *const u8,
    bytes: usize,
    /// How much has been written, counting the header.
    done: usize,
    /// What holds the data, unless that is lent.
    buffer: Option<Buffer>,
}

impl Parcel {
    /// Says whether it is all written now.
    ///
    /// # Safety
    ///
    /// What is left of the data can be read.
    unsafe fn write(&mut self, socket: &Socket) -> Result<bool, Broken> {
        let data = (self.data.cast_mut(), self.bytes);
        // SAFETY: the caller's promise.
        self.done += unsafe { transfer(socket, Way::Out, &mut self.header, data, self.done)? };
        Ok(self.done == HEADER_BYTES + self.bytes)
    }
}

pub(super) struct Outbound {
    queue: VecDeque<Parcel>,
    /// Where the next message is being built.
    slot: Option<Buffer>,
    pub broken: bool,
}

impl Default for Outbound {
    fn default() -> Self {
        Self { queue: VecDeque::with_capacity(EDGE_DEPTH), slot: None, broken: false }
    }
}

impl Outbound {
    pub(super) fn queued(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn slot(&mut self, bytes: usize, pool: &mut Pool) -> *mut u8 {
        pool.take_slot(bytes, &mut self.slot)
    }

    /// Writes what the socket takes at once, and queues the rest.
    ///
    /// # Safety
    ///
    /// As for [`Link::post`](crate::link::Link::post).
    pub(super) unsafe fn post(&mut self, socket: Option<&Socket>, message: Outgoing, pool: &mut Pool) {
        let Outgoing { signature, data, bytes, tenure } = message;
        let buffer = self.slot.take_if(|slot| slot.as_ptr().cast_const() == data);
        let mut parcel = Parcel { header: Header::new(signature, bytes), data, bytes, done: 0, buffer };
        // SAFETY: the caller's promise.
        let written = socket.filter(|_| self.queue.is_empty()).map(|socket| unsafe { parcel.write(socket) });
        // A broken socket is found again by the next flush.
        if let Some(Ok(true)) = written {
            return pool.give(parcel.buffer);
        }
        if let (Tenure::Passing, None) = (tenure, &parcel.buffer)
            && let Some(buffer) = pool.take(bytes)
        {
            let (copy, done) = (parcel.buffer.insert(buffer).as_ptr(), parcel.done.saturating_sub(HEADER_BYTES));
            // SAFETY: both are `bytes` long, and the buffer was free.
            unsafe { copy.add(done).copy_from_nonoverlapping(data.add(done), bytes - done) };
            parcel.data = copy;
        }
        self.queue.push_back(parcel);
    }

    /// Writes what the socket takes, and says whether that was anything.
    pub(super) fn flush(&mut self, socket: &Socket, pool: &mut Pool) -> bool {
        let mut moved = false;
        while let Some(parcel) = self.queue.front_mut().filter(|_| !self.broken && !pool.is_exhausted()) {
            let before = parcel.done;
            // SAFETY: the data is in the parcel's buffer, or is lent until the queue is empty or dropped.
            let written = unsafe { parcel.write(socket) };
            moved |= parcel.done != before;
            match written {
                Ok(true) => pool.give(self.queue.pop_front().and_then(|parcel| parcel.buffer)),
                Ok(false) => break,
                Err(Broken) => self.broken = true,
            }
        }
        moved
    }
}
