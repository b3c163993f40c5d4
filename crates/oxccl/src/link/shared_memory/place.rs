//! How a message in shared memory says where its data is.

use crate::call::Signature;
use crate::link::edge::Header;

/// A header has the kind of place above the signature's terms.
const TAG_SHIFT: u32 = 56;

/// Where a message's data is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// In the message.
    Inline,
    /// In one of the sender's slots.
    Slot(u32),
    /// In one of the slots that the two ranks [hand to and fro](super::gifts).
    Gift(u8),
    /// Lent, at an offset into the sender's heap of shared buffers.
    Heap(u64),
    /// Lent, at an address in the sender's process. A receiver in another has to [pull](super::pulls) it.
    Address(usize),
}

impl Place {
    pub(super) fn is_loan(self) -> bool {
        matches!(self, Self::Heap(_) | Self::Address(_))
    }

    /// The place `bytes` further into a loan.
    pub(crate) fn advanced(self, bytes: usize) -> Self {
        match self {
            Self::Heap(offset) => Self::Heap(offset + bytes as u64),
            Self::Address(address) => Self::Address(address + bytes),
            other => other,
        }
    }

    /// That of a message with this `signature` whose data is here.
    #[inline]
    pub(super) fn header(self, Signature { number, count, terms }: Signature) -> Header {
        let (tag, value): (u64, _) = match self {
            Self::Inline => (0, 0),
            Self::Slot(slot) => (1, slot.into()),
            Self::Heap(offset) => (2, offset),
            Self::Address(address) => (3, address as u64),
            Self::Gift(gift) => (4, gift.into()),
        };
        [number, count, terms | tag << TAG_SHIFT, value]
    }

    /// What a header says, which may be no place at all.
    #[inline]
    pub(super) fn of_header([number, count, terms, value]: Header) -> (Signature, Option<Self>) {
        let place = match terms >> TAG_SHIFT {
            0 => Some(Self::Inline),
            1 => value.try_into().ok().map(Self::Slot),
            2 => Some(Self::Heap(value)),
            3 => value.try_into().ok().map(Self::Address),
            4 => value.try_into().ok().map(Self::Gift),
            _ => None,
        };
        (Signature { number, count, terms: terms % (1 << TAG_SHIFT) }, place)
    }
}
