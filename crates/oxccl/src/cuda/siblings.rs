//! Ranks of one process meet on the host before they launch a call, and again after.
//!
//! Some things wait for every kernel in the context, or in a hardware queue, and hold up later launches
//! meanwhile: loading a kernel lazily, freeing memory, queueing work behind a kernel on a stream that
//! shares its queue. If one rank's kernel were already polling for a sibling whose launch is held up like
//! that, neither would ever go on. Between the two meetings, the ranks do nothing but launch.
//!
//! They meet in the process's own memory, because siblings that pose as different hosts share no roster.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use super::Work;
use super::parameters::same_lane;
use crate::Result;
use crate::call::{EAGER_BYTES, Signature};
use crate::health::{Cause, Health, HostCalls, Wait};
use crate::job::Lane;
use crate::link::{Bell, Waiting};
use crate::sync::lock;

/// How long to wait where a correct program might never come: a send and a receive, for one, may be made
/// in any order on different streams.
const BRIEFLY: Duration = Duration::from_secs(1);
/// How often to look whether a sibling has gone, or made a call in host memory. Neither need ring.
const LOOK_PERIOD: Duration = Duration::from_millis(100);
/// About how long a launch holds the driver's lock. On a Xeon, 1 to 1.5 µs did equally well.
const LAUNCH_LOCK: Duration = Duration::from_nanos(1100);

/// What a rank shows its siblings.
pub(super) struct Sibling {
    /// No other rank of any communicator has it.
    pub nonce: u64,
    health: Arc<Health>,
    /// The ordinal of its GPU, if it could open one.
    gpu: Option<usize>,
    /// For each lane, how far the rank has got in putting calls on streams.
    launches: Box<[AtomicU32]>,
}

fn ranks_of_process() -> MutexGuard<'static, Vec<Weak<Sibling>>> {
    static RANKS: Mutex<Vec<Weak<Sibling>>> = Mutex::new(Vec::new());
    lock(&RANKS)
}

impl Sibling {
    /// Lets the other ranks of the process find this one by its nonce.
    pub(super) fn new(health: &Arc<Health>, gpu: Option<usize>) -> Arc<Self> {
        let launches = (0..Lane::count(health.ranks)).map(|_| AtomicU32::new(0)).collect();
        let own = Arc::new(Self { nonce: RandomState::new().hash_one(()), health: Arc::clone(health), gpu, launches });
        let mut ranks = ranks_of_process();
        ranks.retain(|rank| rank.strong_count() > 0);
        ranks.push(Arc::downgrade(&own));
        own
    }

    fn host_calls(&self) -> &HostCalls {
        &self.health.status(self.health.rank).host_calls
    }
}

/// A rank, and the other ranks of its communicator that are in its process.
pub(super) struct Siblings {
    own: Arc<Sibling>,
    others: Vec<Arc<Sibling>>,
    /// Cleared once a sibling has missed a meeting that could not be insisted on.
    meets_briefly: AtomicBool,
    /// How many of them with lower ranks are on its GPU.
    ahead_on_gpu: u32,
    /// How many more of its lanes may add a branch to a graph.
    branches: AtomicUsize,
}

impl Siblings {
    /// Given the `nonces` of the communicator's ranks in this process.
    pub(super) fn find(own: Arc<Sibling>, nonces: &[u64]) -> Self {
        let ranks: Vec<_> = ranks_of_process().iter().filter_map(Weak::upgrade).collect();
        let others = ranks.into_iter().filter(|other| other.nonce != own.nonce && nonces.contains(&other.nonce));
        let mut others: Vec<_> = others.collect();
        others.sort_unstable_by_key(|other| other.health.rank);
        let on_gpu = others.iter().filter(|other| other.gpu == own.gpu);
        let ahead_on_gpu = on_gpu.clone().filter(|other| other.health.rank < own.health.rank).count() as u32;
        // With their streams, this communicator's ranks take half of the queues at most.
        let branches = match 1 + on_gpu.count() {
            1 => usize::MAX,
            ranks => (oxccl_cuda::hardware_queues() / (2 * ranks)).saturating_sub(1),
        };
        Self { own, others, meets_briefly: AtomicBool::new(true), ahead_on_gpu, branches: branches.into() }
    }

    /// Whether one more lane may add a branch to its graphs. A branch waits for the lane's kernel in a hardware queue
    /// of its own, where it could hold up the very sibling that the kernel polls for.
    pub(super) fn grant_branch(&self) -> bool {
        self.branches.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }
}

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Arrived,
    Launched,
}

impl Stage {
    /// The work that stands for `lane` at this stage, and a count that rises from each stage to the next.
    /// A sibling need not group its calls alike, so only the first has to be there before the launch.
    fn of<'w, 'a>(self, lane: &'w [Work<'a>]) -> (&'w Work<'a>, u32) {
        match self {
            Self::Arrived => (&lane[0], lane[0].turn.wrapping_mul(2).wrapping_sub(1)),
            Self::Launched => (&lane[lane.len() - 1], lane[lane.len() - 1].turn.wrapping_mul(2)),
        }
    }
}

/// The siblings that run the other end of `work`.
fn siblings<'w>(work: &'w Work) -> impl Iterator<Item = &'w Arc<Sibling>> {
    let peer = work.job.lane().peer();
    work.executor.siblings.others.iter().filter(move |other| peer.is_none_or(|peer| peer == other.health.rank))
}

/// Says that `works`, which are sorted by lane, have reached `stage`, and waits until their other ends have.
pub(super) fn meet(works: &[Work], stage: Stage) -> Result<()> {
    let lanes =
        || works.chunk_by(same_lane).map(|lane| stage.of(lane)).filter(|(work, _)| siblings(work).next().is_some());
    for (work, count) in lanes() {
        // The count guards no memory: it only says how far the driver has got.
        work.executor.siblings.own.launches[work.job.lane().index()].store(count, Relaxed);
        Bell::ring(siblings(work).map(|sibling| sibling.health.bell()));
    }
    // A sibling may need one of a group's calls to be launched before it makes another.
    let insists = matches!(stage, Stage::Launched) || works.chunk_by(same_lane).count() == 1;
    lanes().filter(|(work, _)| work.capture.is_none()).try_for_each(|(work, count)| wait(work, count, insists))
}

/// Ranks leave a meeting together, and those that then find the driver's lock taken go to sleep, for far longer than it
/// is held. So the ranks on one GPU launch a collective one after another.
pub(super) fn stagger(works: &[Work]) {
    let [work] = works else { return };
    let (executor, ahead) = (work.executor, work.executor.siblings.ahead_on_gpu);
    if ahead > 0 && work.job.lane() == Lane::Collectives && work.capture.is_none() && !executor.patience.crowded {
        let since = Instant::now();
        while since.elapsed() < ahead * LAUNCH_LOCK {
            std::hint::spin_loop();
        }
    }
}

fn wait(work: &Work, count: u32, insists: bool) -> Result<()> {
    let (executor, health) = (work.executor, &work.executor.health);
    let (other_end, insists) = match work.job.lane() {
        Lane::Collectives => (Lane::Collectives, insists),
        Lane::To(_) if work.job.call.input.bytes <= EAGER_BYTES => return Ok(()),
        Lane::To(_) => (Lane::From(health.rank), false),
        Lane::From(_) => (Lane::To(health.rank), false),
    };
    if !insists && !executor.siblings.meets_briefly.load(Relaxed) {
        return Ok(());
    }
    let mut sign = executor.lookout.sign();
    for sibling in siblings(work) {
        let (launches, peer) = (&sibling.launches[other_end.index()], sibling.health.rank);
        let is_behind = || launches.load(Relaxed).wrapping_sub(count).cast_signed() < 0;
        let (mut waiting, mut since) = (Waiting::new(executor.patience), None);
        // If the sibling has gone, the call finds out whether that matters.
        while is_behind() && !sibling.health.is_gone(peer) {
            health.check()?;
            if waiting.linger() {
                continue;
            }
            if insists {
                sign.show(Some(Wait { call: work.record(), peers: vec![peer], progress: count.into(), blocks: true }));
                // The count is read again, since the sibling may have made this call just before one in host memory.
                if let Some(found) = sibling.host_calls().beyond(executor.siblings.own.host_calls())
                    && is_behind()
                {
                    let expected = Signature::new(&work.job.call, found.number).on_gpu();
                    return Err(health.fail(Cause::Mismatch { peer, expected, found }));
                }
            } else if since.get_or_insert_with(Instant::now).elapsed() >= BRIEFLY {
                executor.siblings.meets_briefly.store(false, Relaxed);
                return Ok(());
            }
            waiting.pause(health.bell(), LOOK_PERIOD);
        }
    }
    Ok(())
}
