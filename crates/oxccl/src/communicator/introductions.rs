//! What ranks tell each other once they have met: their settings, their hosts, their memory and their addresses.
//!
//! Everything that goes to the whole world is a few bytes for each rank. Lists of cores stay within a host.

#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;

use std::collections::{BTreeSet, HashMap};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use oxccl_plan::Hosts;
use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

use super::assembly::{self, Acquaintance};
use super::siting::{Applicant, Siting, TopologyFile};
use crate::bootstrap::Meeting;
use crate::health::{Home, Whereabouts};
use crate::link::{Adapters, Neighbour};
use crate::memory::heap::{self, PeerHeap};
use crate::memory::{self, ProcessId, Remote};
use crate::net::{self, Directory, Listener, Vantage};
use crate::{Config, Device, Error, Result};

/// What a rank tells the world about itself.
#[derive(Serialize, Deserialize)]
struct Introduction {
    /// A digest of the [`shared_settings`].
    settings: [u8; 8],
    machine: [u8; 8],
    home: Home,
    cores: CoreSpan,
    lacks_topology_file: bool,
}

/// A summary of the cores that a rank may run on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct CoreSpan {
    start: usize,
    end: usize,
    count: usize,
}

/// What the ranks of a host have given each other.
struct Household {
    files: [OwnedFd; 2],
    neighbours: Vec<Neighbour>,
    cores: usize,
}

/// A collective over `world`, whose ranks all succeed or all fail.
pub(super) fn make(
    world: &mut Meeting,
    rank: usize,
    file: &Result<TopologyFile>,
    config: &Config,
) -> Result<(Acquaintance, Siting)> {
    // Where the cores cannot be learned, none are claimed, and waiters yield.
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    let (settings, machine, home) = (shared_settings(config), net::machine(), Home::own(config));
    let digest = blake3::hash(settings.join("\n").as_bytes());
    let digest = std::array::from_fn(|index| digest.as_bytes()[index]);
    let own = |file: TopologyFile| Introduction {
        settings: digest,
        machine,
        home,
        cores: CoreSpan::of(&cores),
        lacks_topology_file: file.absence.is_some(),
    };
    let everyone = world.gather(file.clone().map(own))?;
    if let Some(odd) = everyone.iter().position(|other| other.settings != everyone[0].settings) {
        let all = world.gather(Ok(if rank == 0 || rank == odd { settings } else { Vec::new() }))?;
        let (first, other) = all[0].iter().zip(&all[odd]).find(|(a, b)| a != b).unzip();
        let [first, other] = [first, other].map(|setting| setting.map_or("other settings", String::as_str));
        let reason = format!("rank 0 has {first} but rank {odd} has {other}; give all the same");
        // Rank 0 sets the standard, since in a grow it is of the communicator that works.
        let ranks = (odd..everyone.len()).filter(|&other| everyone[other].settings != everyone[0].settings).collect();
        return Err(Error::StartUp { ranks, reason });
    }

    let hosts = Arc::new(world.find_hosts()?);
    let members = hosts.members(hosts.of(rank));
    let needs_network = hosts.ranks() > 1 && (hosts.count() > 1 || !config.shared_memory);
    let (file, mut adapters) = (file.clone()?, needs_network.then(|| Adapters::open(config)));
    let applicant = Applicant {
        rank,
        hosts: &hosts,
        cores: &cores,
        file: file.topology.as_deref(),
        adapters: adapters.as_mut(),
        config,
    };
    let (Household { files: [roster, links], neighbours, cores }, mut siting) = world
        .on_each_host(members, |host| {
            Ok((move_in(host, rank, &hosts, cores.clone(), config)?, applicant.settle(host)?))
        })?;
    let lacking: Vec<_> = (0..everyone.len()).filter(|&other| everyone[other].lacks_topology_file).collect();
    let warning = |cause| format!("{cause}; {} of {} ranks go on without theirs", lacking.len(), everyone.len());
    siting.warning = file.absence.filter(|_| lacking.first() == Some(&rank)).map(warning);
    let on_machine: Vec<_> =
        everyone.iter().filter(|other| other.machine == machine).map(|other| other.cores).collect();
    let crowded = members.len() > cores || on_machine.len() > CoreSpan::union_at_most(&on_machine);

    let directory = needs_network.then(|| list_endpoints(world, siting.interface.as_deref(), config)).transpose()?;
    let homes: Vec<_> = everyone.into_iter().map(|other| other.home).collect();
    let seat = homes[..rank].iter().filter(|other| other.process == ProcessId::current()).count();
    let whereabouts = Whereabouts::new(&hosts, &homes);
    let (id, network) = (world.session(), directory.zip(adapters));
    Ok((Acquaintance { rank, seat, hosts, whereabouts, id, roster, links, neighbours, crowded, network }, siting))
}

/// Those that must be the same on all ranks, each as `name=value`.
fn shared_settings(config: &Config) -> Vec<String> {
    let or_auto = |value: Option<String>| value.unwrap_or("auto".into());
    let network = config.network.map(|speed| format!("{:?},{}Mbit", speed.latency, speed.bits_per_second as f64 / 1e6));
    vec![
        format!("OXCCL_ALGO={}", config.algorithms),
        format!("OXCCL_REPRODUCIBLE={}", u8::from(config.reproducible)),
        format!("NCCL_SHM_DISABLE={}", u8::from(!config.shared_memory)),
        format!("OXCCL_NETWORK={}", or_auto(network)),
        format!("OXCCL_GPU_WAIT={}", or_auto(config.gpu_wait.map(|wait| format!("{wait:?}").to_lowercase()))),
        format!("device={}", if config.device == Device::Cpu { "cpu" } else { "cuda" }),
    ]
}

/// A collective over the ranks of one host, whose first makes the roster and the links.
fn move_in(host: &mut Meeting, rank: usize, hosts: &Hosts, cores: Vec<usize>, config: &Config) -> Result<Household> {
    let (local_rank, members, own) = (hosts.local_rank(rank), hosts.members(hosts.of(rank)), Remote::current());
    let made = (local_rank == 0).then(|| assembly::create_files(hosts, hosts.of(rank), config)).transpose();
    let files = made.as_ref().map(|made| made.iter().flatten().map(AsFd::as_fd).collect()).map_err(Error::clone);
    let (notes, mut files): (Vec<_>, Vec<_>) =
        host.exchange(files.map(|files| ((own, cores), files)))?.into_iter().unzip();
    let (processes, cores): (Vec<Remote>, Vec<_>) = notes.into_iter().unzip();
    let heaps = exchange_heaps(host, local_rank, &Vec::from_iter(processes.iter().map(|process| process.id)))?;
    let may_pull = hosts.count() == 1 && config.shared_memory && !heaps.is_empty();
    let pulls = may_pull && agree_to_pull(host, &processes, config)?;

    let lacking = |rank| Error::StartUp { ranks: vec![rank], reason: format!("rank {rank} did not send its memory") };
    let neighbour = |(process, &rank): (&Remote, _)| match heaps.get(&process.id) {
        Some(heap) => Ok(Neighbour::OtherProcess(heap.share(), pulls.then_some(*process))),
        None if process.id == own.id => Ok(Neighbour::SameProcess),
        None => Err(lacking(rank)),
    };
    Ok(Household {
        files: files.swap_remove(0).try_into().map_err(|_| lacking(members[0]))?,
        neighbours: processes.iter().zip(members).map(neighbour).collect::<Result<_>>()?,
        cores: cores.iter().flatten().collect::<BTreeSet<_>>().len(),
    })
}

/// Whether the host's ranks read each other's `processes` through the kernel: all may, and half find that quick.
fn agree_to_pull(host: &mut Meeting, processes: &[Remote], config: &Config) -> Result<bool> {
    // A filter may punish the system call, so a rank that is told not to pull never makes it.
    let may = config.zero_copy && config.pull != Some(false) && processes.iter().all(Remote::is_readable);
    let votes = host.gather(Ok(may.then(|| config.pull == Some(true) || memory::reads_are_quick())))?;
    let in_favour = votes.iter().filter(|&&vote| vote == Some(true)).count();
    Ok(!votes.contains(&None) && 2 * in_favour >= votes.len())
}

/// Exchanges heaps, one for each process. Every rank gets every descriptor, so a process alone sends none.
fn exchange_heaps(
    host: &mut Meeting,
    local_rank: usize,
    processes: &[ProcessId],
) -> Result<HashMap<ProcessId, PeerHeap>> {
    let own = ProcessId::current();
    if processes.iter().all(|&other| other == own) {
        return Ok(HashMap::new());
    }
    let file = (!processes[..local_rank].contains(&own)).then(heap::file).transpose();
    let files = host.exchange(file.map(|file| ((), Vec::from_iter(file))))?;
    let others = processes.iter().zip(files).filter(|&(&other, _)| other != own);
    Ok(others.filter_map(|(&other, ((), mut files))| Some((other, PeerHeap::new(other, files.pop()?)))).collect())
}

fn list_endpoints(world: &mut Meeting, interface: Option<&str>, config: &Config) -> Result<Directory> {
    let opened = Listener::open_preferring(config, interface);
    let endpoints = world.gather(opened.as_ref().map(|(_, endpoint)| endpoint.clone()).map_err(Error::clone))?;
    let here = Vantage::here();
    let endpoints = endpoints.into_iter().map(|endpoint| endpoint.seen_from(&here)).collect();
    Ok(Directory { listener: opened?.0, endpoints })
}

impl CoreSpan {
    /// `cores` are in ascending order.
    fn of(cores: &[usize]) -> Self {
        let (start, end) = (cores.first().map_or(0, |&first| first), cores.last().map_or(0, |last| last + 1));
        Self { start, end, count: cores.len() }
    }

    /// Exact where any two ranks have the same cores or none in common, as launchers arrange it.
    fn union_at_most(spans: &[Self]) -> usize {
        let distinct: BTreeSet<_> = spans.iter().collect();
        let (start, end) = (spans.iter().map(|span| span.start).min(), spans.iter().map(|span| span.end).max());
        let total = distinct.iter().map(|span| span.count).fold(0, usize::saturating_add);
        total.min(end.unwrap_or(0).saturating_sub(start.unwrap_or(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machines_cores_are_counted_once() {
        let count = |ranks: &[&[usize]]| {
            CoreSpan::union_at_most(&ranks.iter().map(|cores| CoreSpan::of(cores)).collect::<Vec<_>>())
        };
        assert_eq!(count(&[&[0, 1], &[0, 1], &[0, 1]]), 2);
        assert_eq!(count(&[&[0, 64], &[1, 65], &[1, 65]]), 4);
        assert_eq!(count(&[&[0, 1, 2, 3], &[2], &[3]]), 4);
        assert_eq!(count(&[&[], &[]]), 0);
    }
}
