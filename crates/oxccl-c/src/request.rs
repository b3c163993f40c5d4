//! A call on its way to the engine: which memory it is on, and what must happen on its stream first.

use std::ffi::c_void;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use oxccl::cuda::RawStream;
use oxccl::{Calls, Communicator, Error, Group, RawCall};
use oxccl_cuda::pointer_info_beside;

use crate::comm::Comm;
use crate::failure::{Failure, Outcome};
use crate::operator::Operator;

/// `cudaStream_t`, which the caller keeps alive until the call is on it.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Stream(*mut c_void);

/// `cudaEvent_t`, or null.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Event(*mut c_void);

impl Event {
    pub(crate) const NONE: Self = Self(std::ptr::null_mut());
}

/// A call whose arguments have been checked. Its buffers are the caller's to vouch for.
pub(crate) struct Request {
    comm: Arc<Comm>,
    engine: Arc<Communicator>,
    /// Without its operator.
    call: RawCall<'static>,
    operator: Operator,
    stream: RawStream,
    driver_stream: oxccl_cuda::RawStream,
    on_gpu: bool,
    /// To be recorded when the stream gets to the call.
    event: Event,
}

impl Request {
    #[inline]
    pub(crate) fn new(
        comm: Arc<Comm>,
        engine: Arc<Communicator>,
        call: RawCall<'static>,
        operator: Operator,
        Stream(stream): Stream,
        event: Event,
    ) -> Outcome<Self> {
        let buffers = engine.examine(&call)?;
        let on_gpu = comm.device.is_some() && are_on_gpu(buffers)?;
        // SAFETY: C keeps the stream until the call is on it, which in a group is at the group's end.
        let (stream, driver_stream) = (unsafe { RawStream::new(stream) }, oxccl_cuda::RawStream(stream));
        Ok(Self { comm, engine, call, operator, stream, driver_stream, on_gpu, event })
    }

    pub(crate) fn is_on(&self, comm: &Comm) -> bool {
        std::ptr::eq(&*self.comm, comm)
    }

    pub(crate) fn predict(&self) -> Option<f64> {
        self.engine.predict(&self.call, self.on_gpu)
    }

    /// Gives the whole call, once its stream is ready for it.
    #[inline]
    fn prepare(&self) -> Outcome<RawCall<'static>> {
        let stream = self.driver_stream;
        let device = self.comm.device.as_ref().filter(|_| !self.on_gpu || !self.event.0.is_null());
        let _context = device.map(|device| device.enter()).transpose()?;
        if device.is_some() && !self.event.0.is_null() {
            // SAFETY: C keeps the event as long as the stream.
            unsafe { stream.record_foreign(self.event.0) }?;
        }
        if device.is_some() && !self.on_gpu {
            self.drain()?;
        }
        let mut call = self.call;
        call.op = if self.on_gpu { self.operator.on_gpu() } else { self.operator.on_host(device.map(|_| stream))? };
        Ok(call)
    }

    /// Waits for the work on its stream. The stream's own wait would outlast an abort, if other work holds it.
    fn drain(&self) -> Outcome {
        if self.driver_stream.capture()?.is_some() {
            return Err(Failure::usage("a call on pageable memory cannot be captured; use CUDA memory"));
        }
        let since = Instant::now();
        while !self.driver_stream.is_idle()? {
            self.engine.check()?;
            thread::sleep((since.elapsed() / 16).min(Duration::from_millis(1)));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn run(self) -> Outcome {
        let requests = std::slice::from_ref(&self);
        if !self.call.kind.is_collective() && self.call.peer == self.comm.rank {
            return run_together(requests);
        }
        let call = self.prepare().map_err(|failure| refuse_all(requests, failure))?;
        // SAFETY: C keeps the buffers, and leaves them alone, until the call has ended.
        Ok(unsafe { if self.on_gpu { self.engine.on(&self.stream).raw(&call) } else { self.engine.raw(&call) } }?)
    }
}

/// Whether a rank with a GPU takes a call there, given the addresses of those of its two buffers that have elements.
#[inline]
fn are_on_gpu(buffers: [Option<usize>; 2]) -> Outcome<bool> {
    let mut known = None;
    let mut is_on_gpu = |address: usize| {
        known = pointer_info_beside(address as u64, known)?;
        Ok::<_, oxccl_cuda::Error>(known.is_some())
    };
    let [input, output] = buffers.map(|buffer| buffer.map(&mut is_on_gpu).transpose());
    match (input?, output?) {
        (Some(input), Some(output)) if input != output => {
            Err(Failure::argument("one buffer is in CUDA memory and the other in pageable memory"))
        }
        // Without elements the pointers may be null on some ranks, so they cannot decide.
        (input, output) => Ok(input.or(output).unwrap_or(true)),
    }
}

pub(crate) fn run_together(requests: &[Request]) -> Outcome {
    let calls: Outcome<Vec<_>> = requests.iter().map(Request::prepare).collect();
    let calls = calls.map_err(|failure| refuse_all(requests, failure))?;
    let mut group = Group::new();
    for (Request { engine, stream, on_gpu, .. }, call) in requests.iter().zip(&calls) {
        // SAFETY: as for a call on its own. The group remembers a refusal.
        let _ = unsafe { if *on_gpu { group.on_stream(engine, stream).raw(call) } else { group.on(engine).raw(call) } };
    }
    group.run().map_err(|error| {
        let mut on_gpu = requests.iter().zip(&calls).filter(|(request, _)| request.on_gpu);
        match error {
            // No call is bad by itself.
            Error::Refused { .. } if on_gpu.all(|(it, call)| it.engine.examine_on(it.stream, call).is_ok()) => {
                Failure::usage(error.to_string())
            }
            _ => error.into(),
        }
    })
}

/// Gives `requests`, which will not run because of `failure`, their numbers.
pub(crate) fn refuse_all(requests: &[Request], failure: Failure) -> Failure {
    requests.iter().for_each(|request| request.engine.refuse(request.call.kind));
    failure
}
