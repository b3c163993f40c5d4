//! The sizes at which the library changes how it runs a call.

use oxccl::Kind;
use oxccl_plan::{MAX_STRIPES, NETWORK_MESSAGE_BYTES as MESSAGE};

use crate::Memory;
use crate::harness::Rank;

/// What carries a job's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Host,
    Gpu,
    /// The host's links to other hosts, whatever memory the buffers are in.
    Network,
}

impl Path {
    pub fn of(rank: &Rank) -> Self {
        match rank.memory {
            _ if rank.layout.is_remote() => Self::Network,
            Memory::Host => Self::Host,
            Memory::Gpu => Self::Gpu,
        }
    }
}

/// Whether a call may be cut into one slice for each rank, so that it meets each switch a second time.
fn is_sliced(kind: Kind) -> bool {
    matches!(kind, Kind::AllReduce | Kind::Reduce)
}

/// Bytes in a share at which something changes.
pub fn switches(path: Path, kind: Kind, ranks: usize) -> Vec<usize> {
    let (mut sizes, between_two, read_in_a_step) = match path {
        // Beside a notice's stamp, inline, a whole notice, lent, and one chunk, which is also the longest eager send.
        Path::Host => {
            let between_two = if kind == Kind::AllReduce { 64 << 10 } else { 256 << 10 };
            (vec![32, 216, 2 << 10, 4 << 10, 64 << 10], between_two, 20 << 10)
        }
        // One chunk, one uneven chunk, eager, and lent.
        Path::Gpu => (vec![4 << 10, 32 << 10, 64 << 10, 128 << 10], 4 << 20, 6 << 20),
        // Eager, which is also one message of fp8 made wide, and one message.
        Path::Network if is_sliced(kind) => return vec![MESSAGE / 4, MESSAGE, MESSAGE * ranks],
        Path::Network => return vec![MESSAGE / 4, MESSAGE],
    };
    // The most that a notice holds of a rank's shares.
    if path == Path::Host && ranks > 1 && matches!(kind, Kind::AllToAll | Kind::ReduceScatter) {
        sizes.push(2048 / (ranks - 1) / 8 * 8);
    }
    // Pulled, and one piece of that.
    if path == Path::Host && ranks == 2 && matches!(kind, Kind::Broadcast | Kind::AllGather | Kind::AllToAll) {
        sizes.extend([32 << 10, 1 << 20]);
    }
    if is_sliced(kind) && ranks > 1 {
        sizes.extend(sizes.clone().iter().map(|size| size * ranks));
        sizes.push(if ranks == 2 { between_two } else { (read_in_a_step / ((ranks - 1) * (ranks - 2)) + 1) * ranks });
    }
    sizes
}

/// Bytes in a share that make more chunks than an edge holds on the host, keep many blocks busy on the GPU, and
/// come round to the first stripe again on a network.
pub fn many_chunks(path: Path, kind: Kind, ranks: usize) -> usize {
    let slice = match path {
        Path::Host => 300 << 10,
        Path::Gpu => 600 << 10,
        Path::Network => MESSAGE * MAX_STRIPES + MESSAGE / 2,
    };
    if is_sliced(kind) { slice * ranks } else { slice }
}

/// Bytes in a share beyond which the host's stores pass the cache, and the GPU's slots go round more than twice.
pub fn largest(path: Path, kind: Kind, ranks: usize) -> usize {
    match (path, kind) {
        (Path::Host | Path::Network, Kind::AllGather | Kind::AllToAll) => (32 << 20) / (ranks * ranks),
        (Path::Host | Path::Network, _) => (32 << 20) / ranks,
        (Path::Gpu, _) if is_sliced(kind) => 64 << 20,
        (Path::Gpu, _) => (64 << 20) / ranks,
    }
}

/// Bytes in a slice from which processes that share a GPU lend registered buffers.
pub const LENT_BETWEEN_PROCESSES: usize = 64 << 20;

/// Bytes in a share that the packets of up to 8 ranks hold on an H200.
pub const fn packets(ranks: usize) -> usize {
    (4224 << 10) / ranks.next_power_of_two().pow(2)
}

/// Bytes in a float sum on the GPU: none, a row of packets, what the packets of 8, 4 and 2 ranks hold, and
/// the most that 2 ranks fold in one step. Any number of ranks offers that much.
pub const COMMON_SUMS: [usize; 6] = [0, 2 << 10, packets(8), packets(4), packets(2), 4 << 20];
