//! The fuzz targets for the RDMA link, which need no device.

use std::sync::Arc;

use super::adapters::{Card, pairs};
use super::mailbox::{LETTER_BYTES, Mailbox, Stage};
use super::messages::Inbound;
use super::ring::{COMPACT_BYTES, HEADER_BYTES, ROOMY_BYTES, Ring};
use super::wire::{Header, Inlet, read_frame};
use crate::fuzzing::{Input, fed};
use crate::link::fuzz::Expectation;
use crate::link::pool::Pool;
use crate::link::{Port, Traffic};

/// Two ranks' cards, and letters.
pub(crate) fn set_up(mut input: Input) -> bool {
    if let Ok([lower, higher]) = postcard::from_bytes::<[Card; 2]>(input.piece()) {
        for [low, high] in pairs(&lower.addresses, &higher.addresses, [input.below(256), input.below(256)]) {
            let (ours, theirs) = (lower.addresses[low], higher.addresses[high]);
            assert!((256..=4096).contains(&ours.path_mtu(&theirs)) && !theirs.to_string().is_empty());
        }
    }
    let mut stream = Vec::new();
    while !input.is_empty() && stream.len() < 20 * LETTER_BYTES {
        stream.extend(input.piece());
        stream.resize(stream.len().next_multiple_of(LETTER_BYTES) + input.word(0) as usize % LETTER_BYTES, 0);
    }
    let ((socket, _peer), mut mailbox) = (fed(&stream), Mailbox::default());
    mailbox.socket = Some(Arc::new(socket));
    let letters = [0, 1].map(|stripe| mailbox.latest(Port { peer: 1, traffic: Traffic::Collective, stripe }));
    for offer in letters.iter().filter_map(|letter| letter.offer) {
        let mut ring = Ring::new(offer.ring_bytes.min(ROOMY_BYTES));
        assert!(ring.most_data() >= 4096 && ring.push(ring.most_data()).is_some());
    }
    letters.iter().any(|letter| letter.stage != Stage::Unused)
}

/// The receiving half of a wire.
struct Target {
    memory: Vec<u64>,
    ring: Ring,
}

impl Inlet for Target {
    fn oldest(&self) -> Option<(Header, *const u8, usize)> {
        let frame = self.ring.oldest()?;
        assert!(frame.offset + HEADER_BYTES + frame.data_bytes <= COMPACT_BYTES);
        // SAFETY: just checked.
        Some(unsafe { read_frame(self.memory.as_ptr().cast(), frame) })
    }

    fn free_oldest(&mut self) {
        self.ring.pop();
    }
}

/// Frames with any header and length. A message that is accepted must have come whole.
pub(crate) fn frames(mut input: Input) -> bool {
    let mut target = Target { memory: vec![0; COMPACT_BYTES / 8], ring: Ring::new(COMPACT_BYTES) };
    let (mut inbound, mut pool, mut accepted) = (Inbound::default(), Pool::default(), 0u8);
    while !input.is_empty() && accepted < 40 {
        let (expectation, mut sent) = (Expectation::draw(&mut input), 0);
        let (awaited, filling) = (expectation.awaited, [accepted + 1; 8]);
        // SAFETY: the expectation outlives the message, or the loop ends.
        while !unsafe { inbound.gather(&mut target, &awaited, &mut pool) } {
            let immediate = input.word((awaited.bytes - sent).min(target.ring.most_data()) as u64) as u32;
            let Some(frame) = target.ring.push(immediate as usize) else { return accepted > 0 };
            let words = &mut target.memory[frame.offset / 8..][..(HEADER_BYTES + frame.data_bytes).div_ceil(8)];
            words.fill(u64::from_ne_bytes(filling));
            words[..4].copy_from_slice(&expectation.header(&mut input).map(u64::to_le));
            sent += frame.data_bytes;
        }
        let Some(data) = expectation.check(inbound.open(awaited.bytes)) else { break };
        assert!(sent == awaited.bytes && data == vec![filling[0]; sent]);
        inbound.release(&mut target, &mut pool);
        accepted += 1;
    }
    accepted > 0
}
