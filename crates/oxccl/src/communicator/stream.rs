//! Calls on a GPU stream.

use oxccl_plan::Algorithm;

use super::Communicator;
use crate::call::{Call, Issue, Issuer};
use crate::cuda::{self, Stream, Work};
use crate::{Calls, Error, RawCall, Result};

/// A communicator whose [`Calls`] go on a stream. See [`Communicator::on`].
#[derive(Debug)]
pub struct OnStream<'a, S> {
    comm: &'a Communicator,
    stream: &'a S,
}

impl Communicator {
    /// For calls on GPU memory. They return once they are on `stream`, and can be captured in a graph.
    ///
    /// A call that fails later fills its output with 0xFF bytes; [`check`](Self::check) says why.
    /// Where several ranks are in one process, a collective returns once all of those have made it,
    /// so a thread that drives more than one uses a [`Group`](crate::Group).
    pub fn on<'a, S: Stream>(&'a self, stream: &'a S) -> OnStream<'a, S> {
        OnStream { comm: self, stream }
    }

    /// Checks the buffers and the stream, and plans the call, once those before it on host streams have started.
    pub(super) fn gpu_work(&self, call: Call, stream: cuda::RawStream) -> Result<Work<'_>> {
        let kind = call.kind;
        let gpu = self.gpu().map_err(|reason| Error::Refused { kind, reason: reason.into() })?;
        if gpu.shares_lane_with(&call) {
            self.let_host_streams_pass(&call)?;
        }
        Work::new(gpu, self.parts.planner.job(call, gpu.medium()), stream)
    }
}

impl<S> OnStream<'_, S> {
    /// The algorithm that `call` would get. Its pointers are not looked at.
    pub fn algorithm(&self, call: &RawCall<'_>) -> Algorithm {
        match self.comm.gpu() {
            Ok(gpu) => self.comm.parts.planner.algorithm(call, gpu.medium()),
            Err(_) => self.comm.algorithm(call),
        }
    }
}

impl<S> Clone for OnStream<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for OnStream<'_, S> {}

impl<'a, 's: 'a, S: Stream> Calls<'a> for OnStream<'s, S> {
    type Memory = S;
    type Output = ();
}

impl<'a, 's: 'a, S: Stream> Issuer<'a, S, ()> for OnStream<'s, S> {
    fn parts(&self) -> (&Communicator, &'a S) {
        (self.comm, self.stream)
    }

    fn issue(self, issue: Issue<'a>) -> Result<()> {
        let (comm, Issue { kind, call, views: _views }) = (self.comm, issue);
        let work = comm.gpu_work(comm.admit(kind, call)?, self.stream.raw()).inspect_err(|_| comm.skip(kind))?;
        if kind.is_collective() {
            comm.host().finish_collectives()?;
        }
        // SAFETY: the views live until the work is on the stream, or the caller of `raw` has vouched.
        unsafe { cuda::launch(&mut [work]) }
    }
}
