//! The fuzz targets for links, and the step that they all wait with.

use std::{ptr, slice};

pub(crate) use super::rdma::fuzz::{frames as rdma_frames, set_up as rdma_set_up};
pub(crate) use super::shared_memory::fuzz::{messages as shared_memory, notices};
pub(crate) use super::tcp::fuzz::frames as tcp_frames;
use super::{Awaited, Incoming};
use crate::call::Signature;
use crate::fuzzing::Input;
use crate::health::Record;

const UNTOUCHED: u8 = 0xEE;
const MARGIN: usize = 64;

/// A step's wait for one message.
pub(super) struct Expectation {
    pub awaited: Awaited,
    /// The destination, with a margin on each side.
    memory: Vec<u8>,
}

impl Expectation {
    pub(super) fn draw(input: &mut Input) -> Self {
        let bytes = [0, 8, 216, 217, 3000, 8 << 10, 33_000][input.below(7)];
        let mut memory = vec![UNTOUCHED; bytes + 2 * MARGIN];
        let destination = if input.below(2) == 0 { ptr::null_mut() } else { memory.as_mut_ptr().wrapping_add(MARGIN) };
        let signature = Signature { number: 7, count: bytes as u64, terms: 1 };
        Self { awaited: Awaited { signature, bytes, destination }, memory }
    }

    /// The signature and length in a peer's header.
    pub(super) fn header(&self, input: &mut Input) -> [u64; 4] {
        let Awaited { signature: Signature { number, count, terms }, bytes, .. } = self.awaited;
        [number, count, terms, bytes as u64].map(|sound| input.word(sound))
    }

    /// Does what a step does with a message that it has opened. Returns the data if it would use that.
    pub(super) fn check(&self, (signature, incoming): (Signature, Option<Incoming>)) -> Option<Vec<u8>> {
        let is_untouched = |bytes: &[u8]| bytes.iter().all(|&byte| byte == UNTOUCHED);
        assert!(is_untouched(&self.memory[..MARGIN]) && is_untouched(&self.memory[MARGIN + self.awaited.bytes..]));
        if signature != self.awaited.signature {
            assert!(self.memory == vec![UNTOUCHED; self.memory.len()], "another message reached the destination");
            assert!(!Record(signature).to_string().is_empty());
            return None;
        }
        // SAFETY: the link has said that the data is that long, which is what is being tested.
        Some(unsafe { slice::from_raw_parts(incoming?.data, self.awaited.bytes) }.to_vec())
    }
}
