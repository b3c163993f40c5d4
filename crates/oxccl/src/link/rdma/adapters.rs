//! The RDMA ports that a rank can use, how ranks tell each other of them, and which pairs an edge tries.

use std::cmp::Reverse;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use oxccl_plan::MAX_STRIPES;
use oxccl_verbs::{Address, Channel, Device, Port, device_names};
use serde::{Deserialize, Serialize};

use super::ring::ROOMY_BYTES;
use super::wire::Wire;
use crate::Config;
use crate::log::Log;

/// The most ports that a rank uses.
const MAX_PORTS: usize = 16;
/// The most pairs of ports that an edge tries.
const MAX_PAIRS: usize = 8;

/// A job's later communicators, such as its splits, would only repeat the first one's warning.
static JOB_WAS_WARNED: AtomicBool = AtomicBool::new(false);

/// One usable port.
pub(super) struct Adapter {
    /// As in `mlx5_0:1`.
    pub name: String,
    pub channel: Channel,
    pub address: Address,
}

/// A rank's usable ports, or why it has none.
pub(crate) struct Adapters {
    pub(super) ports: Vec<Adapter>,
    wanted: [u8; MAX_STRIPES],
    reasons: Vec<String>,
    deserves_warning: bool,
    was_warned: bool,
}

/// What a rank tells all others at start-up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Card {
    pub(super) addresses: Vec<Address>,
    /// By stripe: the place in `addresses` of the port that the rank would rather use.
    pub(super) wanted: [u8; MAX_STRIPES],
    deserves_warning: bool,
}

impl Adapters {
    /// Opens every port that the settings allow, and proves that it takes a queue pair and its memory.
    pub(crate) fn open(config: &Config) -> Self {
        let was_warned = JOB_WAS_WARNED.load(Relaxed);
        let (ports, wanted, reasons) = Default::default();
        let mut this = Self { ports, wanted, reasons, deserves_warning: false, was_warned };
        if !config.rdma {
            this.reasons.push("NCCL_IB_DISABLE or NCCL_NET turns it off".into());
            return this;
        }
        let names = device_names().inspect_err(|error| this.reasons.push(error.to_string())).unwrap_or_default();
        for name in names.iter().filter(|name| may_have_picked_ports(config, name)) {
            if let Err(error) = this.open_device(name, config) {
                this.reasons.push(format!("{name}: {error}"));
            }
        }
        this.ports.truncate(MAX_PORTS);
        if this.reasons.is_empty() {
            this.reasons.push(match names.is_empty() {
                true => "there is no RDMA device".into(),
                false => format!("NCCL_IB_HCA picks no port of {}", names.join(", ")),
            });
        }
        this.deserves_warning = this.ports.is_empty() && (!names.is_empty() || config.rdma_devices.is_explicit());
        this
    }

    fn open_device(&mut self, device_name: &str, config: &Config) -> oxccl_verbs::Result<()> {
        let device = Device::open(device_name)?;
        let channel = Channel::new(&device)?;
        for port in device.ports()?.iter().filter(|port| config.rdma_devices.picks(device_name, Some(port.number))) {
            let name = format!("{device_name}:{}", port.number);
            let tried = |address| Wire::new(&channel, address, ROOMY_BYTES).map(|_| address);
            match address_of(port, config).and_then(|address| tried(address).map_err(|error| error.to_string())) {
                Ok(address) => self.ports.push(Adapter { name, channel: channel.clone(), address }),
                Err(reason) => self.reasons.push(format!("{name}: {reason}")),
            }
        }
        Ok(())
    }

    /// Of its ports, as in `mlx5_0:1`.
    pub(crate) fn names(&self) -> Vec<String> {
        self.ports.iter().map(|port| port.name.clone()).collect()
    }

    /// Gives each stripe the port that it tries first, by its place among the [names](Self::names).
    pub(crate) fn prefer(&mut self, ports: &[usize]) {
        self.wanted.iter_mut().zip(ports).for_each(|(wanted, &port)| *wanted = port as u8);
    }

    pub(crate) fn card(&self) -> Card {
        Card {
            addresses: self.ports.iter().map(|port| port.address).collect(),
            wanted: self.wanted,
            deserves_warning: self.deserves_warning,
        }
    }

    /// Logs this rank's ports. Of the ranks that have none, one says why, for all of them.
    pub(super) fn announce(&self, cards: &[Card], rank: usize, log: &Log) {
        self.ports.iter().for_each(|port| log.info(format_args!("RDMA port {}: {}", port.name, port.address)));
        let lacking = || (0..cards.len()).filter(|&rank| cards[rank].addresses.is_empty());
        let Some(speaker) = lacking().min_by_key(|&rank| !cards[rank].deserves_warning) else { return };
        JOB_WAS_WARNED.fetch_or(cards[speaker].deserves_warning, Relaxed);
        if speaker == rank {
            let (count, ranks, reasons) = (lacking().count(), cards.len(), self.reasons.join("; "));
            let news = format!("{count} of {ranks} ranks cannot use RDMA, and use TCP. On this one, {reasons}");
            if self.deserves_warning && !self.was_warned { log.warn(news) } else { log.info(news) }
        }
    }
}

/// A filter such as `^mlx5_0:1` does not pick the device as a whole, but leaves its other ports.
fn may_have_picked_ports(config: &Config, name: &str) -> bool {
    (1..=u8::MAX).any(|port| config.rdma_devices.picks(name, Some(port)))
}

fn address_of(port: &Port, config: &Config) -> Result<Address, String> {
    match (port.is_active, port.address(config.rdma_gid_index), config.rdma_gid_index) {
        (false, ..) => Err("the port is not active".into()),
        (true, Some(address), _) => Ok(address),
        (true, None, Some(index)) => Err(format!("the port has no GID {index}, which NCCL_IB_GID_INDEX names")),
        (true, None, None) => Err("the port has no GID; give its network interface an address".into()),
    }
}

/// The pairs of ports that an edge tries, as indices into the lower rank's and the higher rank's addresses.
///
/// Ports that seem to share a network come first. Among those, equal indices do, since clusters cable each host's n-th
/// port to the same switch. Then the port that the lower rank has `wanted` does, and then the higher rank's.
pub(super) fn pairs(lower: &[Address], higher: &[Address], wanted: [usize; 2]) -> Vec<[usize; 2]> {
    let (lower, higher) = (&lower[..lower.len().min(MAX_PORTS)], &higher[..higher.len().min(MAX_PORTS)]);
    let all = (0..lower.len()).flat_map(|low| (0..higher.len()).map(move |high| [low, high]));
    let merit = |[low, high]: [usize; 2]| {
        let is_rail = low % higher.len() == high || high % lower.len() == low;
        let affinity = lower[low].affinity(&higher[high])?;
        // Without a wanted pair, the next ports are tried, so that not all edges fall back on the first.
        let turn = (low + lower.len() - wanted[0] % lower.len()) % lower.len();
        Some((Reverse((affinity, is_rail, turn == 0, high == wanted[1])), turn, [low, high]))
    };
    let mut ranked: Vec<_> = all.filter_map(merit).collect();
    ranked.sort();
    ranked.into_iter().map(|(.., pair)| pair).take(MAX_PAIRS).collect()
}

#[cfg(test)]
mod tests {
    use oxccl_verbs::{Fabric, Gid, GidKind};

    use super::*;

    fn roce(gids: &[&str]) -> Vec<Address> {
        let gid = |gid: &&str| Gid { index: 1, value: format!("::ffff:{gid}").parse().unwrap(), kind: GidKind::RoceV2 };
        gids.iter().map(|value| Address { port: 1, fabric: Fabric::Ethernet, gid: gid(value), mtu: 1024 }).collect()
    }

    #[test]
    fn an_edge_tries_the_wanted_rail_then_the_others_and_then_across_them() {
        let (lower, higher) = (roce(&["192.0.2.1", "192.0.2.2"]), roce(&["192.0.2.3", "192.0.2.4"]));
        assert_eq!(pairs(&lower, &higher, [0, 0]), [[0, 0], [1, 1], [0, 1], [1, 0]]);
        assert_eq!(pairs(&lower, &higher, [1, 1]), [[1, 1], [0, 0], [1, 0], [0, 1]]);
        assert_eq!(pairs(&lower, &higher, [1, 0]), [[1, 1], [0, 0], [1, 0], [0, 1]]);
        assert_eq!([0, 1].map(|high| pairs(&lower[..1], &higher, [0, high])[0]), [[0, 0], [0, 1]]);
    }

    #[test]
    fn a_shared_subnet_counts_for_more_than_the_order_of_ports() {
        let (lower, higher) = (roce(&["192.0.2.1", "198.51.100.1"]), roce(&["198.51.100.2", "192.0.2.2"]));
        assert_eq!(pairs(&lower, &higher, [0, 0]), [[0, 1], [1, 0], [0, 0], [1, 1]]);
    }

    #[test]
    fn ports_of_different_kinds_make_no_pair() {
        let ethernet = roce(&["192.0.2.1"]);
        let infiniband = [Address { fabric: Fabric::InfiniBand { lid: 1, needs_gid: false }, ..ethernet[0] }];
        assert!(pairs(&ethernet, &infiniband, [0, 0]).is_empty() && pairs(&ethernet, &[], [0, 0]).is_empty());
    }
}
