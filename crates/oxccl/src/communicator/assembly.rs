//! From what start-up has found out to a rank's links and its host executor.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use oxccl_fold::Isa;
use oxccl_plan::{Capacity, Hosts};

use crate::bootstrap::Meeting;
use crate::health::{Health, Monitor, Roster, Whereabouts};
use crate::link::{Adapters, Card, Neighbour, Patience, Rdma, Routes, SharedMemory};
use crate::net::{Directory, Switchboard};
use crate::{Config, Error, Result, UniqueId, host};

/// What a rank knows of the others once they have met.
pub(super) struct Acquaintance {
    pub rank: usize,
    /// Its place among the ranks in its process.
    pub seat: usize,
    pub hosts: Arc<Hosts>,
    pub whereabouts: Whereabouts,
    pub id: UniqueId,
    /// The files that [`create_files`] made for this host.
    pub roster: OwnedFd,
    pub links: OwnedFd,
    /// The ranks of this host, in order.
    pub neighbours: Vec<Neighbour>,
    /// Whether the machine has more ranks than cores.
    pub crowded: bool,
    /// Unless all ranks share memory.
    pub network: Option<(Directory, Adapters)>,
}

/// The roster and the links of `host`, which one of its ranks makes for all.
pub(super) fn create_files(hosts: &Hosts, host: usize, config: &Config) -> Result<[OwnedFd; 2]> {
    let sharers = if config.shared_memory { hosts.members(host).len() } else { 1 };
    let links = SharedMemory::create_file(sharers, Capacity::new(hosts, config.shared_memory))?;
    Ok([Roster::create_file(hosts.ranks(), hosts.members(host).len())?, links])
}

/// A collective over `world`, whose ranks all succeed or all fail.
pub(super) fn assemble(
    acquaintance: Acquaintance,
    world: &mut Meeting,
    config: &Config,
) -> Result<(Arc<Health>, Arc<host::Executor>, Monitor)> {
    let cards = acquaintance.network.as_ref().map(|(_, adapters)| world.gather(Ok(adapters.card()))).transpose()?;
    world.agree(connect(acquaintance, cards.unwrap_or_default(), config))
}

/// `cards` are what every rank has said of its RDMA ports, if there is a network.
fn connect(
    acquaintance: Acquaintance,
    cards: Vec<Card>,
    config: &Config,
) -> Result<(Arc<Health>, Arc<host::Executor>, Monitor)> {
    let Acquaintance { rank, seat, hosts, whereabouts, id, roster, links, neighbours, crowded, network } = acquaintance;
    let isa = config.simd.unwrap_or_else(Isa::best);
    if !Isa::available().contains(&isa) {
        return Err(Error::InvalidArgument(format!("this CPU lacks the instruction set {isa}")));
    }
    let (ranks, host, capacity) = (hosts.ranks(), hosts.of(rank), Capacity::new(&hosts, config.shared_memory));
    let members = hosts.members(host).iter().copied().zip(neighbours);
    let members: Vec<_> = members.filter(|&(member, _)| config.shared_memory || member == rank).collect();
    let near = members.len() - 1;
    let shared = SharedMemory::new(links.as_fd(), capacity, (rank, ranks), members)?;
    let roster = Roster::new(roster.as_fd(), ranks, hosts.members(host).len())?;
    let name = id.derive(b"name").handshake_key().0;
    let communicator = u64::from_le_bytes(std::array::from_fn(|index| name[index]));
    let config = &Config { seat: config.seat.or(Some(seat)), ..config.clone() };
    let health = Arc::new(Health::new(communicator, rank, Arc::clone(&hosts), roster, config));
    health.whereabouts.get_or_init(|| whereabouts);
    let monitor = Monitor::start(&health)?;

    let link = |(directory, adapters)| -> Result<_> {
        let switchboard = Switchboard::start(directory, id.derive(b"links").handshake_key(), &health)?;
        Ok(Rdma::or_tcp(Arc::new(switchboard), &health, (adapters, cards), config))
    };
    let network = network.map(link).transpose()?;
    let (far, count) = (ranks - 1 - near, hosts.count());
    health.log.info(format_args!(
        "on host {host} of {count} in communicator {communicator:016x}; peers: {near} in shared memory, {far} on the network; folds use {isa}"
    ));
    if shared.pulls() {
        health.log.info("peers pull this rank's buffers with process_vm_readv, where that saves a copy");
    }

    let shared_host = config.shared_memory.then_some(host);
    let cutter = host::Cutter { hosts, capacity, shared_host, pulls: shared.pulls() };
    let wiring = host::Wiring::new(Arc::clone(&health), Routes { shared, network }, cutter, isa, config.zero_copy);
    Ok((health, Arc::new(host::Executor::new(wiring, Patience { crowded })), monitor))
}
