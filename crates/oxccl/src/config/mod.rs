//! The settings, and the one place where they are read from the environment.

mod environment;
mod file;
mod filter;
mod reading;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use oxccl_fold::Isa;
use oxccl_plan::{Algorithms, Schedule};
use oxccl_topo::Topology;
use serde::{Deserialize, Serialize};

pub(crate) use self::environment::{Environment, process_variable};
pub use self::filter::NameFilter;
use crate::{LogLevel, LogSink, Result};

const DEFAULT_PEER_TIMEOUT: Duration = Duration::from_secs(60);

/// How a communicator works. [`Config::default`] ignores the environment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The GPU for calls on streams. Calls on host memory work with any.
    pub device: Device,
    /// `OXCCL_ALGO` or `NCCL_ALGO`: the algorithms among which the library chooses.
    pub algorithms: Algorithms,
    /// `OXCCL_REPRODUCIBLE`: whether the library chooses only algorithms that keep the same bits.
    pub reproducible: bool,
    /// `OXCCL_ZERO_COPY`: whether peers may read this rank's buffers where they lie.
    pub zero_copy: bool,
    /// `OXCCL_PULL`: whether processes copy from each other's ordinary buffers where the kernel allows it, in place of
    /// timing that at start-up.
    pub pull: Option<bool>,
    /// `OXCCL_GPU_WAIT`: how the GPU waits for peers, in place of the library's choice.
    pub gpu_wait: Option<GpuWait>,
    /// `OXCCL_SIMD`: the instruction set of the folds, in place of the CPU's best.
    pub simd: Option<Isa>,
    /// `OXCCL_TIMEOUT`: how long each step of start-up may take (otherwise 10 minutes), and how long a
    /// call, asynchronous ones too, may go without progress (otherwise for ever).
    pub timeout: Option<Duration>,
    /// `OXCCL_PEER_TIMEOUT`: how long a rank that is awaited may give no sign of life.
    pub peer_timeout: Duration,
    /// `OXCCL_DEBUG` or `NCCL_DEBUG`: how much is logged.
    pub log_level: LogLevel,
    /// `OXCCL_DEBUG_FILE` or `NCCL_DEBUG_FILE`: where the log goes, with `%h` for the host's name and
    /// `%p` for the process ID. Warnings also reach stderr.
    pub log_file: Option<PathBuf>,
    /// Takes the log, warnings too, in place of stderr.
    pub log_sink: Option<LogSink>,
    /// `OXCCL_HOSTID` or `NCCL_HOSTID`: ranks with different values count as being on different hosts.
    pub host_id: Option<String>,
    /// `NCCL_SHM_DISABLE`, inverted: whether ranks of one host exchange host memory through shared memory.
    pub shared_memory: bool,
    /// `NCCL_P2P_LEVEL`, or `NCCL_P2P_DISABLE` for `None`: how far apart GPUs may be to reach each other's memory.
    pub peer_access: Option<GpuDistance>,
    /// `NCCL_SOCKET_IFNAME`: the network interfaces that may be used.
    pub interfaces: NameFilter,
    /// `OXCCL_PORTS`: the TCP ports on which ranks may listen, in place of any.
    pub ports: Option<RangeInclusive<u16>>,
    /// `NCCL_IB_DISABLE`, inverted, and `NCCL_NET`: whether RDMA is used where it works.
    pub rdma: bool,
    /// `NCCL_IB_HCA`: the RDMA devices and ports that may be used.
    pub rdma_devices: NameFilter,
    /// `NCCL_IB_GID_INDEX`: the GID of each RDMA port, in place of the library's choice.
    pub rdma_gid_index: Option<u8>,
    /// `NCCL_IB_TIMEOUT`: an RDMA packet is sent again after 4.096 µs times 2 to this power.
    pub rdma_timeout: u8,
    /// `OXCCL_NETWORK`: what to assume of the network when choosing algorithms, in place of measuring it.
    pub network: Option<NetworkSpeed>,
    /// `OXCCL_TOPO_FILE` or `NCCL_TOPO_FILE`: NCCL's XML or the output of `nvidia-smi topo -m`, to lay over what this
    /// machine tells of its devices and links.
    pub topology_file: Option<PathBuf>,
    /// `NCCL_COMM_BLOCKING`: whether a communicator of the C library blocks, whatever its `ncclConfig_t` says.
    #[doc(hidden)]
    pub blocking: Option<bool>,
    /// For tests: the schedule of every collective that it serves, unless the GPU's kernel cannot run it.
    #[doc(hidden)]
    pub schedule: Option<Schedule>,
    /// For tests: how long a call goes without progress before that is logged.
    #[doc(hidden)]
    pub warn_after: Duration,
    /// For tests: how long the other ranks get to reach a call that two have made differently.
    #[doc(hidden)]
    pub mismatch_poll: Duration,
    /// For tests: the number of the first collective.
    #[doc(hidden)]
    pub first_call: u64,
    /// For tests: what this rank's GPU writes to the next rank's goes astray.
    #[doc(hidden)]
    pub loses_peer_writes: bool,
    /// What the environment asked for that only NCCL has. Start-up warns of these.
    pub(crate) ignored: Vec<String>,
    /// The port of the job's address. Other listeners leave it free, since the ranks may meet there again.
    pub(crate) meeting_port: Option<u16>,
    /// The rank's [seat](crate::health::Health::seat) in the communicator that this one is made from.
    pub(crate) seat: Option<usize>,
    /// What that communicator read from its topology file.
    pub(crate) topology: Option<Arc<Topology>>,
    /// For tests: the bus ID of a GPU by which a rank on cores is placed in the topology.
    pub(crate) posed_gpu: Option<String>,
}

/// The path between two GPUs, from the nearest to the farthest, under `nvidia-smi`'s names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum GpuDistance {
    /// They are the same GPU.
    Loc,
    /// NVLink.
    Nvl,
    /// One PCIe switch.
    Pix,
    /// Several PCIe switches.
    Pxb,
    /// A CPU's PCIe host bridge.
    Phb,
    /// The link between CPUs.
    Sys,
}

/// How fast the network between two hosts is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NetworkSpeed {
    /// How long a short message takes, one way.
    pub latency: Duration,
    /// What one host can send, and receive meanwhile.
    pub bits_per_second: u64,
}

impl NetworkSpeed {
    /// From its fields.
    pub fn new(latency: Duration, bits_per_second: u64) -> Self {
        Self { latency, bits_per_second }
    }
}

/// Which GPU a rank uses, if any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// None: all buffers are in host memory.
    #[default]
    Cpu,
    /// The CUDA device with this ordinal.
    Cuda(usize),
    /// The CUDA device whose ordinal is the local rank, modulo the number of visible devices.
    CudaByLocalRank,
}

/// How the GPU waits for peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum GpuWait {
    /// Kernels poll: the fastest way where ranks run at the same time.
    Poll,
    /// The stream waits, and gives the GPU up: for processes that share one.
    Stream,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            device: Device::Cpu,
            algorithms: Algorithms::default(),
            reproducible: true,
            zero_copy: true,
            pull: None,
            gpu_wait: None,
            simd: None,
            timeout: None,
            peer_timeout: DEFAULT_PEER_TIMEOUT,
            log_level: LogLevel::Warn,
            log_file: None,
            log_sink: None,
            host_id: None,
            shared_memory: true,
            peer_access: Some(GpuDistance::Sys),
            interfaces: NameFilter::default(),
            ports: None,
            rdma: true,
            rdma_devices: NameFilter::default(),
            rdma_gid_index: None,
            rdma_timeout: 20,
            network: None,
            topology_file: None,
            blocking: None,
            schedule: None,
            warn_after: Duration::from_secs(30),
            mismatch_poll: Duration::from_millis(300),
            first_call: 1,
            loses_peer_writes: false,
            ignored: Vec::new(),
            meeting_port: None,
            seat: None,
            topology: None,
            posed_gpu: None,
        }
    }
}

impl Config {
    /// The defaults, with the environment's settings over them.
    ///
    /// What no variable sets is looked for in `$NCCL_CONF_FILE` or else `~/.nccl.conf`, and then in `/etc/nccl.conf`.
    pub fn from_env() -> Result<Self> {
        reading::read(&Environment::new(&process_variable).with_files("/etc/nccl.conf".into()))
    }

    /// Logs a warning that is no rank's, as a communicator with these settings would.
    #[doc(hidden)]
    pub fn warn(&self, message: &str) {
        crate::log::Log::open(self, None).warn(message);
    }

    /// The same settings on another device.
    #[must_use]
    pub fn with_device(self, device: Device) -> Self {
        Self { device, ..self }
    }
}
