//! One rank's executor for GPU memory.

use std::mem::{ManuallyDrop, offset_of};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use oxccl_cuda::SharedMemory;
use oxccl_plan::Medium;

use super::abi::Head;
use super::kernels::Gpu;
use super::layout::Layout;
use super::order::Order;
use super::proxy::Proxy;
use super::resources::{self, Resources};
use super::siblings::Siblings;
use super::windows::Windows;
use crate::call::Call;
use crate::health::{Cause, Health};
use crate::job::Lane;
use crate::link::Patience;
use crate::{Error, GpuWait, Result};

/// How long a failure that a kernel found can go without being logged and spread to the peers.
const WATCH_PERIOD: Duration = Duration::from_millis(20);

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
    pub(super) zero_copy: bool,
    pub(super) patience: Patience,
    pub(super) resources: ManuallyDrop<Arc<Resources>>,
    pub(super) orders: Vec<Mutex<Order>>,
    pub(super) windows: RwLock<Windows>,
    /// The same on all ranks of the communicator, and on no other.
    pub(super) communicator: u64,
    pub(super) siblings: Siblings,
    pub(super) _watcher: Option<Watcher>,
}

impl Executor {
    pub(crate) fn ordinal(&self) -> usize {
        self.gpu.device.ordinal()
    }

    /// Whether calls go through the host.
    pub(crate) fn is_proxied(&self) -> bool {
        self.proxy.is_some()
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
        self.orders[lane].lock().unwrap_or_else(PoisonError::into_inner)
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
        if self.shares_lane_with(call) { self.finish(Lane::of(call).index()) } else { Ok(()) }
    }

    /// Waits for all calls that are on streams, and says whether they failed.
    pub(crate) fn finish_all(&self) -> Result<()> {
        (0..self.orders.len()).map(|lane| self.finish(lane)).fold(Ok(()), Result::and)
    }

    fn finish(&self, lane: usize) -> Result<()> {
        let unfinished = self.order(lane).unfinished();
        if let (Some(launches), Some(done)) = (unfinished, self.resources.events[lane].done.get()) {
            done.synchronize()?;
            self.order(lane).note_finished(launches);
        }
        self.health.check()
    }

    /// Gives a refused collective its number.
    pub(crate) fn skip_collective(&self) {
        let Some(proxy) = &self.proxy else {
            self.health.refuse_call();
            return self.skip_in_scratch();
        };
        // The proxy knows which plain launches are yet to take their numbers, but not which replays.
        let lane = Lane::Collectives.index();
        let has_graphs = self.order(lane).has_graphs();
        if has_graphs && let Err(error) = self.finish(lane) {
            self.give_up(&error);
        }
        proxy.skip_collective();
    }

    /// Counts a refused collective on the GPU too. A graph was captured with the number of calls refused
    /// until then, so its next replay would otherwise match the call that peers made in place of this one.
    fn skip_in_scratch(&self) {
        let lane = Lane::Collectives.index();
        if !self.order(lane).has_graphs() {
            return;
        }
        let counted = self.finish(lane).and_then(|()| {
            let (mut order, mut calls) = (self.order(lane), [0; 4]);
            self.scratch().read(offset_of!(Head, calls), &mut calls, self.gpu.stream())?;
            let calls = u32::from_le_bytes(calls).wrapping_add(1).to_le_bytes();
            self.scratch().write(offset_of!(Head, calls), &calls, self.gpu.stream())?;
            order.skipped = order.skipped.wrapping_add(1);
            Ok(())
        });
        if let Err(error) = counted {
            self.give_up(&error);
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
        } else if Arc::strong_count(&self.resources) > 1
            && let Err(error) = self.disable_graphs()
        {
            self.health.log.warn(format_args!("graphs that outlive the communicator could not be disabled: {error}"));
        }
        // SAFETY: nothing uses the field after this.
        unsafe { ManuallyDrop::drop(&mut self.resources) };
        resources::sweep();
    }
}

/// A thread that looks for what kernels report, since they cannot wake anyone.
pub(super) struct Watcher(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Watcher {
    pub(super) fn start(health: Arc<Health>) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let watch = move || {
            while stopped.recv_timeout(WATCH_PERIOD) == Err(RecvTimeoutError::Timeout) && health.check().is_ok() {}
        };
        let thread = thread::Builder::new().name("oxccl-watch".into()).spawn(watch);
        Ok(Self(Some((stop, thread.map_err(Error::system("start the GPU's watcher thread"))?))))
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
