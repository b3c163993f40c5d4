//! What the project's own layers for other languages need beyond the public interface. None of it is stable.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxccl_plan::{Kind, Medium};

use super::Communicator;
use crate::bootstrap::Stage;
use crate::call::Call;
use crate::cuda::RawStream;
use crate::{Config, Device, Error, RawCall, Result, UniqueId};

fn until(aborted: &AtomicBool) -> impl Fn(Stage) -> Result<()> + Sync {
    |_| if aborted.load(Relaxed) { Err(Error::Aborted) } else { Ok(()) }
}

#[doc(hidden)]
impl Communicator {
    /// A [`join`](Self::join) that ends with [`Error::Aborted`] once `aborted` is set. The flag guards no memory.
    pub fn join_until(id: &UniqueId, rank: usize, ranks: usize, config: &Config, aborted: &AtomicBool) -> Result<Self> {
        Self::join_given(id, rank, ranks, config, &until(aborted))
    }

    /// The same for the wait of a [`grow`](Self::grow) for its newcomers.
    pub fn grow_until(&self, ranks: usize, id: Option<&UniqueId>, aborted: &AtomicBool) -> Result<Self> {
        self.grow_unless(ranks, id, &until(aborted))
    }

    /// The same for a [`shrink`](Self::shrink), which otherwise ignores an abort that came before it.
    pub fn shrink_until(&self, exclude: &[usize], aborted: &AtomicBool) -> Result<Self> {
        self.shrink_unless(Some(exclude), &until(aborted))
    }

    /// A collective that makes a communicator of the same ranks on another `device`.
    pub fn moved_to(&self, device: Device) -> Result<Self> {
        let config = self.parts.config.clone().with_device(device);
        self.split_with(Some(0), 0, &config).map(|moved| moved.expect("a rank with a color gets a communicator"))
    }

    /// Refuses `call` as making it would, but takes no number. Gives the addresses of its input and its output, unless
    /// they are empty or unused.
    pub fn examine(&self, call: &RawCall<'_>) -> Result<[Option<usize>; 2]> {
        let call = self.checked(call)?;
        Ok([call.input, call.output].map(|buffer| (buffer.bytes > 0).then_some(buffer.address)))
    }

    /// The same for what only CUDA can tell of the buffers and the stream.
    pub fn examine_on(&self, stream: RawStream, call: &RawCall<'_>) -> Result<()> {
        self.gpu_work(self.checked(call)?, stream).map(drop)
    }

    fn checked(&self, call: &RawCall<'_>) -> Result<Call> {
        Call::new(call, self.rank(), self.size()).map_err(|reason| Error::Refused { kind: call.kind, reason })
    }

    /// Gives its number to a call that was refused before it got here.
    pub fn refuse(&self, kind: Kind) {
        if self.check().is_ok() {
            self.skip(kind);
        }
    }

    /// Waits for all calls on streams, and says whether the communicator has failed.
    pub fn flush(&self) -> Result<()> {
        self.check_owner()?;
        let on_host = self.finish_host_streams();
        on_host.and(self.parts.gpu.as_ref().map_or_else(|| self.check(), |gpu| gpu.finish_all()))
    }

    /// Waits for them all, even after an error, and returns the first failure. A timeout that is none is left for
    /// its stream's `synchronize`.
    pub fn finish_host_streams(&self) -> Result<()> {
        let streams = (0..).map_while(|index| self.host_stream(index));
        streams.map(|stream| stream.queue().finish().map(drop)).fold(Ok(()), Result::and)
    }

    /// The seconds that the model predicts for `call`, if it knows: only for collectives that the host runs.
    pub fn predict(&self, call: &RawCall<'_>, on_gpu: bool) -> Option<f64> {
        let is_on_host = !on_gpu || self.gpu().is_ok_and(|gpu| gpu.medium() == Medium::Host);
        (is_on_host && call.kind.is_collective()).then(|| self.parts.planner.predict(call))
    }

    /// The same on all its ranks, and no secret.
    pub fn name(&self) -> u64 {
        self.parts.health.communicator
    }

    /// How much GPU memory this rank has allocated.
    pub fn gpu_bytes(&self) -> usize {
        self.gpu().map_or(0, |gpu| gpu.bytes())
    }

    /// Whether a graph that holds one of its calls still exists.
    pub fn has_graphs(&self) -> bool {
        self.gpu().is_ok_and(|gpu| gpu.has_graphs())
    }

    /// Whether other ranks in this process reach this one's GPU memory.
    pub fn has_siblings(&self) -> bool {
        self.gpu().is_ok_and(|gpu| gpu.has_siblings())
    }
}
