//! What carries messages between ranks: one trait, over shared memory, TCP and RDMA.

mod bell;
#[cfg(test)]
mod conformance;
mod edge;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod outbox;
mod pool;
mod ports;
mod rdma;
mod routes;
mod shared_memory;
mod slots;
mod sync;
mod tcp;
#[cfg(test)]
mod tests;
mod waiting;

pub(crate) use bell::Bell;
pub(crate) use edge::{INLINE_BYTES, Line};
use oxccl_plan::MAX_STRIPES;
pub(crate) use rdma::{Adapters, Card, Rdma};
pub(crate) use routes::Routes;
pub(crate) use shared_memory::{NOTICE_BYTES, Neighbour, Place, SharedMemory, shared_bytes};
pub(crate) use tcp::Tcp;
pub(crate) use waiting::{Patience, Waiting};

use crate::call::Signature;

/// Collectives have edges of their own, so that they and sends never hold each other up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Traffic {
    Collective,
    PointToPoint,
}

/// This rank's ends of a pair of edges, one to a peer and one from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Port {
    pub peer: usize,
    pub traffic: Traffic,
    pub stripe: usize,
}

impl Port {
    /// How many ports a rank can have with one peer, counting the stripes past the last that links use for
    /// their own ends.
    pub(crate) const CHANNELS: usize = 4 * MAX_STRIPES;

    /// Carries no messages. Its socket is where the RDMA link sets up the others.
    pub(crate) fn for_set_up(peer: usize) -> Self {
        Self { peer, traffic: Traffic::Collective, stripe: MAX_STRIPES }
    }

    /// The stripe that stands for a host's notices, where one post reaches all. Only a call that sends one message to
    /// every rank of the host, and reads one from each, may use it.
    pub(crate) const NOTICES: usize = MAX_STRIPES + 1;
    /// The same, but each peer gets a message of its own, and all are equally long. They must [fit](shared_bytes)
    /// in one notice.
    pub(crate) const SHARES: usize = MAX_STRIPES + 2;
    /// That for a call in which one rank sends one message to all others, and nothing else travels.
    pub(crate) const FEED: usize = MAX_STRIPES + 3;

    /// Its number among those with its peer, the same at both ends.
    pub(crate) fn channel(self) -> usize {
        2 * self.stripe + self.traffic as usize
    }

    /// Its number among all of a rank's ports.
    pub(crate) fn index(self) -> usize {
        self.peer * Self::CHANNELS + self.channel()
    }
}

/// A message to post.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outgoing {
    pub signature: Signature,
    pub data: *const u8,
    pub bytes: usize,
    pub tenure: Tenure,
}

/// How long the data of a message stays where it is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Tenure {
    /// While it is posted. A link copies it, unless it is in the [slot](Link::slot) that the link gave out.
    Passing,
    /// Until the edge has [settled](Link::unsettled), or the link is [recalled](Link::recall). It comes with the
    /// place where ranks that share memory find it, if they can.
    Lent(Option<Place>),
}

/// The message that a step waits for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Awaited {
    pub signature: Signature,
    pub bytes: usize,
    /// Null, or where the data is bound for. Once the signature has matched, a link may put it straight
    /// there, until the message is released or the link is recalled.
    pub destination: *mut u8,
}

/// The data of a message that has arrived. It is aligned like the buffer that it came from, or to 8 bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Incoming {
    pub data: *const u8,
    /// Whether it is in the sender's own buffer, which the sender takes back if it stops.
    pub is_lent: bool,
}

/// First-in first-out edges to and from some peers. No method blocks, but for [`Self::recall`].
///
/// An edge takes [`EDGE_DEPTH`](oxccl_plan::EDGE_DEPTH) messages of a collective, and at least one of a send,
/// without the receiver's help. A link on a network connects a port when it is first asked for room or for a
/// message there.
pub(crate) trait Link: Send {
    /// Whether a message can be posted.
    fn has_room(&mut self, port: Port) -> bool;

    /// Where to build the next message of a port that has room, aligned to 8 bytes. It stays as it is until that
    /// message is posted. `bytes` is within the call's [`Cut`](oxccl_plan::Cut).
    fn slot(&mut self, port: Port, bytes: usize) -> *mut u8;

    /// Sends a message from a port that has room.
    ///
    /// # Safety
    ///
    /// The data can be read for as long as its tenure says. On [`Port::NOTICES`] and [`Port::SHARES`], every peer's
    /// message of the last call there has been released.
    unsafe fn post(&mut self, port: Port, message: Outgoing);

    /// Whether the next message is there, or at least enough of it to show that it is not the `awaited` one.
    ///
    /// # Safety
    ///
    /// A destination can be written for as long as [`Awaited`] says. `awaited` is the same until the release.
    unsafe fn has_message(&mut self, port: Port, awaited: &Awaited) -> bool;

    /// The signature of the message that is there, and its data unless that cannot be `bytes` long. The data stays
    /// until the release, or until another message from that peer is opened.
    fn open(&mut self, port: Port, bytes: usize) -> (Signature, Option<Incoming>);

    /// Is done with the message that is there.
    fn release(&mut self, port: Port);

    /// The signature of the next message, if that has come. Connects nothing.
    fn peek(&mut self, port: Port) -> Option<Signature>;

    /// A peer, among all or the one given, for which a message of this `traffic` still needs the caller's
    /// buffer, or would be lost if this process exited now.
    fn unsettled(&mut self, traffic: Traffic, peer: Option<usize>) -> Option<usize>;

    /// Whether all that a peer which is known to be gone sent to this port can now be had without waiting.
    fn is_drained(&mut self, _port: Port) -> bool {
        true
    }

    /// Moves posted messages on. Says whether any bytes have moved, either way, since it was last asked.
    fn progress(&mut self) -> bool {
        false
    }

    /// Whether a port that has been used is still on its way to a faster means. Only more use moves it on.
    fn is_warming_up(&self) -> bool {
        false
    }

    /// Has the rank's bell rung once something that was last found lacking may be there.
    fn watch(&mut self) {}

    /// After a failure, returns once neither the link nor a peer in this process uses a caller's buffer.
    fn recall(&mut self);
}
