//! A job for the GPU, with its stream, once its buffers have been looked at.

use std::sync::MutexGuard;

use oxccl_cuda::{MemoryType, PointerInfo, RawStream, pointer_info};
use oxccl_plan::Kind;

use super::Executor;
use super::abi::PROCESS_WINDOW;
use super::layout::Cut;
use super::order::Order;
use crate::call::{Signature, Span};
use crate::health::Record;
use crate::job::Job;
use crate::{Error, GpuWait, Result};

/// Shorter slices are copied: that is quicker than waiting to get a loan back.
const fn lend_bytes(wait: GpuWait) -> usize {
    match wait {
        GpuWait::Poll => 128 << 10,
        GpuWait::Stream => 64 << 20,
    }
}

/// Where peers find a buffer: a window in the top byte, and an offset into it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Loan(pub u64);

impl Loan {
    pub(super) fn new(window: usize, offset: usize) -> Self {
        Self((window as u64) << 56 | offset as u64)
    }
}

pub(crate) struct Work<'a> {
    pub(super) executor: &'a Executor,
    pub(super) job: Job,
    pub(super) cut: Cut,
    pub(super) stream: RawStream,
    /// The capture that the stream is in.
    pub(super) capture: Option<u64>,
    /// Unlike its handle, this is no other stream's. It is 0 in a capture.
    pub(super) stream_id: u64,
    /// How the input and the output are lent, if they are.
    pub(super) loans: (Option<Loan>, Option<Loan>),
    /// Its place in its group.
    pub(super) position: usize,
    /// A collective's number, or 0 where only the GPU or the proxy will know it.
    pub(super) number: u64,
    /// A collective's number, less the collectives that have been put on streams, itself included.
    pub(super) other_calls: u32,
    /// How many jobs of its lane have been put on streams, itself included.
    pub(super) turn: u32,
    /// While a group is being launched, its first work in each lane holds the lane's lock.
    pub(super) order: Option<MutexGuard<'a, Order>>,
}

impl<'a> Work<'a> {
    pub(crate) fn new(executor: &'a Executor, mut job: Job, stream: super::RawStream) -> Result<Self> {
        let (stream, device) = (stream.0, &executor.gpu.device);
        let refuse = |reason| Error::Refused { kind: job.call.kind, reason };
        let _context = device.enter()?;
        let capture = stream.capture()?.map(|capture| capture.id());
        if !stream.belongs_to(device)? {
            return Err(refuse(format!("the stream is not in the primary context of the communicator's {device:?}")));
        }
        let stream_id = if capture.is_none() { stream.id()? } else { 0 };
        let inspect = |role, buffer| executor.inspect(buffer).map_err(|reason| refuse(format!("the {role} {reason}")));
        let input = inspect("input", job.call.input)?;
        let output = if job.call.output == job.call.input { input } else { inspect("output", job.call.output)? };
        job.call.op.scalar_on_gpu().map(|scalar| inspect("scalar", scalar)).transpose()?;

        // A loan would take the peers off their shortcut, which saves more than the copy costs.
        let pays = job.longest_slice() >= lend_bytes(executor.layout.wait) && !executor.is_polled_in_one_step(&job);
        let loans = match executor.zero_copy && pays && !executor.is_proxied() {
            true => job.loans(|buffer| {
                let info = if buffer == job.call.input { input } else { output };
                executor.loan(buffer, info?, job.lane().peer())
            }),
            false => (None, None),
        };
        let cut = match &executor.proxy {
            Some(proxy) => proxy.admit(executor, &mut job)?,
            None => executor.layout.cut(executor.health.rank, &job),
        };
        Ok(Self {
            executor,
            job,
            cut,
            stream,
            capture,
            stream_id,
            loans,
            position: 0,
            number: 0,
            other_calls: 0,
            turn: 0,
            order: None,
        })
    }

    pub(super) fn record(&self) -> Record {
        Record::new(&self.job.call, Signature::new(&self.job.call, self.number).on_gpu())
    }
}

impl Executor {
    /// Whether `job` is an all-reduce between polling kernels in which each rank folds all inputs.
    pub(super) fn is_polled_in_one_step(&self, job: &Job) -> bool {
        let is_all_reduce = job.call.kind == Kind::AllReduce && self.health.ranks > 1;
        is_all_reduce && job.plan.slices == 1 && self.layout.wait == GpuWait::Poll
    }

    /// What CUDA knows of a buffer that is not empty, or why this GPU cannot use it.
    fn inspect(&self, buffer: Span) -> Result<Option<PointerInfo>, String> {
        if buffer.bytes == 0 {
            return Ok(None);
        }
        let info = pointer_info(buffer.address as u64).map_err(|cause| format!("could not be examined: {cause}"))?;
        let info = info.ok_or_else(|| format!("at {:#x} is not in memory that the GPU can address", buffer.address))?;
        let allocation = Span { address: info.range_start as usize, bytes: info.range_size };
        match info.ordinal {
            Some(other) if other != self.ordinal() && info.memory_type == MemoryType::Device && !info.managed => {
                Err(format!("is on device {other}, but the communicator is on device {}", self.ordinal()))
            }
            // Other kinds of memory can go on in the next range.
            _ if info.ipc_capable && !allocation.contains(buffer) => {
                Err(format!("is too short: its {} bytes run past the end of its allocation", buffer.bytes))
            }
            _ => Ok(Some(info)),
        }
    }

    /// Where `peer`, or with `None` every peer, can read `buffer`, if they can.
    fn loan(&self, buffer: Span, info: PointerInfo, peer: Option<usize>) -> Option<Loan> {
        let readers = peer.map_or(u64::MAX >> (64 - self.health.ranks), |peer| 1 << peer);
        let in_reach = match info {
            // Reading host memory once for each peer is slower than copying it.
            PointerInfo { memory_type: MemoryType::Host, .. } | PointerInfo { managed: true, .. } => return None,
            PointerInfo { ipc_capable: true, .. } => self.reach.peer_access,
            PointerInfo { ipc_capable: false, .. } => self.reach.same_gpu,
        };
        match readers & !in_reach {
            0 => Some(Loan::new(PROCESS_WINDOW, buffer.address)),
            _ => self.registered(buffer),
        }
    }
}
