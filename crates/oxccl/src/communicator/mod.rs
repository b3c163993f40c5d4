//! The communicator, and the ways of making calls on it.

mod assembly;
mod binding;
mod detached;
mod group;
mod grow;
mod host_stream;
mod introductions;
mod lineage;
mod planner;
mod registration;
mod scope;
mod shrink;
mod siting;
mod split;
mod start;
mod statistics;
mod stream;
mod survey;

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};

pub use detached::{CheckedCall, Receipt};
pub use group::{Group, InGroup};
pub use host_stream::{HostStream, OnHostStream};
#[cfg(any(test, fuzzing))]
pub(crate) use introductions::fuzz::introductions as fuzz_introductions;
use oxccl_plan::{Algorithm, Kind, Medium};
use planner::Planner;
pub use registration::Registration;
pub use scope::{InScope, Request, Scope, scope};
#[cfg(any(test, fuzzing))]
pub(crate) use shrink::fuzz::stances as fuzz_stances;
pub use stream::OnStream;

use crate::call::{Call, Issue, Issuer};
use crate::health::{Departure, Health, Monitor};
use crate::host::Ticket;
use crate::host_stream::Streams;
use crate::job::Lane;
use crate::memory::ForkGuard;
use crate::{Calls, Config, Error, Host, RawCall, Result, UniqueId, cuda, host};

/// One rank's membership of a set of ranks. [`Calls`] has what it can do.
///
/// Its collectives run one at a time, in the order in which they were made, whatever thread or stream
/// carries them. Sends and receives are ordered only among those with the same peer and direction.
///
/// Dropping it waits for the work on its streams, and for peers on the network to have room for what
/// it has sent them; while panicking, it aborts first.
pub struct Communicator {
    /// A forked child must leave all of this alone: the threads are not its own, the memory is shared.
    parts: ManuallyDrop<Parts>,
    fork: ForkGuard,
}

struct Parts {
    health: Arc<Health>,
    planner: Planner,
    host: Arc<host::Executor>,
    gpu: Option<cuda::Executor>,
    streams: OnceLock<Box<Streams>>,
    monitor: Monitor,
    /// What a split, a shrink or a grow starts from.
    id: UniqueId,
    config: Config,
    lineage: lineage::Lineage,
}

impl Communicator {
    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.parts.health.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.parts.health.ranks
    }

    /// This rank's number among the ranks on its host.
    pub fn local_rank(&self) -> usize {
        self.parts.health.hosts.local_rank(self.rank())
    }

    /// The number of hosts.
    pub fn hosts(&self) -> usize {
        self.parts.health.hosts.count()
    }

    /// The host of `rank`, if there is such a rank. Hosts are numbered from 0, in order of their lowest rank.
    pub fn host_of(&self, rank: usize) -> Option<usize> {
        (rank < self.size()).then(|| self.parts.health.hosts.of(rank))
    }

    /// The ordinal of this rank's CUDA device, if it has one.
    pub fn cuda_device(&self) -> Option<usize> {
        self.parts.gpu.as_ref().map(cuda::Executor::ordinal)
    }

    /// The first cause of the communicator's failure, if it has failed. This is how to learn of a call that failed
    /// on a stream. It waits for no call, though it may take a moment to pass on a failure that it is first to see.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.check_owner()?;
        self.parts.health.check()
    }

    #[inline]
    fn check_owner(&self) -> Result<()> {
        if self.fork.forked() {
            return Err(Error::InvalidArgument("a communicator cannot be used in a forked child".into()));
        }
        Ok(())
    }

    /// Gives up, from any thread and with no help from peers. This rank's blocked calls return
    /// [`Error::Aborted`], its streams go on, and peers that come to wait for it get [`Error::Gone`].
    pub fn abort(&self) {
        if !self.fork.forked() {
            self.parts.lineage.note_abort();
            self.parts.health.leave(Departure::Aborted);
        }
    }

    /// The algorithm that `call` would get in host memory. Its pointers are not looked at.
    pub fn algorithm(&self, call: &RawCall<'_>) -> Algorithm {
        self.parts.planner.algorithm(call, Medium::Host)
    }

    /// Whether any of `ranks` is on another host than this one.
    fn spans_hosts(&self, ranks: &[usize]) -> bool {
        ranks.iter().any(|&rank| self.host_of(rank) != self.host_of(self.rank()))
    }

    pub(crate) fn host(&self) -> &host::Executor {
        &self.parts.host
    }

    fn gpu(&self) -> Result<&cuda::Executor, &'static str> {
        self.parts.gpu.as_ref().ok_or("the communicator has no GPU: give its `Config` a CUDA device")
    }

    /// Accounts for a call that will not run. It keeps its number, so that peers who do make it are
    /// not matched with this rank's next call.
    fn skip(&self, kind: Kind) {
        if !kind.is_collective() {
            return;
        }
        match self.parts.streams.get() {
            // A host stream's thread cannot tell the GPU. After a failure, numbers no longer matter.
            Some(streams) if self.gpu().is_ok_and(cuda::Executor::has_captured_collectives) => {
                _ = streams.let_pass(Lane::Collectives)
            }
            Some(streams) if streams.defer_refusal() => return,
            _ => {}
        }
        match &self.parts.gpu {
            Some(gpu) => gpu.skip_collective(),
            None => self.parts.health.refuse_call(),
        }
    }

    /// Admits a call that is in no group.
    #[inline]
    fn admit(&self, kind: Kind, call: Result<Call>) -> Result<Call> {
        self.check()?;
        match call.inspect_err(|_| self.skip(kind))? {
            call if !kind.is_collective() && call.peer == self.rank() => Err(group::unpaired(kind)),
            call => Ok(call),
        }
    }

    /// Queues a call on host memory, and has it `note`d before it can move. Unless `in_background`, it moves only while
    /// it is waited for.
    ///
    /// # Safety
    ///
    /// The buffers are valid, and the call's alone, until a wait or a poll says that it has ended.
    #[inline]
    unsafe fn queue<T>(
        &self,
        kind: Kind,
        call: Result<Call>,
        in_background: bool,
        note: impl FnOnce(Ticket) -> T,
    ) -> Result<T> {
        let call = self.admit(kind, call)?;
        self.let_streams_pass(&call)?;
        if in_background {
            self.host().prepare_hand_over().inspect_err(|_| self.skip(kind))?;
        }
        // SAFETY: the caller's promise.
        let ticket = unsafe { self.host().push(self.parts.planner.job(call, Medium::Host)) };
        let noted = note(ticket);
        if in_background && self.host().poll(ticket).is_none() {
            self.host().hand_over();
        }
        Ok(noted)
    }

    /// Waits for the calls on streams that must come before `call` in host memory.
    #[inline]
    fn let_streams_pass(&self, call: &Call) -> Result<()> {
        self.let_host_streams_pass(call)?;
        self.finish_gpu_before(call)
    }

    #[inline]
    fn finish_gpu_before(&self, call: &Call) -> Result<()> {
        self.parts.gpu.as_ref().map_or(Ok(()), |gpu| gpu.finish_before(call))
    }

    /// Waits until the calls that must come before `call` on host streams have started.
    #[inline]
    fn let_host_streams_pass(&self, call: &Call) -> Result<()> {
        self.parts.streams.get().map_or(Ok(()), |streams| streams.let_pass(Lane::of(call)))
    }
}

impl<'a> Calls<'a> for &Communicator {
    type Memory = Host;
    type Output = ();
}

impl<'a> Issuer<'a, Host, ()> for &Communicator {
    fn parts(&self) -> (&Communicator, &'a Host) {
        (self, &Host)
    }

    #[inline]
    fn issue(self, mut issue: Issue<'a>) -> Result<()> {
        self.run(issue.kind, &mut issue.call)
    }
}

impl Communicator {
    /// Makes a blocking call. It stays where it is, since moving it about is much of a short call's time.
    fn run(&self, kind: Kind, call: &mut Result<Call>) -> Result<()> {
        let call = match call {
            Ok(call) if kind.is_collective() => self.check().map(|()| call)?,
            _ => &mut self.admit(kind, call.clone())?,
        };
        self.let_streams_pass(call)?;
        let plan = self.parts.planner.plan(call, Medium::Host);
        // SAFETY: the buffers are borrowed until this returns, or vouched for by the caller of `raw`.
        unsafe { self.host().run(call, plan) }
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if self.fork.forked() {
            return;
        }
        if std::thread::panicking() {
            self.abort();
        }
        // SAFETY: nothing uses `self.parts` after this.
        let Parts { health, host, gpu, streams, monitor, .. } = unsafe { ManuallyDrop::take(&mut self.parts) };
        // Calls on streams may need the host executor.
        streams.into_inner().inspect(|streams| streams.close());
        drop(gpu);
        host.close();
        health.leave(Departure::Closed);
        drop(monitor);
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator").field("rank", &self.rank()).field("size", &self.size()).finish_non_exhaustive()
    }
}
