//! Where calls go: to the calling thread for host memory, to a stream for GPU memory.

use std::sync::Arc;

use oxccl::cuda::RawStream;
use oxccl::{Calls, Communicator, Group, RawCall, Result};
use oxccl_cuda::{Device, Graph, Stream};

use super::Memory;

#[derive(Clone)]
pub enum Queue {
    Host,
    Gpu(Arc<Stream>, RawStream),
}

impl Queue {
    pub fn new(memory: Memory) -> Self {
        if memory == Memory::Host {
            return Self::Host;
        }
        let stream = Arc::new(Stream::new(&Device::open(0).unwrap()).unwrap());
        // SAFETY: the stream is kept beside its handle.
        let handle = unsafe { RawStream::new(stream.raw().0) };
        Self::Gpu(stream, handle)
    }

    pub fn stream(&self) -> &Stream {
        match self {
            Self::Host => panic!("host memory has no streams"),
            Self::Gpu(stream, _) => stream,
        }
    }

    /// Makes a call, which on a stream has not ended before [`Self::drain`].
    ///
    /// # Safety
    ///
    /// As for [`Calls::raw`].
    pub unsafe fn issue(&self, comm: &Communicator, call: &RawCall) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Host => comm.raw(call),
                Self::Gpu(_, handle) => comm.on(handle).raw(call),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Calls::raw`].
    pub unsafe fn add<'a>(&'a self, group: &mut Group<'a>, comm: &'a Communicator, call: &RawCall) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Host => group.on(comm).raw(call),
                Self::Gpu(_, handle) => group.on_stream(comm, handle).raw(call),
            }
        }
    }

    pub fn drain(&self) {
        if let Self::Gpu(stream, _) = self {
            stream.synchronize().unwrap();
        }
    }

    /// A graph of what `work` puts on the stream.
    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Graph {
        let (graph, ()) = Graph::capture(self.stream(), work).unwrap();
        self.drain();
        graph
    }

    pub fn replay(&self, graph: &Graph) {
        graph.launch(self.stream().raw()).unwrap();
    }
}
