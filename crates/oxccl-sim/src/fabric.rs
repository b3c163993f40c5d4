//! The queues that messages contend for.
//!
//! Each direction of a link is a queue, and so is each rank, which handles what it sends and receives. All hosts
//! have the same queues in the same order: two for each link, two for each NIC's port, and one for each rank.

use crate::Cluster;
use crate::constants::*;
use crate::ways::{Atlas, Ways};

/// How long a queue takes for a message.
#[derive(Clone, Copy, Debug)]
pub struct Service {
    pub per_byte: f64,
    /// For a rank, a factor on the handling of its messages. For a link, seconds.
    pub per_message: f64,
}

#[derive(Debug)]
pub struct Fabric<'a> {
    /// By host.
    pub ways: Vec<&'a Ways>,
    /// Of all hosts' queues.
    pub services: Vec<Service>,
    pub queues_per_host: usize,
    pub ranks_per_host: usize,
    /// When the ranks take their first step.
    pub start: f64,
}

impl<'a> Fabric<'a> {
    pub fn new(cluster: &Cluster, atlas: &'a Atlas) -> Self {
        let (gpus, nics, each) = (cluster.host.gpus(), cluster.host.nics(), cluster.ranks_per_host);
        let wire = |rate: f64| [Service { per_byte: 1.0 / rate, per_message: GAP + HEADER_BYTES / rate }; 2];
        let (ways, mut services) = ((0..cluster.hosts).map(|host| atlas.of(host)).collect::<Vec<_>>(), Vec::new());
        for (host, Ways { topology, .. }) in ways.iter().enumerate() {
            let ranks: Vec<_> = (0..each).map(|seat| cluster.rank_slowness(host * each + seat)).collect();
            for link in &topology.links {
                let owners = gpus.iter().zip(&ranks).filter(|(gpu, _)| link.ends.contains(gpu));
                let slowness = owners.map(|(_, &own)| own).fold(1.0, f64::max);
                services.extend(wire(link.bytes_per_second * INSIDE_EFFICIENCY / slowness));
            }
            // A port that has no rate is never used.
            let rates = nics.iter().map(|&nic| topology.nodes[nic].port_rate().unwrap_or(1.0));
            services.extend(rates.flat_map(|rate| wire(rate * PORT_EFFICIENCY)));
            let per_byte = if gpus.is_empty() { CORE_PER_BYTE } else { 0.0 };
            services
                .extend(ranks.iter().map(|&slowness| Service { per_byte: per_byte * slowness, per_message: slowness }));
        }
        let start = if gpus.is_empty() { CPU_START } else { GPU_START };
        Self { ways, queues_per_host: services.len() / cluster.hosts, services, ranks_per_host: each, start }
    }

    /// That of the rank at `seat` on `host`.
    pub fn rank_queue(&self, host: usize, seat: usize) -> usize {
        (host + 1) * self.queues_per_host - self.ranks_per_host + seat
    }

    /// A link is named by its ends, in the direction of the data.
    pub fn name(&self, cluster: &Cluster, queue: usize) -> String {
        let (host, place, links) = (queue / self.queues_per_host, queue % self.queues_per_host, &cluster.host.links);
        if let Some(seat) = place.checked_sub(self.rank_queue(0, 0)) {
            return format!("rank {}", host * self.ranks_per_host + seat);
        }
        let name = match (links.get(place / 2), place % 2) {
            (Some(link), way) => cluster.link_name([link.ends[way], link.ends[1 - way]]),
            (None, way) => {
                let nic = &cluster.host.nodes[cluster.host.nics()[place / 2 - links.len()]].name;
                if way == 0 { format!("{nic}-network") } else { format!("network-{nic}") }
            }
        };
        if cluster.hosts > 1 { format!("{host}:{name}") } else { name }
    }
}
