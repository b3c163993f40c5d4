//! Taking part in a stream capture that someone else began, or staying out of its way.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{null, null_mut};
use std::slice;

use crate::abi::*;
use crate::driver::{Driver, driver};
use crate::{Error, Event, RawStream, Result};

/// Lets this thread allocate and wait without invalidating a capture, its own or another thread's.
///
/// Waiting on the capturing stream itself remains an error. Dropping it restores the mode, and never blocks.
#[must_use = "the mode is relaxed only while the guard lives"]
pub struct RelaxedCapture {
    driver: &'static Driver,
    previous: u32,
    on_one_thread: PhantomData<*const ()>,
}

impl RelaxedCapture {
    /// Relaxes the calling thread's capture mode.
    pub fn new() -> Result<Self> {
        let driver = driver()?;
        let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the argument is a local.
        unsafe { driver.cuThreadExchangeStreamCaptureMode(&mut mode)? };
        Ok(Self { driver, previous: mode, on_one_thread: PhantomData })
    }
}

impl Drop for RelaxedCapture {
    fn drop(&mut self) {
        // SAFETY: the argument is our field.
        let _ = unsafe { self.driver.cuThreadExchangeStreamCaptureMode(&mut self.previous) };
    }
}

impl RawStream {
    /// The capture that the stream is in, if any. An invalidated one is [`Error::CaptureInvalidated`].
    pub fn capture(self) -> Result<Option<Capture>> {
        let driver = driver()?;
        let (mut status, mut id) = (0, 0);
        // SAFETY: the outputs are locals, or optional.
        unsafe { driver.cuStreamGetCaptureInfo_v2(self, &mut status, &mut id, null_mut(), null_mut(), null_mut())? };
        match status {
            CU_STREAM_CAPTURE_STATUS_NONE => Ok(None),
            CU_STREAM_CAPTURE_STATUS_ACTIVE => {
                Ok(Some(Capture { driver, stream: self, id, on_one_thread: PhantomData }))
            }
            _ => Err(Error::CaptureInvalidated),
        }
    }
}

/// A capture in progress, seen from one of its streams. Like [`RawStream`], it acts in the current context.
///
/// The driver does not lock graphs, so two threads must not change the same capture at once.
pub struct Capture {
    driver: &'static Driver,
    stream: RawStream,
    id: u64,
    on_one_thread: PhantomData<*const ()>,
}

/// The node that [`Capture::record_on_branch`] added to a graph.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    capture: u64,
    handle: Handle,
}

impl Capture {
    /// A number that all streams of this capture share, and that no other capture of the process has.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Makes each replay wait here for `event`, as recorded outside the graph. The event must outlive the graph.
    pub fn wait_external(&self, event: &Event) -> Result<()> {
        // SAFETY: the event is alive.
        unsafe { self.driver.cuStreamWaitEvent(self.stream, event.handle(), CU_EVENT_WAIT_EXTERNAL) }
    }

    /// Makes each replay record `event` here, for work outside the graph. The event must outlive the graph.
    pub fn record_external(&self, event: &Event) -> Result<()> {
        // SAFETY: the event is alive.
        unsafe { self.driver.cuEventRecordWithFlags(event.handle(), self.stream, CU_EVENT_RECORD_EXTERNAL) }
    }

    /// The same on a branch of the graph, which does not hold up the stream's later work.
    ///
    /// The first use in a capture adds a node and stores it in `node`. Later uses move that node, which keeps its
    /// event.
    pub fn record_on_branch(&self, event: &Event, node: &mut Option<Node>) -> Result<()> {
        let (graph, after) = self.frontier()?;
        if let Some(node) = node.filter(|node| node.capture == self.id) {
            return self.move_behind(graph, node.handle, &after);
        }
        let mut handle = Handle::NULL;
        let first = if after.is_empty() { null() } else { after.as_ptr() };
        // SAFETY: the graph is being captured, and the nodes are its own.
        unsafe { self.driver.cuGraphAddEventRecordNode(&mut handle, graph, first, after.len(), event.handle())? };
        *node = Some(Node { capture: self.id, handle });
        Ok(())
    }

    /// Keeps `value` until the graph and all its instances are destroyed and have finished running.
    ///
    /// The value's drop runs on a driver thread, where no CUDA call is allowed and nothing should block. So it must
    /// not hold the last reference to any of this crate's owning types.
    pub fn keep_alive(&self, value: Box<dyn Send>) -> Result<()> {
        unsafe extern "C" fn destroy(value: *mut c_void) {
            // SAFETY: the pointer is the box made below, and this runs once for it.
            let value = unsafe { Box::from_raw(value.cast::<Box<dyn Send>>()) };
            // A panic that reached the driver would abort the process.
            let _ = panic::catch_unwind(AssertUnwindSafe(|| drop(value)));
        }

        let (graph, _) = self.frontier()?;
        let value = Box::into_raw(Box::new(value)).cast();
        let mut object = Handle::NULL;
        // SAFETY: the box has one owner at each step: we, then the object, whose one reference moves to the graph.
        unsafe {
            self.driver
                .cuUserObjectCreate(&mut object, value, destroy, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
                .inspect_err(|_| destroy(value))?;
            self.driver.cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE).inspect_err(|_| {
                let _ = self.driver.cuUserObjectRelease(object, 1);
            })
        }
    }

    /// The graph, and the nodes that the stream's next work will depend on. Asked anew each time, because the nodes
    /// change with every launch and the graph may vanish on an error.
    fn frontier(&self) -> Result<(Handle, Vec<Handle>)> {
        let (mut status, mut id, mut graph, mut nodes, mut count) = (0, 0, Handle::NULL, null(), 0);
        // SAFETY: the outputs are locals.
        unsafe {
            self.driver.cuStreamGetCaptureInfo_v2(self.stream, &mut status, &mut id, &mut graph, &mut nodes, &mut count)
        }?;
        if status != CU_STREAM_CAPTURE_STATUS_ACTIVE || id != self.id {
            return Err(Error::CaptureInvalidated);
        }
        // SAFETY: the driver's array holds `count` nodes until the next call on the stream.
        Ok((graph, if count == 0 { Vec::new() } else { unsafe { slice::from_raw_parts(nodes, count) }.to_vec() }))
    }

    fn move_behind(&self, graph: Handle, node: Handle, after: &[Handle]) -> Result<()> {
        let mut count = 0;
        // SAFETY: the node is in the graph being captured; a null array asks for the count.
        unsafe { self.driver.cuGraphNodeGetDependencies(node, null_mut(), &mut count)? };
        let mut before = vec![Handle::NULL; count];
        if count > 0 {
            // SAFETY: the array has room for `count` nodes.
            unsafe { self.driver.cuGraphNodeGetDependencies(node, before.as_mut_ptr(), &mut count)? };
        }
        for old in before.iter().filter(|old| !after.contains(old)) {
            // A graph with allocation nodes refuses to lose edges. One that stays only makes the record wait for
            // earlier work as well.
            // SAFETY: both nodes are the graph's.
            let _ = unsafe { self.driver.cuGraphRemoveDependencies(graph, old, &node, 1) };
        }
        for new in after.iter().filter(|new| !before.contains(new)) {
            // SAFETY: both nodes are the graph's.
            unsafe { self.driver.cuGraphAddDependencies(graph, new, &node, 1)? };
        }
        Ok(())
    }
}
