//! One suite for both kinds of memory.
//!
//! A test is a scenario that every rank runs. The binary starts itself again for each process of ranks, and
//! needs no other file. With `--nocapture` it also shows the time and the output of tests that pass.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `OXCCL_TEST_SEED` | The seed of all cases and data |
//! | `OXCCL_TEST_DEADLINE` | Seconds after which a job's ranks are killed |
//! | `OXCCL_TEST_GPU` | `require` makes a missing GPU a failure |
//! | `OXCCL_TEST_COLD_STARTS` | How many `cold_starts` tests there are; `--test-threads` runs several at once |
//! | `OXCCL_TEST_APART` | `1` gives each behaviour a job of its own on the GPU too |
//! | `OXCCL_TEST_NAMESPACES` | Only the tests with hosts and a process for each rank, with host `a` in the network namespace `<value>a` |
//! | `OXCCL_TEST_RDMA` | `1` lets ranks that pose as hosts use this machine's RDMA devices |
//! | `OXCCL_TEST_HOSTS` | Adds a test of a cluster with so many hosts of four ranks |
//! | `OXCCL_TEST_SYSTEM` | `1` adds the tests that `tests/system/faults` sets the scene for |
//! | `OXCCL_TEST_UNSHARE` | Each process gets its own namespaces of these kinds: any of `pid,ipc,mnt` |
//! | `OXCCL_TEST_ROUNDS` | Adds so many rounds of the soak, for `scripts/soak` |

mod arena;
mod behaviour;
mod case;
mod harness;
mod property;
mod queue;
mod random;
mod soak;
mod staged;

/// Where the buffers of a test binary are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// Ordinary memory, and shared buffers.
    Host,
    /// Device memory.
    Gpu,
}

/// Runs the tests that the arguments pick, or is one of their processes.
pub fn main(memory: Memory) -> std::process::ExitCode {
    harness::main(memory, [property::tests(memory), behaviour::tests(memory), soak::tests(memory)].concat())
}
