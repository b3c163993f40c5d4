//! How the host executor cuts a call into chunks. Every rank computes the same.
//!
//! Chunk `c` is the `c`-th *piece* of every slice, and is dealt to *stripe* `c % stripes`. A stripe has
//! edges of its own and runs the whole plan for one chunk after another, so on a network one stripe
//! folds, or waits out a latency, while the others send.

use crate::{DataType, Hosts, Needs};

/// The most stripes that a call has.
pub const MAX_STRIPES: usize = 4;
/// The longest message on a network.
pub const NETWORK_MESSAGE_BYTES: usize = 256 << 10;
/// The usual message between ranks that all share memory, so that a call's slots stay in the cores' own
/// caches. A network link may hold three of these for every peer.
pub const SHORT_MESSAGE_BYTES: usize = 64 << 10;
/// The most that one chunk of a call in GPU memory takes on the host, for its input and again for its output.
pub const WINDOW_BYTES: usize = 2 << 20;
/// How many messages an edge in shared memory holds.
pub const SHARED_EDGE_DEPTH: usize = 4;

const LONG_MESSAGE_BYTES: usize = 1 << 20;
/// For all ranks of a host, since the slots that a rank has read count as its memory too.
const LONG_SLOTS_BYTES: usize = 32 << 20;
const NETWORK_SLOTS_BYTES: usize = 16 << 20;
const SCRATCH_BYTES: usize = 8 << 20;
const PAGE: usize = 4096;

/// What a communicator's links can carry of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// The longest message, unless a call is [lengthened](Self::lengthened).
    pub message_bytes: usize,
    /// The longest of any call.
    pub long_message_bytes: usize,
    /// The most stripes.
    pub stripes: usize,
}

impl Capacity {
    /// For ranks on `hosts`, with or without `shared_memory` inside each.
    pub fn new(hosts: &Hosts, shared_memory: bool) -> Self {
        let neighbours = if shared_memory { hosts.largest() - 1 } else { 0 };
        let (longest, stripes, budget) = match neighbours + 1 == hosts.ranks() {
            true => (SHORT_MESSAGE_BYTES, 1, 32 << 20),
            false => (NETWORK_MESSAGE_BYTES, MAX_STRIPES, 16 << 20),
        };
        // With very many ranks on a host, messages shrink so that their slots stay within the budget.
        let slots = (stripes * SHARED_EDGE_DEPTH * neighbours).max(1);
        let afforded = |budget: usize| budget / slots / PAGE * PAGE;
        let message_bytes = afforded(budget).clamp(PAGE, longest);
        let long_message_bytes =
            if stripes == 1 { afforded(LONG_SLOTS_BYTES / hosts.ranks()).min(LONG_MESSAGE_BYTES) } else { 0 };
        Self { message_bytes, long_message_bytes: long_message_bytes.max(message_bytes), stripes }
    }

    /// The same for a call that does better with messages of so many `bytes`, as far as the slots hold them.
    #[inline]
    #[must_use]
    pub fn lengthened(self, bytes: usize) -> Self {
        Self { message_bytes: bytes.clamp(self.message_bytes, self.long_message_bytes), ..self }
    }
}

/// How one call is cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    /// How many bytes of each slice one chunk has: a multiple of 8.
    pub piece: usize,
    /// How many chunks may be under way at once.
    pub stripes: usize,
}

impl Cut {
    /// For a collective whose plan has these `needs`.
    #[inline]
    pub fn collective(capacity: Capacity, needs: Needs, data_type: DataType) -> Self {
        let Capacity { mut message_bytes, mut stripes, .. } = capacity;
        if stripes > 1 {
            // Many peers keep the network busy by themselves, and each stripe costs a socket for each.
            stripes = [(16, stripes), (40, 2)].iter().find(|limit| needs.peers <= limit.0).map_or(1, |limit| limit.1);
            // An edge holds one message on its way in, and two on their way out.
            let affordable = NETWORK_SLOTS_BYTES / (stripes * needs.peers.max(1) * 3);
            message_bytes = message_bytes.min(affordable.max(SHORT_MESSAGE_BYTES));
        }
        let mut piece = if needs.bundle > 1 { message_bytes / needs.bundle } else { message_bytes };
        if needs.scratch > 0 {
            piece = piece.min(SCRATCH_BYTES / (stripes * needs.scratch));
        }
        if needs.wide {
            piece /= data_type.widening();
        }
        Self { piece: aligned(piece), stripes }
    }

    /// For a send or a receive among so many `ranks`, through shared memory or not.
    pub fn point_to_point(ranks: usize, in_shared_memory: bool) -> Self {
        if in_shared_memory {
            return Self { piece: SHORT_MESSAGE_BYTES, stripes: 1 };
        }
        let affordable = NETWORK_SLOTS_BYTES / (MAX_STRIPES * ranks);
        Self { piece: aligned(affordable.clamp(SHORT_MESSAGE_BYTES, NETWORK_MESSAGE_BYTES)), stripes: MAX_STRIPES }
    }

    /// The same, with chunks of so many `slices` that fit in [`WINDOW_BYTES`].
    #[must_use]
    pub fn windowed(self, slices: usize) -> Self {
        Self { piece: self.piece.min(aligned(WINDOW_BYTES / slices)), ..self }
    }
}

/// Whole cache lines where there is room for one, and always whole elements.
fn aligned(bytes: usize) -> usize {
    if bytes >= 64 { bytes & !63 } else { (bytes & !7).max(8) }
}
