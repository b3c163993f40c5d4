//! The fuzz targets, which `scripts/fuzz` runs under libFuzzer and the tests run on seeded inputs.
//!
//! Each plays a peer that sends whatever its input says, to the code that decodes and uses that. None connects to an
//! address from its input. A target panics if it finds a fault, and says whether anything was accepted.

use std::time::Instant;

use rustix::net::{Shutdown, shutdown};
use serde::Serialize;

use crate::net::{Connection, Socket};
use crate::{bootstrap, communicator, health, launcher, link, net, status};

/// A target's body.
pub type Target = fn(Input) -> bool;

/// By name.
pub const TARGETS: &[(&str, Target)] = &[
    ("handshake", net::fuzz::handshake),
    ("unique_id", bootstrap::fuzz::unique_id),
    ("signpost", bootstrap::fuzz::signpost),
    ("roll_call", bootstrap::fuzz::roll_call),
    ("seat", bootstrap::fuzz::seat),
    ("notes", bootstrap::fuzz::notes),
    ("introductions", communicator::fuzz_introductions),
    ("tcp_frames", link::fuzz::tcp_frames),
    ("rdma_set_up", link::fuzz::rdma_set_up),
    ("rdma_frames", link::fuzz::rdma_frames),
    ("shared_memory", link::fuzz::shared_memory),
    ("notices", link::fuzz::notices),
    ("trunk", net::fuzz::trunk),
    ("bulletins", health::fuzz::bulletins),
    ("roster", health::fuzz::roster),
    ("shrink_stances", communicator::fuzz_stances),
    ("status", status::fuzz::replies),
    ("pmi", launcher::fuzz::pmi),
    ("torch_store", launcher::fuzz::torch_store),
];

/// Bytes to draw choices from. Once they run out, all draws are zero or empty.
pub struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    /// Takes no more than a socket holds, so that one thread can play both ends.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(&bytes[..bytes.len().min(4096)])
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn take(&mut self, most: usize) -> &'a [u8] {
        self.0.split_off(..most.min(self.0.len())).unwrap_or_default()
    }

    pub(crate) fn rest(&mut self) -> &'a [u8] {
        self.take(usize::MAX)
    }

    pub(crate) fn array<const N: usize>(&mut self) -> [u8; N] {
        let taken = self.take(N);
        std::array::from_fn(|index| taken.get(index).copied().unwrap_or(0))
    }

    /// `end` is at most 256.
    pub(crate) fn below(&mut self, end: usize) -> usize {
        usize::from(self.array::<1>()[0]) % end
    }

    /// Up to 255 bytes.
    pub(crate) fn piece(&mut self) -> &'a [u8] {
        let len = self.below(256);
        self.take(len)
    }

    /// Mostly what a sound peer would say, or else a small number, one of the largest, or any.
    pub(crate) fn word(&mut self, sound: u64) -> u64 {
        match self.below(16) {
            13 => self.below(256) as u64,
            14 => !(self.below(256) as u64),
            15 => u64::from_le_bytes(self.array()),
            _ => sound,
        }
    }

    /// The encoding of `sound`, with some stretches replaced. Few inputs would make so long a value by themselves.
    pub(crate) fn variant_of(&mut self, sound: &impl Serialize) -> Vec<u8> {
        let mut bytes = postcard::to_stdvec(sound).unwrap();
        for _ in 0..self.below(8) {
            let start = usize::from(u16::from_le_bytes(self.array())) % (bytes.len() + 1);
            bytes.splice(start..bytes.len().min(start + self.below(256)), self.piece().iter().copied());
        }
        bytes
    }

    /// All that is left as framed messages, most of which have their true length.
    pub(crate) fn frames(&mut self) -> Vec<u8> {
        let mut stream = Vec::new();
        while !self.is_empty() {
            let body = self.piece();
            stream.extend((self.word(body.len() as u64) as u32).to_le_bytes().iter().chain(body));
        }
        stream
    }
}

/// `body` as a message on a [`Connection`].
pub(crate) fn frame(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), body].concat()
}

/// A socket that yields `bytes` and then ends, and its other end, which takes what is sent back.
pub(crate) fn fed(bytes: &[u8]) -> (Socket, Connection<()>) {
    let (ours, theirs) = Socket::pair();
    let theirs = Connection::new(theirs);
    theirs.send_bytes(bytes, &[], Instant::now()).unwrap();
    shutdown(&theirs.socket, Shutdown::Write).unwrap();
    (ours, theirs)
}

#[cfg(test)]
mod tests {
    use super::*;

    const INPUTS: usize = 300;

    #[test]
    fn every_target_survives_seeded_inputs_and_accepts_some() {
        let accepts_none = |(name, target): &&(&str, Target)| {
            let mut seed = blake3::Hasher::new().update(name.as_bytes()).finalize_xof();
            let mut input = |round: usize| {
                let mut pairs = vec![[0; 2]; 4 << (round % 7)];
                seed.fill(pairs.as_flattened_mut());
                // Tags, ranks and lengths are small.
                let masks = [0, 0, 0, 1, 1, 3, 15, 255];
                Vec::from_iter(pairs.into_iter().map(|[byte, kind]| byte & masks[usize::from(kind) % masks.len()]))
            };
            (0..INPUTS).filter(|&round| target(Input::new(&input(round)))).count() == 0
        };
        let shallow: Vec<_> = TARGETS.iter().filter(accepts_none).map(|(name, _)| name).collect();
        assert!(shallow.is_empty(), "{shallow:?} accepted no input");
    }
}
