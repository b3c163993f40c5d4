//! One rank's executor for GPU memory.

use std::mem::{ManuallyDrop, offset_of};
use std::sync::{Arc, Mutex, MutexGuard, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use oxccl_cuda::{Event, SharedMemory};
use oxccl_plan::Medium;

use super::abi::Head;
use super::kernels::Gpu;
use super::layout::Layout;
use super::order::Order;
use super::proxy::Proxy;
use super::resources::{self, Resources};
use super::siblings::Siblings;
use super::windows::Windows;
use super::witness::Lookout;
use crate::call::{Call, Signature};
use crate::health::{Cause, Health, Record, Wait};
use crate::job::Lane;
use crate::link::{Patience, Waiting};
use crate::sync::lock;
use crate::{Error, GpuWait, Result};

/// A kernel cannot wake a thread, so one that waits for it naps, for a small part of the time that it has waited.
pub(super) fn nap(waited: Duration) -> Duration {
    (waited / 16).clamp(Duration::from_micros(20), Duration::from_millis(1))
}

/// Sets of ranks, one bit each, by how they reach this rank's buffers.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reach {
    /// They share its address space.
    pub in_process: u64,
    /// They are also on its GPU, and can read all that it can.
    pub same_gpu: u64,
    /// They are in the process, and can read its plain allocations.
    pub peer_access: u64,
}

/// With a proxy there is no scratch, nothing is in reach, and all that counts of the layout is how to wait.
pub(crate) struct Executor {
    pub(super) health: Arc<Health>,
    pub(super) gpu: Arc<Gpu>,
    pub(super) proxy: Option<Proxy>,
    pub(super) layout: Layout,
    pub(super) reach: Reach,
    pub(super) on_one_gpu: bool,
    /// Never with a proxy.
    pub(super) zero_copy: bool,
    pub(super) patience: Patience,
    pub(super) resources: ManuallyDrop<Arc<Resources>>,
    pub(super) orders: Vec<Mutex<Order>>,
    pub(super) windows: RwLock<Windows>,
    /// The same on all ranks of the communicator, and on no other.
    pub(super) communicator: u64,
    pub(super) siblings: Siblings,
    pub(super) lookout: Arc<Lookout>,
}

impl Executor {
    pub(crate) fn ordinal(&self) -> usize {
        self.gpu.device.ordinal()
    }

    /// Whether calls go through the host.
    pub(crate) fn is_proxied(&self) -> bool {
        self.proxy.is_some()
    }

    /// How much GPU memory this rank has allocated.
    pub(crate) fn bytes(&self) -> usize {
        if self.is_proxied() { 0 } else { self.scratch().len() }
    }

    /// Whether a graph that holds one of its calls still exists.
    pub(crate) fn has_graphs(&self) -> bool {
        Arc::strong_count(&self.resources) > 1
    }

    /// Whether this process has other ranks of the communicator.
    pub(crate) fn has_siblings(&self) -> bool {
        self.reach.in_process.count_ones() > 1
    }

    pub(crate) fn medium(&self) -> Medium {
        match self.layout.wait {
            _ if self.is_proxied() => Medium::Host,
            GpuWait::Poll if self.on_one_gpu => Medium::OneGpu,
            GpuWait::Poll => Medium::LinkedGpus,
            GpuWait::Stream => Medium::WaitingGpu,
        }
    }

    pub(super) fn scratch(&self) -> &SharedMemory {
        &self.resources.scratch[self.health.rank]
    }

    pub(super) fn order(&self, lane: usize) -> MutexGuard<'_, Order> {
        lock(&self.orders[lane])
    }

    /// Whether a `call` in host memory has to keep its order with those of its lane on streams. Sends and receives
    /// have to only where both kinds travel on the host's edges.
    #[inline]
    pub(crate) fn shares_lane_with(&self, call: &Call) -> bool {
        call.kind.is_collective() || self.is_proxied()
    }

    /// Waits for the calls on streams that must come before `call` in host memory, and says whether they failed.
    #[inline]
    pub(crate) fn finish_before(&self, call: &Call) -> Result<()> {
        match self.shares_lane_with(call) {
            true => self.finish(Lane::of(call), || Record::new(call, Signature::new(call, 0))),
            false => Ok(()),
        }
    }

    /// Waits for all calls that are on streams, also after a failure, and says whether they failed.
    pub(crate) fn finish_all(&self) -> Result<()> {
        let finish = |lane: usize| {
            let is_unfinished = self.order(lane).unfinished().is_some();
            self.resources.events[lane].done.get().filter(|_| is_unfinished).map_or(Ok(()), Event::synchronize)
        };
        let finished = (0..self.orders.len()).map(finish).fold(Ok(()), Result::and);
        self.health.check().and(finished.map_err(Error::from))
    }

    /// Waits for `lane` on behalf of `call`, until a failure at most: other work may hold the lane's stream for ever.
    fn finish(&self, lane: Lane, call: impl Fn() -> Record) -> Result<()> {
        let unfinished = self.order(lane.index()).unfinished();
        if let (Some(launches), Some(done)) = (unfinished, self.resources.events[lane.index()].done.get()) {
            let (mut waiting, mut sign, since) = (Waiting::new(self.patience), self.lookout.sign(), Instant::now());
            while !done.is_done()? {
                self.health.check()?;
                if !waiting.linger() {
                    let progress = self.proxy.as_ref().map_or(Some(self.lookout.progress()), |p| p.idle_mark(lane));
                    // If another communicator holds the stream, it is that one's wait that the rank's peers must follow.
                    sign.show(progress.map(|progress| Wait {
                        call: call(),
                        peers: Vec::new(),
                        progress,
                        blocks: false,
                    }));
                    thread::sleep(nap(since.elapsed()));
                }
            }
            self.order(lane.index()).note_finished(launches);
        }
        self.health.check()
    }

    /// Whether a collective has been captured, whose replays take numbers that only the GPU counts.
    pub(crate) fn has_captured_collectives(&self) -> bool {
        self.order(Lane::Collectives.index()).has_graphs()
    }

    /// Gives a refused collective its number.
    pub(crate) fn skip_collective(&self) {
        // Only the GPU knows which replays are yet to take their numbers.
        let has_graphs = self.has_captured_collectives();
        if has_graphs && let Err(error) = self.finish(Lane::Collectives, || Record::refused(0)) {
            return self.give_up(&error);
        }
        match &self.proxy {
            Some(proxy) => proxy.skip_collective(),
            None if has_graphs => self.skip_in_scratch(),
            None => self.health.refuse_call(),
        }
    }

    /// Counts a refused collective on the GPU too. A graph was captured with the number of calls refused
    /// until then, so its next replay would otherwise match the call that peers made in place of this one.
    fn skip_in_scratch(&self) {
        let mut order = self.order(Lane::Collectives.index());
        self.health.record(Record::refused(self.health.next_call()).captured());
        order.skipped = order.skipped.wrapping_add(1);
        let skipped = order.skipped.to_le_bytes();
        if let Err(error) = self.scratch().write(offset_of!(Head, skipped), &skipped, self.gpu.stream()) {
            self.give_up(&error.into());
        }
    }

    /// Fails the communicator, if it has not failed, because this rank can no longer keep in step.
    pub(super) fn give_up(&self, error: &Error) {
        if self.health.check().is_ok() {
            self.health.log.warn(error);
            self.health.fail(Cause::Launch);
        }
    }

    /// Makes every later replay of a captured call fail at once.
    fn disable_graphs(&self) -> Result<()> {
        Ok(self.scratch().write(offset_of!(Head, failed), &1u32.to_le_bytes(), self.gpu.stream())?)
    }

    /// The GPU's address of the word that a stream waits on while `lane` is first in its kernel.
    pub(super) fn bell(&self, lane: Lane) -> u64 {
        self.resources.roster_address(&self.health.status(self.health.rank).gpu_bells[lane.index()])
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        // After a fault of the GPU, the proxy would wait for ever for a ferry that has died.
        if let Err(error) = self.finish_all() {
            self.give_up(&error);
        }
        if let Some(proxy) = self.proxy.take() {
            drop(proxy);
        } else if self.has_graphs()
            && let Err(error) = self.disable_graphs()
        {
            self.health.log.warn(format_args!("graphs that outlive the communicator could not be disabled: {error}"));
        }
        // SAFETY: nothing uses the field after this.
        unsafe { ManuallyDrop::drop(&mut self.resources) };
        resources::sweep();
    }
}
