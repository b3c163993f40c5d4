//! A job for the GPU, with its stream, once its buffers have been looked at.

use std::sync::MutexGuard;

use oxccl_cuda::{MemoryType, PointerInfo, RawStream, pointer_info_beside};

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
    /// Whether all peers can read and write its buffers at this rank's own addresses.
    pub(super) is_in_reach: bool,
    /// Its place in its group.
    pub(super) position: usize,
    /// A collective's number, or 0 where only the GPU or the proxy will know it.
    pub(super) number: u64,
    /// A collective's number, less the collectives that have been put on streams, itself included.
    pub(super) other_calls: u32,
    /// How many jobs of its lane have been put on streams, itself included.
    pub(super) turn: u32,
    /// Whether it may have to wait until the slots are empty, to divide them anew.
    pub(super) redivides: bool,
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
        let inspect = |role, buffer, known| {
            executor.inspect(buffer, known).map_err(|reason| refuse(format!("the {role} {reason}")))
        };
        let input = inspect("input", job.call.input, None)?;
        let output = if job.call.output == job.call.input { input } else { inspect("output", job.call.output, input)? };
        job.call.op.scalar_on_gpu().map(|scalar| inspect("scalar", scalar, None)).transpose()?;

        let is_in_reach = executor.zero_copy
            && [input, output].iter().all(|info| info.is_some_and(|info| executor.is_in_reach(info, None)));
        let cut = match &executor.proxy {
            Some(proxy) => proxy.admit(executor, &mut job)?,
            None => executor.layout.cut(executor.health.rank, &job),
        };
        let mut work = Self {
            executor,
            job,
            cut,
            stream,
            capture,
            stream_id,
            loans: (None, None),
            is_in_reach,
            position: 0,
            number: 0,
            other_calls: 0,
            turn: 0,
            redivides: false,
            order: None,
        };
        if work.is_worth_lending() && !work.has_shortcut() {
            work.loans = work.job.loans(|buffer| {
                let info = if buffer == work.job.call.input { input } else { output };
                executor.loan(buffer, info?, work.job.lane().peer())
            });
        }
        Ok(work)
    }

    /// Whether its slices are lent, by this rank or to it, where they can be.
    pub(super) fn is_worth_lending(&self) -> bool {
        self.executor.zero_copy && self.job.longest_slice() >= lend_bytes(self.executor.layout.wait)
    }

    pub(super) fn record(&self) -> Record {
        Record::new(&self.job.call, Signature::new(&self.job.call, self.number).on_gpu())
    }
}

impl Executor {
    /// What CUDA knows of a buffer that is not empty, or why this GPU cannot use it. What is `known` of another may
    /// tell.
    fn inspect(&self, buffer: Span, known: Option<PointerInfo>) -> Result<Option<PointerInfo>, String> {
        if buffer.bytes == 0 {
            return Ok(None);
        }
        let info = pointer_info_beside(buffer.address as u64, known);
        let info = info.map_err(|cause| format!("could not be examined: {cause}"))?;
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

    /// Whether `peer`, or with `None` every peer, can use such memory at this rank's own addresses.
    fn is_in_reach(&self, info: PointerInfo, peer: Option<usize>) -> bool {
        let users = peer.map_or(u64::MAX >> (64 - self.health.ranks), |peer| 1 << peer);
        is_on_device(info) && users & !if info.ipc_capable { self.reach.peer_access } else { self.reach.same_gpu } == 0
    }

    /// Where `peer`, or with `None` every peer, can read `buffer`, if they can.
    fn loan(&self, buffer: Span, info: PointerInfo, peer: Option<usize>) -> Option<Loan> {
        match self.is_in_reach(info, peer) {
            true => Some(Loan::new(PROCESS_WINDOW, buffer.address)),
            false => self.registered(buffer).filter(|_| is_on_device(info)),
        }
    }
}

/// Other memory is not lent: reading host memory once for each peer is slower than copying it.
fn is_on_device(info: PointerInfo) -> bool {
    info.memory_type == MemoryType::Device && !info.managed
}
