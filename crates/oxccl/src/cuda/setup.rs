//! Start-up on the GPU: the ranks agree on whether they reach each other's memory or go through the host.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::executor::{Executor, Reach};
use super::kernels::Gpu;
use super::layout::{Layout, Room};
use super::ledger::Ledger;
use super::proxy::Proxy;
use super::resources::{self, Resources};
use super::scratch;
use super::siblings::{Sibling, Siblings};
use super::witness::Lookout;
use crate::bootstrap::Meeting;
use crate::health::{Health, MAX_GPU_RANKS};
use crate::job::Lane;
use crate::memory::ProcessId;
use crate::{Config, Device, Error, GpuWait, Result, host};

/// What a rank tells the others about its GPU.
#[derive(Serialize, Deserialize)]
struct Card {
    process: ProcessId,
    /// Ordinals differ between processes, so this is the GPU's identity.
    uuid: [u8; 16],
    ordinal: usize,
    blocks: u16,
    nonce: u64,
}

/// What ranks need whose kernels reach each other's memory.
struct PeerAccess {
    layout: Layout,
    reach: Reach,
    resources: Resources,
    ledger: Ledger,
}

impl Executor {
    /// A collective over `meeting`. `None` if the ranks have no GPUs. With an `objection` to peer access, which
    /// all ranks share, calls go through the host.
    pub(crate) fn start(
        meeting: &mut Meeting,
        health: &Arc<Health>,
        host: &Arc<host::Executor>,
        objection: Option<String>,
        config: &Config,
    ) -> Result<Option<Self>> {
        let Some(gpu) = open_gpu(config, health.hosts.local_rank(health.rank)) else { return Ok(None) };
        let own = Sibling::new(health, gpu.as_ref().ok().map(|gpu| gpu.device.ordinal()));
        let card = gpu.as_ref().map_err(Error::clone).map(|gpu| (Card::new(gpu, own.nonce), Vec::new()));
        let cards: Vec<Card> = meeting.exchange(card)?.into_iter().map(|(card, _)| card).collect();
        let in_process = cards.iter().filter(|card| card.process == ProcessId::current());
        let (gpu, siblings) = (gpu?, Siblings::find(own, &Vec::from_iter(in_process.map(|card| card.nonce))));

        resources::sweep();
        let device = &gpu.device;
        let address = device.pci_address().map_or(String::new(), |address| format!(" at {address}"));
        health.set_gpu(format!("{}{address}", device.name()));
        let access = reach_peers(meeting, &gpu, health, &cards, objection, config)?;
        let (layout, reach, resources, proxy, ledger) = match access {
            Ok(PeerAccess { layout, reach, resources, ledger }) => {
                let (stripes, wait) = (layout.stripes(), layout.wait);
                health.log.info(format_args!("CUDA {device:?}: up to {stripes} blocks a call; waiting: {wait:?}"));
                (layout, reach, resources, None, Some(ledger))
            }
            Err(reason) => {
                let proxy = meeting.agree(Proxy::start(health, host))?;
                let wait = config.gpu_wait.unwrap_or(cards[health.rank].ferry_wait(&cards));
                health
                    .log
                    .info(format_args!("CUDA {device:?}: calls go through the host, as {reason}; waiting: {wait:?}"));
                let layout = Layout::new(&[Room { blocks: gpu.blocks, sharers: 1 }], wait);
                (layout, Reach::default(), Resources::new(Lane::count(health.ranks)), Some(proxy), None)
            }
        };
        Ok(Some(Self {
            health: Arc::clone(health),
            gpu,
            zero_copy: config.zero_copy && proxy.is_none(),
            proxy,
            layout,
            reach,
            on_one_gpu: cards.iter().all(|card| card.uuid == cards[0].uuid),
            patience: host.patience(),
            orders: resources.events.iter().map(|_| Default::default()).collect(),
            resources: ManuallyDrop::new(Arc::new(resources)),
            windows: Default::default(),
            communicator: cards[0].nonce,
            siblings,
            lookout: Lookout::post(health, ledger),
        }))
    }
}

/// That of the rank at `local_rank`, if it is to have one. A process opens each only once.
pub(super) fn open_gpu(config: &Config, local_rank: usize) -> Option<Result<Arc<Gpu>>> {
    Some(match config.device {
        Device::Cpu => return None,
        Device::Cuda(ordinal) => Gpu::open(ordinal),
        Device::CudaByLocalRank => {
            oxccl_cuda::device_count().map_err(Error::from).and_then(|count| Gpu::open(local_rank % count))
        }
    })
}

impl Card {
    fn new(gpu: &Gpu, nonce: u64) -> Self {
        let device = &gpu.device;
        Self {
            process: ProcessId::current(),
            uuid: device.uuid(),
            ordinal: device.ordinal(),
            blocks: gpu.blocks as u16,
            nonce,
        }
    }

    /// The ranks on this one's GPU, itself included.
    fn sharers<'a>(&'a self, cards: &'a [Self]) -> impl Iterator<Item = &'a Self> {
        cards.iter().filter(|other| other.uuid == self.uuid)
    }

    fn takes_turns(&self, cards: &[Self]) -> bool {
        self.sharers(cards).any(|other| other.process != self.process)
    }

    /// Ferries do not meet each other, so each rank waits in the way that suits its own GPU. But a stream that waits
    /// holds up its hardware queue, in which a sibling's ferry may be next.
    fn ferry_wait(&self, cards: &[Self]) -> GpuWait {
        let has_siblings = self.sharers(cards).filter(|other| other.process == self.process).count() > 1;
        wait_for(self.takes_turns(cards) && !has_siblings)
    }
}

/// A GPU runs one process at a time, so a kernel that polled for another would burn its whole turn.
fn wait_for(takes_turns: bool) -> GpuWait {
    if takes_turns { GpuWait::Stream } else { GpuWait::Poll }
}

/// A collective over `meeting`. The inner error says why calls must go through the host, and all ranks get it.
fn reach_peers(
    meeting: &mut Meeting,
    gpu: &Gpu,
    health: &Health,
    cards: &[Card],
    objection: Option<String>,
    config: &Config,
) -> Result<Result<PeerAccess, String>> {
    if health.hosts.count() > 1 {
        return Ok(Err(format!("the ranks are on {} hosts", health.hosts.count())));
    }
    let shared = if cards.len() > MAX_GPU_RANKS {
        Err(format!("at most {MAX_GPU_RANKS} ranks can map each other's GPU memory"))
    } else if let Some(objection) = objection {
        return Ok(Err(objection));
    } else {
        let (layout, reach) = (agree_on_layout(cards, config.gpu_wait), find_reach(gpu, cards));
        let shared = scratch::share(meeting, gpu, health, &layout, reach, config)?;
        shared.map(|(resources, ledger)| PeerAccess { layout, reach, resources, ledger })
    };
    if let (Err(reason), 0) = (&shared, health.rank) {
        health.log.warn(format_args!(
            "calls on GPU memory will take the slower path through the host (NCCL_P2P_DISABLE=1 takes it without \
             this warning), as {reason}"
        ));
    }
    Ok(shared)
}

fn agree_on_layout(cards: &[Card], wanted: Option<GpuWait>) -> Layout {
    let wait = wanted.unwrap_or(wait_for(cards.iter().any(|card| card.takes_turns(cards))));
    let room = |card: &Card| {
        let together = card.sharers(cards).filter(|other| wait == GpuWait::Poll || other.process == card.process);
        Room { blocks: card.blocks.into(), sharers: together.count() }
    };
    Layout::new(&cards.iter().map(room).collect::<Vec<_>>(), wait)
}

fn find_reach(gpu: &Gpu, cards: &[Card]) -> Reach {
    let mut reach = Reach::default();
    for (rank, card) in cards.iter().enumerate().filter(|(_, card)| card.process == ProcessId::current()) {
        let reader = oxccl_cuda::Device::open(card.ordinal);
        reach.in_process |= 1 << rank;
        reach.same_gpu |= u64::from(card.uuid == gpu.device.uuid()) << rank;
        reach.peer_access |=
            u64::from(reader.and_then(|reader| reader.enable_peer_access(&gpu.device)).is_ok()) << rank;
    }
    reach
}
