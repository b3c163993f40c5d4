//! One port's queue pair, with the ring that the peer writes and a copy of the peer's ring to write from.
//!
//! A frame is one RDMA write, whose immediate gives its length. A *credit* is an empty write that frees the oldest
//! frame.

use std::slice;
use std::sync::Arc;
use std::time::Instant;

use oxccl_verbs::{
    Access, Address, Channel, Completion, Depths, Endpoint, Error, Memory, Payload, QueuePair, Registration, Remote,
    Result, Write,
};
use serde::{Deserialize, Serialize};

use super::pulse::{Finding, Pulse, Tolerance};
use super::ring::{FRAMES, Frame, HEADER_BYTES, Ring};
use crate::call::Signature;

/// Immediates below these are the lengths of frames' data.
const CREDIT: u32 = u32::MAX;
const PROBE: u32 = u32::MAX - 1;
/// Fills a packet of any path, so that a switch with a smaller MTU fails the probe.
const PROBE_BYTES: usize = 4096;
/// The peer may send a ring's frames, their credits and its probe. Our own writes complete a little later.
const DEPTHS: Depths = Depths { writes: 4 * FRAMES as u8, immediates: 2 * FRAMES as u8 + 1 };

/// What one end tells the other.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Offer {
    pub endpoint: Endpoint,
    ring: Remote,
    pub ring_bytes: usize,
}

/// What every frame of a message starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub signature: Signature,
    /// The whole message's length. It is the peer's word, so good only for comparing.
    pub bytes: u64,
    /// How many messages of this edge went over TCP, all of which come first.
    pub earlier: u64,
}

/// The frames that have come, which is all that reading messages needs of a wire.
pub(super) trait Inlet {
    /// The oldest: its header, and its data and their length.
    fn oldest(&self) -> Option<(Header, *const u8, usize)>;

    /// Gives the oldest back to the peer.
    fn free_oldest(&mut self);
}

/// What [`Inlet::oldest`] says of `frame`.
///
/// # Safety
///
/// The frame lies in a ring that starts at `ring`, which is aligned to 8 bytes.
pub(super) unsafe fn read_frame(ring: *const u8, frame: Frame) -> (Header, *const u8, usize) {
    let start = ring.wrapping_add(frame.offset);
    // SAFETY: the caller's promise, and any bits make words.
    let [number, count, terms, bytes, earlier] = unsafe { start.cast::<[u64; 5]>().read_volatile() }.map(u64::from_le);
    let header = Header { signature: Signature { number, count, terms }, bytes, earlier };
    (header, start.wrapping_add(HEADER_BYTES), frame.data_bytes)
}

pub(super) struct Wire {
    /// First, so that it is gone before its memory is, and a peer's last credit meets silence instead of a refusal.
    pair: Arc<QueuePair>,
    source: Registration,
    target: Registration,
    remote: Remote,
    outgoing: Ring,
    incoming: Ring,
    writes: Writes,
    credits_owed: usize,
    pulse: Pulse,
    /// Why it is of no more use. Frames that came before stay readable.
    pub fault: Option<Error>,
}

/// Writes are numbered from 1. These are the last of each kind.
#[derive(Default)]
struct Writes {
    posted: u64,
    completed: u64,
    /// A frame or a probe.
    needed: u64,
    /// One that was made only to take the pulse.
    beat: u64,
}

impl Wire {
    pub(super) fn new(channel: &Channel, address: Address, ring_bytes: usize) -> Result<Self> {
        let register = |access| Registration::new(channel.device(), &Memory::new(ring_bytes)?, access);
        let (source, target) = (register(Access::Source)?, register(Access::Target)?);
        let pair = Arc::new(QueuePair::new(channel, address, DEPTHS)?);
        (0..DEPTHS.immediates).try_for_each(|_| pair.expect_immediate())?;
        let (outgoing, incoming) = (Ring::new(ring_bytes), Ring::new(ring_bytes));
        let (remote, writes, credits_owed, pulse, fault) = Default::default();
        Ok(Self { pair, source, target, remote, outgoing, incoming, writes, credits_owed, pulse, fault })
    }

    pub(super) fn ring_bytes(&self) -> usize {
        self.target.memory().bytes()
    }

    pub(super) fn pair(&self) -> &Arc<QueuePair> {
        &self.pair
    }

    pub(super) fn offer(&self) -> Offer {
        Offer { endpoint: self.pair.endpoint(), ring: self.target.remote(), ring_bytes: self.ring_bytes() }
    }

    /// Both ends use as much of their rings as the smaller has.
    pub(super) fn accept(&mut self, offer: &Offer) {
        let bytes = self.ring_bytes().min(offer.ring_bytes);
        (self.remote, self.outgoing, self.incoming) = (offer.ring, Ring::new(bytes), Ring::new(bytes));
    }

    /// Starts a write that proves the path when it is [delivered](Self::is_delivered).
    pub(super) fn probe(&mut self) {
        self.write(0, PROBE_BYTES, Some(PROBE));
    }

    /// Whether all frames and probes are in the peer's memory.
    pub(super) fn is_delivered(&self) -> bool {
        self.writes.completed >= self.writes.needed
    }

    pub(super) fn owes_credit(&self) -> bool {
        self.credits_owed > 0 && self.fault.is_none()
    }

    fn can_write(&self) -> bool {
        self.fault.is_none() && self.writes.posted - self.writes.completed < DEPTHS.writes.into()
    }

    fn write(&mut self, offset: usize, bytes: usize, immediate: Option<u32>) {
        let payload = match bytes <= self.pair.inline_bytes() {
            // SAFETY: the range is in the ring, which only this process writes, and not during this call.
            true => Payload::Inline(unsafe { slice::from_raw_parts(self.source.memory().start().add(offset), bytes) }),
            false => Payload::Registered(&self.source, offset..offset + bytes),
        };
        self.writes.posted += 1;
        if immediate.is_some_and(|immediate| immediate != CREDIT) {
            self.writes.needed = self.writes.posted;
        }
        let write = Write { payload, to: self.remote.advanced(offset), immediate, id: self.writes.posted };
        self.fault = self.pair.write(write).err().or(self.fault.take());
    }

    /// Takes the completions, and says whether there were any. Those of the pulse are no progress, and do not count.
    pub(super) fn poll(&mut self) -> bool {
        let mut moved = false;
        while self.fault.is_none() {
            match self.pair.completions().poll() {
                Ok(None) => break,
                Ok(Some(Completion::Written(id))) => {
                    self.writes.completed = id;
                    if id == self.writes.beat {
                        continue;
                    }
                }
                Ok(Some(Completion::Immediate(immediate))) => self.fault = self.hear(immediate).err(),
                Err(error) => self.fault = Some(error),
            }
            moved = true;
        }
        self.pay_credits();
        moved
    }

    fn hear(&mut self, immediate: u32) -> Result<()> {
        let is_sound = match immediate {
            PROBE => true,
            CREDIT => self.outgoing.pop().is_some(),
            data_bytes => self.incoming.push(data_bytes as usize).is_some(),
        };
        if is_sound { self.pair.expect_immediate() } else { Err(Error::Invalid("the peer overran its ring")) }
    }

    fn pay_credits(&mut self) {
        while self.credits_owed > 0 && self.can_write() {
            self.credits_owed -= 1;
            self.write(0, 0, Some(CREDIT));
        }
    }

    /// Has the next completion make the channel readable.
    pub(super) fn arm(&mut self) {
        if self.fault.is_none() {
            self.fault = self.pair.completions().arm().err();
        }
    }

    /// For a wire that a call waits on, and that was polled after `now`.
    pub(super) fn take_pulse(&mut self, now: Instant, tolerance: Tolerance) {
        match self.pulse.take(self.writes.posted, self.writes.completed, now, tolerance) {
            _ if self.fault.is_some() => {}
            Finding::Wait => {}
            // Without an immediate, it needs nothing of the peer's process.
            Finding::Write => {
                self.write(0, 0, None);
                self.writes.beat = self.writes.posted;
            }
            Finding::Dead => {
                // So that the peer's writes fail too. If the device refuses even this, it takes none.
                let _ = self.pair.sever();
                self.fault = Some(Error::Invalid("a write had no answer within OXCCL_PEER_TIMEOUT"));
            }
        }
    }

    pub(super) fn most_data(&self) -> usize {
        self.outgoing.most_data()
    }

    fn data(ring: &Registration, frame: Frame) -> *mut u8 {
        ring.memory().start().wrapping_add(frame.offset + HEADER_BYTES)
    }

    /// Where the data of the next frame goes, if that can be sent now.
    pub(super) fn next_data(&self, bytes: usize) -> Option<*mut u8> {
        self.outgoing.place(bytes).filter(|_| self.can_write()).map(|frame| Self::data(&self.source, frame))
    }

    /// Sends a frame, and says whether there was room for it.
    ///
    /// # Safety
    ///
    /// `data` can be read for `bytes`.
    pub(super) unsafe fn send(&mut self, header: Header, data: *const u8, bytes: usize) -> bool {
        let Some(frame) = self.can_write().then(|| self.outgoing.push(bytes)).flatten() else { return false };
        let (Signature { number, count, terms }, place) = (header.signature, Self::data(&self.source, frame));
        // SAFETY: the frame is in the ring, aligned, and free since the peer has given credit for what was there.
        unsafe {
            if bytes > 0 && place.cast_const() != data {
                place.copy_from(data, bytes);
            }
            let words = [number, count, terms, header.bytes, header.earlier].map(u64::to_le);
            place.sub(HEADER_BYTES).cast::<[u64; 5]>().write(words);
        }
        self.write(frame.offset, HEADER_BYTES + bytes, Some(bytes as u32));
        true
    }
}

impl Inlet for Wire {
    fn oldest(&self) -> Option<(Header, *const u8, usize)> {
        // SAFETY: the ring is no longer than its memory, which starts at a page.
        self.incoming.oldest().map(|frame| unsafe { read_frame(self.target.memory().start(), frame) })
    }

    fn free_oldest(&mut self) {
        self.credits_owed += usize::from(self.incoming.pop().is_some());
        self.pay_credits();
    }
}
