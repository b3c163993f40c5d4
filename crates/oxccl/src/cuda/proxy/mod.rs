//! The path through the host, for GPUs that cannot reach each other's memory.
//!
//! The host executor runs the call, over whatever links it has. A kernel on the caller's stream, the *ferry*, moves
//! its chunks between the caller's buffers and the lane's *dock* of pinned slots. The ferry's first chunk announces
//! the job, and a thread then queues it. So a call takes its number when it runs, as a graph's replay must.

mod abi;
mod dock;
mod ferry;
mod service;
mod waybills;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

use dock::{Dock, Shape};
pub(super) use ferry::{launch_ferry, words_for};
use service::Service;

use super::Executor;
use super::abi::LARGE_WORDS;
use super::layout::Cut;
use crate::health::Health;
use crate::job::{Job, Lane};
use crate::{Error, Result, background, host};

pub(super) struct Proxy {
    service: Arc<Service>,
    /// By lane. A dock opens, and takes its memory, when its lane is first used.
    docks: Box<[OnceLock<Arc<Dock>>]>,
    thread: Option<JoinHandle<()>>,
}

impl Proxy {
    pub(super) fn start(health: &Arc<Health>, host: &Arc<host::Executor>) -> Result<Self> {
        host.prepare_hand_over()?;
        let service = Arc::new(Service {
            health: Arc::clone(health),
            host: Arc::clone(host),
            alarm: Arc::default(),
            docks: Mutex::default(),
            closing: AtomicBool::new(false),
        });
        let own = Arc::clone(&service);
        let thread = background::spawn("oxccl-proxy", move || own.run());
        let thread = thread.map_err(Error::system("start the GPU's proxy thread"))?;
        service.alarm.thread.get_or_init(|| thread.thread().clone());
        let docks = (0..Lane::count(health.ranks)).map(|_| OnceLock::new()).collect();
        Ok(Self { service, docks, thread: Some(thread) })
    }

    /// Gives `job` its lane's dock as a window, and says how it goes through that.
    pub(super) fn admit(&self, executor: &Executor, job: &mut Job) -> Result<Cut> {
        let piece = self.service.host.cut(job).piece;
        let dock = self.dock(executor, job.lane(), piece)?;
        job.window = Some(Arc::clone(dock) as _);
        let shape = dock.shape;
        if job.plan.slices * piece > shape.input_bytes.max(shape.output_bytes) || words_for(job) >= LARGE_WORDS {
            let reason = format!("{} ranks are too many for this call on GPU memory", executor.health.ranks);
            return Err(Error::Refused { kind: job.call.kind, reason });
        }
        let chunks = ferry::chunks(job, piece);
        let (stripes, rounds) = (chunks.min(shape.depth), chunks.div_ceil(shape.depth));
        Ok(Cut { chunk_bytes: piece, stripes, rounds, slot_bytes: piece })
    }

    fn dock(&self, executor: &Executor, lane: Lane, piece: usize) -> Result<&Arc<Dock>> {
        let cell = &self.docks[lane.index()];
        if let Some(dock) = cell.get() {
            return Ok(dock);
        }
        let opened = self.docks[1..].iter().filter(|dock| dock.get().is_some()).count();
        let shape = Shape::new(executor.health.rank, lane, opened, piece);
        // This calls CUDA, so it must not hold a lock that the thread takes.
        let (memory, address) = executor.resources.pin(&executor.gpu.device, shape.bytes())?;
        Ok(cell.get_or_init(|| {
            // SAFETY: the memory is this dock's until the resources go, which the thread and all ferries do first.
            let dock = Arc::new(unsafe { Dock::new(memory, address, shape, Arc::clone(&self.service.alarm)) });
            let mut docks = self.service.docks();
            if docks.stopped {
                dock.stop();
            }
            docks.open.push(Arc::clone(&dock));
            dock
        }))
    }

    /// Changes with each job of `lane`. `None` while the host executor has one, and so tells the monitor itself.
    pub(super) fn idle_mark(&self, lane: Lane) -> Option<u64> {
        let dock = self.docks[lane.index()].get()?;
        dock.announced().is_none().then(|| dock.answers().into())
    }

    /// Gives a refused collective its number, after the plain launches before it have taken theirs.
    pub(super) fn skip_collective(&self) {
        let mut waybills = self.docks[Lane::Collectives.index()].get().map(|dock| dock.waybills());
        match waybills.as_mut().and_then(|waybills| waybills.plain.back_mut()) {
            Some(last) => last.refused += 1,
            None => self.service.health.refuse_call(),
        }
    }
}

/// Every later replay of a captured call fails.
impl Drop for Proxy {
    fn drop(&mut self) {
        self.service.closing.store(true, Relaxed);
        self.service.alarm.raise();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        // A job holds its dock, so one that a failure left on file would keep that for ever.
        self.service.docks().open.iter().for_each(|dock| dock.waybills().plain.clear());
    }
}
