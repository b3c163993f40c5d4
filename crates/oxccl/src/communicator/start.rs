//! How ranks become a communicator.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::survey::Survey;
use super::{Communicator, Parts, Planner, assembly, introductions};
use crate::bootstrap::{self, Cancel, Meeting, NEVER, Stage, VenueBytes};
use crate::health::{Cause, Departure};
use crate::log::Log;
use crate::memory::ForkGuard;
use crate::net::Listener;
use crate::{Calls, Config, Error, Result, UniqueId, cuda};

impl Communicator {
    /// Becomes `rank` of the `ranks` that hold `id`, which are processes or threads of any hosts.
    /// Returns once all have joined.
    pub fn join(id: &UniqueId, rank: usize, ranks: usize, config: &Config) -> Result<Self> {
        if rank == 0 && ranks > 1 && id.lacks_secret() {
            Log::new(config, rank).warn(
                "this job has no secret, so anyone who can reach its address can join it; start it with OXCCL_ROOT \
                 and OXCCL_SECRET, or hand a unique ID to every rank",
            );
        }
        let config = Config { meeting_port: id.fixed_port(), ..config.clone() };
        Self::join_unless(id, None, rank, ranks, &config, NEVER)
    }

    fn join_unless(
        id: &UniqueId,
        listener: Option<Listener>,
        rank: usize,
        ranks: usize,
        config: &Config,
        cancel: Cancel,
    ) -> Result<Self> {
        let mut meeting = Meeting::join(id, listener, rank, ranks, config, cancel)?;
        let acquaintance = introductions::make(&mut meeting, rank, config)?;
        let is_unmeasured = acquaintance.network.is_some() && config.network.is_none();
        let (health, host, monitor) = assembly::assemble(acquaintance, &mut meeting, config)?;
        let mut planner = Planner::new(rank, Arc::clone(&health.hosts), config, Arc::clone(&health));
        if is_unmeasured {
            let cost =
                Survey { health: &health, host: &host, planner: &planner }.run(bootstrap::timeout(config), cancel);
            planner.set_network(meeting.agree(cost).inspect_err(|_| health.leave(Departure::Aborted))?);
        }
        let gpu = cuda::Executor::start(&mut meeting, &health, &host, config);
        // If this rank gave up in the very last step, the others have a communicator that counts on it.
        let gpu = gpu.inspect_err(|_| health.leave(Departure::Aborted))?;

        if rank == 0 && !config.ignored.is_empty() {
            health.log.warn(format_args!("ignoring what only NCCL has: {}", config.ignored.join(", ")));
        }
        // A split stays on this GPU, whatever rank it gets.
        let device = gpu.as_ref().map_or(config.device, |gpu| crate::Device::Cuda(gpu.ordinal()));
        let seat = Some(health.seat);
        let parts = Parts {
            planner,
            health,
            host,
            gpu,
            monitor,
            id: meeting.session(),
            config: Config { device, seat, ignored: Vec::new(), ..config.clone() },
            splits: AtomicU64::new(0),
        };
        Ok(Self { parts: ManuallyDrop::new(parts), fork: ForkGuard::new() })
    }

    /// All ranks of a new communicator, in order, for threads of this process. One thread can also
    /// drive several of them through a [`Group`](crate::Group).
    pub fn threads(ranks: usize, config: &Config) -> Result<Vec<Self>> {
        if ranks == 0 {
            return Err(Error::InvalidArgument("a communicator needs at least one rank".into()));
        }
        bootstrap::check_not_too_many(ranks)?;
        let id = UniqueId::local()?;
        // A rank that fails before it reaches the others, or has no thread, would leave them waiting.
        let failure = OnceLock::new();
        let fail = |error: &Error| _ = failure.set(error.clone());
        let cancel = |stage| failure.get().filter(|_| stage == Stage::Joining).cloned().map_or(Ok(()), Err);
        let join = |rank| Self::join_unless(&id, None, rank, ranks, config, &cancel).inspect_err(fail);
        std::thread::scope(|scope| {
            let spawn = |rank| std::thread::Builder::new().spawn_scoped(scope, move || join(rank));
            let others: Result<Vec<_>, _> = (1..ranks).map(spawn).collect();
            let others = others.map_err(Error::system("start a thread for each rank")).inspect_err(fail)?;
            let first = join(0);
            let others =
                others.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            [first].into_iter().chain(others).collect()
        })
    }

    /// A collective that makes one communicator for each `color`, with this one's settings. Its ranks
    /// are ordered by `key`, then by their rank here. A rank without a color gets none.
    ///
    /// Like any collective, it ends with an error if this communicator fails or is aborted meanwhile.
    pub fn split(&self, color: Option<u32>, key: i64) -> Result<Option<Self>> {
        let turn = self.parts.splits.fetch_add(1, Ordering::Relaxed);
        let own = [color.map_or(-1, i64::from), key];
        let mut all = vec![0; 2 * self.size()];
        self.all_gather((&own, &mut all))?;
        let health = &self.parts.health;
        let mut members: Vec<_> = (0..self.size()).filter(|&rank| all[2 * rank] == own[0]).collect();
        members.sort_by_key(|&rank| all[2 * rank + 1]);
        let rank = members.iter().take_while(|&&member| member != self.rank()).count();
        let spans_hosts = members.iter().any(|&member| health.hosts.of(member) != health.hosts.of(self.rank()));

        let convened = (color.is_some() && spans_hosts && rank == 0).then(|| UniqueId::convene(&self.parts.config));
        let venues = self.gather_venues(convened.as_ref().and_then(|convened| Some(convened.as_ref().ok()?.1)))?;
        let Some(color) = color else { return Ok(None) };
        let listener = convened.transpose()?.map(|(listener, _)| listener);
        let mut id = self.parts.id.derive(&[turn, color.into()].map(u64::to_le_bytes).concat());
        if spans_hosts {
            id = id.with_venue(venues[members[0]]);
            if id.is_local() {
                let reason = format!("rank {}, the first of its color, cannot listen for the others", members[0]);
                return Err(Error::StartUp { ranks: vec![members[0]], reason });
            }
        }
        let cancel = |stage| {
            health.check()?;
            // Later, a member may rightly have finished its split and dropped this communicator.
            let gone = members.iter().find(|&&peer| stage == Stage::Joining && health.is_gone(peer));
            gone.map_or(Ok(()), |&peer| Err(health.fail(Cause::Gone { peer })))
        };
        Self::join_unless(&id, listener, rank, members.len(), &self.parts.config, &cancel).map(Some)
    }

    /// Where each rank listens as the rank 0 of a split, if there are several hosts. No secret travels.
    fn gather_venues(&self, own: Option<VenueBytes>) -> Result<Vec<VenueBytes>> {
        if self.parts.health.hosts.count() == 1 {
            return Ok(Vec::new());
        }
        let mut all = vec![[0; _]; self.size()];
        self.all_gather((&own.unwrap_or([0; _])[..], all.as_flattened_mut()))?;
        Ok(all)
    }
}
