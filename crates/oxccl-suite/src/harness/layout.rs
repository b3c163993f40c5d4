//! How a job's ranks are spread over processes and hosts.

use oxccl::Config;

use super::setting;
use crate::Memory;

/// In the layouts that are text, each letter is a rank and names its host, and a space starts another process.
#[derive(Clone, Copy, Debug)]
pub enum Layout {
    Threads(usize),
    Processes(usize),
    /// The number of ranks in each process.
    Mixed(&'static [usize]),
    /// Hosts that talk over loopback, or each in a network namespace if there are [`namespaces`].
    Hosts(&'static str),
    /// One host, whose ranks may not use each other's memory of the kind that is tested.
    Separated(&'static str),
    /// So many hosts with so many processes each, which talk over loopback.
    Cluster(usize, usize),
}

/// The start of the name of each host's network namespace. Its letter follows.
pub fn namespaces() -> Option<String> {
    setting("OXCCL_TEST_NAMESPACES")
}

impl Layout {
    /// The number of ranks in each process.
    pub(super) fn processes(self) -> Vec<usize> {
        match self {
            Self::Threads(ranks) => vec![ranks],
            Self::Processes(ranks) => vec![1; ranks],
            Self::Mixed(processes) => processes.to_vec(),
            Self::Hosts(text) | Self::Separated(text) => text.split(' ').map(str::len).collect(),
            Self::Cluster(hosts, each) => vec![1; hosts * each],
        }
    }

    /// A label for the host of each rank.
    pub(super) fn hosts(self) -> Vec<usize> {
        match self {
            Self::Hosts(text) => text.bytes().filter(u8::is_ascii_lowercase).map(usize::from).collect(),
            Self::Cluster(hosts, each) => (0..hosts * each).map(|rank| rank / each).collect(),
            _ => vec![0; self.processes().iter().sum()],
        }
    }

    /// Whether calls on host memory cross a network, and those on the GPU go through the proxy.
    pub fn is_remote(self) -> bool {
        matches!(self, Self::Hosts(_) | Self::Separated(_) | Self::Cluster(..))
    }

    /// The network namespace of `rank`, if this layout runs in them: it has hosts, and a process for each rank.
    pub(super) fn namespace(self, rank: usize) -> Option<String> {
        let Self::Hosts(text) = self else { return None };
        let hosts: Vec<&str> = text.split(' ').collect();
        namespaces().filter(|_| hosts.iter().all(|host| host.len() == 1)).map(|start| start + hosts[rank])
    }

    /// Whether rank 0 makes each ID as a real job does, so that the ranks meet over TCP.
    pub(super) fn meets_over_tcp(self) -> bool {
        matches!(self, Self::Cluster(..)) || self.namespace(0).is_some()
    }

    pub(super) fn configure(self, rank: usize, memory: Memory, config: &mut Config) {
        if self.namespace(rank).is_some() {
            return;
        }
        // Nothing leaves this machine, unless RDMA is asked for.
        (config.interfaces, config.rdma) = ("=lo".parse().unwrap(), setting("OXCCL_TEST_RDMA") == Some(1));
        match (self, memory) {
            (Self::Hosts(_) | Self::Cluster(..), _) => config.host_id = Some(format!("host{}", self.hosts()[rank])),
            (Self::Separated(_), Memory::Host) => config.shared_memory = false,
            (Self::Separated(_), Memory::Gpu) => config.peer_access = None,
            _ => {}
        }
    }

    pub(super) fn name(self) -> String {
        match self {
            Self::Threads(1) | Self::Processes(1) => "alone".into(),
            Self::Threads(ranks) => format!("{ranks}_threads"),
            Self::Processes(ranks) => format!("{ranks}_processes"),
            Self::Mixed(processes) => processes.iter().fold("mixed".into(), |name, ranks| format!("{name}_{ranks}")),
            Self::Hosts(text) => format!("hosts_{}", text.replace(' ', "_")),
            Self::Separated(text) => format!("separated_{}", text.replace(' ', "_")),
            Self::Cluster(hosts, each) => format!("{hosts}_hosts_of_{each}"),
        }
    }
}
