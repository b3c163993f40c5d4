//! Work on host streams.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, ptr};

use oxccl_fold::Isa;
use oxccl_plan::{DataType, Kind, Medium};

use super::scope::{Pending, Place};
use super::{Communicator, Request, Scope};
use crate::buffer::private::Views;
use crate::call::{Call, Issue, Issuer};
use crate::host_stream::{self, Claims, Local, Queue, Streams, Work};
use crate::{Buffer, BufferMut, Buffers, Calls, Element, Error, Host, Op, Result, StreamBuffer, StreamOrdered};

/// An ordered queue of work in host memory, which a thread of the library's runs. It lasts as long as its communicator.
///
/// Its [`Calls`], copies and local reductions take [`StreamBuffer`]s, and return once they are queued.
/// [`Scope::on_host_stream`] has the same for borrowed buffers. Work that fails fills its output with 0xFF bytes, and
/// so does all work after it.
///
/// A stream has *notifies*, which other streams [`record`](Self::record) and it [`wait`](Self::wait)s for.
///
/// ```
/// use oxccl::{Calls, Communicator, Config, Op, StreamBuffer};
///
/// let comm = Communicator::threads(1, &Config::default())?.remove(0);
/// let stream = comm.add_host_streams(&[0])?[0];
/// let (mut step, mut total) = (StreamBuffer::from(vec![1, 2]), StreamBuffer::from(vec![10, 20]));
/// stream.all_reduce(&mut step, Op::Sum)?;
/// stream.reduce_local(&step, &mut total, Op::Sum)?;
/// assert_eq!(total.wait()?, [11, 22]);
/// # Ok::<(), oxccl::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct HostStream<'c> {
    comm: &'c Communicator,
    streams: &'c Streams,
    queue: &'c Arc<Queue>,
}

impl Communicator {
    /// Makes a host stream for each number of `notifies`. No other rank takes part.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the communicator would then hold more than [`HostStream::MAX_STREAMS`] or
    /// [`HostStream::MAX_NOTIFIES`]. A request that fails takes nothing.
    pub fn add_host_streams(&self, notifies: &[u16]) -> Result<Vec<HostStream<'_>>> {
        self.check()?;
        let parts = &self.parts;
        let isa = || parts.config.simd.unwrap_or_else(Isa::best);
        let make = || Box::new(Streams::new(Arc::clone(&parts.health), Arc::clone(&parts.host), isa()));
        let streams = parts.streams.get_or_init(make);
        Ok(streams.add(notifies)?.map(|queue| HostStream { comm: self, streams, queue }).collect())
    }

    /// The host stream with this [`index`](HostStream::index), if it has been made.
    pub fn host_stream(&self, index: usize) -> Option<HostStream<'_>> {
        let streams = self.parts.streams.get()?;
        Some(HostStream { comm: self, streams, queue: streams.queue(index)? })
    }
}

impl<'c> HostStream<'c> {
    /// How many host streams a communicator can hold.
    pub const MAX_STREAMS: usize = host_stream::MAX_STREAMS;
    /// How many notifies they can have together.
    pub const MAX_NOTIFIES: usize = host_stream::MAX_NOTIFIES;

    /// Its place among its communicator's host streams, from 0, in the order in which they were made.
    pub fn index(self) -> usize {
        self.queue.index
    }

    /// How many notifies it has. They are numbered from 0.
    pub fn notifies(self) -> usize {
        self.queue.notifies()
    }

    /// Queues a copy of `input` to `output`, which has the same length.
    pub fn copy<T: Element>(self, input: &StreamBuffer<T>, output: &mut StreamBuffer<T>) -> Result<()> {
        // SAFETY: the views are of stream buffers.
        unsafe { self.local(&(input, output).views(&StreamOrdered), T::DATA_TYPE, None) }.map(drop)
    }

    /// Queues a fold of `input` into `output`, with the bits of an all-reduce between two ranks of one host. So an
    /// average halves the sum. A pre-multiplied sum scales only `input`.
    pub fn reduce_local<T: Element>(self, input: &StreamBuffer<T>, output: &mut StreamBuffer<T>, op: Op) -> Result<()> {
        // SAFETY: the views are of stream buffers.
        unsafe { self.local(&(input, output).views(&StreamOrdered), T::DATA_TYPE, Some(op)) }.map(drop)
    }

    /// [`reduce_local`](Self::reduce_local) from pointers, or without an operator [`copy`](Self::copy).
    ///
    /// # Safety
    ///
    /// As for [`Calls::raw`], where each buffer has `count` elements.
    #[doc(hidden)]
    pub unsafe fn raw_local(
        self,
        buffers: (*const u8, *mut u8),
        count: usize,
        data_type: DataType,
        op: Option<Op>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.push(Work::Local(Local::new(buffers, count, data_type, op)?), Claims::default()) }.map(drop)
    }

    /// Queues a record of a notify of `target`, which is of the same communicator. Each record lets one wait pass,
    /// whichever comes first, and the waiting stream then sees all that this one has written.
    pub fn record(self, target: HostStream<'_>, notify: u16) -> Result<()> {
        if !ptr::eq(self.streams, target.streams) {
            return Err(Error::InvalidArgument("a host stream cannot record a notify of another communicator".into()));
        }
        target.check_notify(notify)?;
        // SAFETY: the work has no buffers.
        unsafe { self.push(Work::Record { target: Arc::clone(target.queue), notify }, Claims::default()) }.map(drop)
    }

    /// Queues a wait for a record of this stream's `notify`. The `timeout` runs from when the stream gets there, and
    /// `Duration::MAX` is for ever.
    ///
    /// If it runs out, [`synchronize`](Self::synchronize) returns [`Error::NotifyTimeout`], and the stream can be used
    /// again. Work that is queued behind the wait before that must not run, and so aborts the communicator, which
    /// the error's `aborted` tells.
    pub fn wait(self, notify: u16, timeout: Duration) -> Result<()> {
        self.check_notify(notify)?;
        // SAFETY: the work has no buffers.
        unsafe { self.push(Work::Wait { notify, timeout }, Claims::default()) }.map(drop)
    }

    /// Blocks until the work that is queued so far has ended, and says if any of it failed.
    pub fn synchronize(self) -> Result<()> {
        self.queue.synchronize().map_err(|error| self.gravest(error))
    }

    /// Whether all work has ended, without waiting. If so, an error is what [`synchronize`](Self::synchronize) will say.
    pub fn is_done(self) -> Result<bool> {
        self.queue.is_done().map_err(|error| self.gravest(error))
    }

    /// A timeout that aborted nothing says that the communicator works, so a failure since then takes its place.
    fn gravest(self, error: Error) -> Error {
        match error {
            Error::NotifyTimeout { aborted: false, .. } => self.comm.check().err().unwrap_or(error),
            _ => error,
        }
    }

    pub(super) fn queue(self) -> &'c Queue {
        self.queue
    }

    fn check_notify(self, notify: u16) -> Result<()> {
        let (index, notifies) = (self.index(), self.notifies());
        if usize::from(notify) < notifies {
            return Ok(());
        }
        Err(Error::InvalidArgument(format!("host stream {index} has no notify {notify}: it was made with {notifies}")))
    }

    /// # Safety
    ///
    /// As for [`Streams::push`].
    unsafe fn push(self, work: Work, claims: Claims) -> Result<u64> {
        self.comm.check()?;
        // SAFETY: the caller's promise.
        unsafe { self.streams.push(self.queue, work, claims) }
    }

    /// # Safety
    ///
    /// The views are of stream buffers, or stay valid until the work has ended.
    unsafe fn local(self, views: &Views, data_type: DataType, op: Option<Op>) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe { self.push(Work::Local(Local::typed(views, data_type, op)?), Claims::of(views)) }
    }

    /// # Safety
    ///
    /// As for [`Self::local`].
    unsafe fn call(self, kind: Kind, call: Result<Call>, views: &Views) -> Result<u64> {
        let comm = self.comm;
        let call = comm.admit(kind, call)?;
        comm.finish_gpu_before(&call)?;
        let work = Work::Call(comm.parts.planner.job(call, Medium::Host));
        // SAFETY: the caller's promise.
        unsafe { self.streams.push(self.queue, work, Claims::of(views)) }.inspect_err(|_| comm.skip(kind))
    }
}

impl fmt::Debug for HostStream<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostStream").field("index", &self.index()).field("notifies", &self.notifies()).finish()
    }
}

impl<'a> Calls<'a> for HostStream<'_> {
    type Memory = StreamOrdered;
    type Output = ();
}

impl<'a> Issuer<'a, StreamOrdered, ()> for HostStream<'_> {
    fn parts(&self) -> (&Communicator, &'a StreamOrdered) {
        (self.comm, &StreamOrdered)
    }

    fn issue(self, Issue { kind, call, views }: Issue<'a>) -> Result<()> {
        // SAFETY: the views are of stream buffers, or the caller of `raw` has vouched.
        unsafe { self.call(kind, call, &views) }.map(drop)
    }
}

/// A host stream whose work borrows its buffers, and returns a [`Request`]. See [`Scope::on_host_stream`].
#[derive(Clone, Copy, Debug)]
pub struct OnHostStream<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    stream: HostStream<'scope>,
}

impl<'scope, 'env> Scope<'scope, 'env> {
    /// For queueing work on `stream` that borrows its buffers until the scope ends.
    pub fn on_host_stream(&'scope self, stream: HostStream<'scope>) -> OnHostStream<'scope, 'env> {
        OnHostStream { scope: self, stream }
    }
}

impl<'scope> OnHostStream<'scope, '_> {
    /// As [`HostStream::copy`].
    pub fn copy<A, B>(self, input: &'scope A, output: &'scope mut B) -> Result<Request<'scope>>
    where
        A: Buffer + ?Sized,
        B: BufferMut<Element = A::Element> + ?Sized,
    {
        self.local((input, output).views(&Host), A::Element::DATA_TYPE, None)
    }

    /// As [`HostStream::reduce_local`].
    pub fn reduce_local<A, B>(self, input: &'scope A, output: &'scope mut B, op: Op) -> Result<Request<'scope>>
    where
        A: Buffer + ?Sized,
        B: BufferMut<Element = A::Element> + ?Sized,
    {
        self.local((input, output).views(&Host), A::Element::DATA_TYPE, Some(op))
    }

    fn local(self, views: Views<'scope>, data_type: DataType, op: Option<Op>) -> Result<Request<'scope>> {
        // SAFETY: the buffers are borrowed for `'scope`, and `scope` waits for what is noted.
        Ok(self.note(unsafe { self.stream.local(&views, data_type, op) }?))
    }

    /// Comes before the views are dropped, since a guard may panic.
    fn note(self, number: u64) -> Request<'scope> {
        self.scope.request(Pending { comm: self.stream.comm, place: Place::Stream(self.stream, number) })
    }
}

impl<'scope> Calls<'scope> for OnHostStream<'scope, '_> {
    type Memory = Host;
    type Output = Request<'scope>;
}

impl<'scope> Issuer<'scope, Host, Request<'scope>> for OnHostStream<'scope, '_> {
    fn parts(&self) -> (&Communicator, &'scope Host) {
        (self.stream.comm, &Host)
    }

    fn issue(self, Issue { kind, call, views }: Issue<'scope>) -> Result<Request<'scope>> {
        // SAFETY: the buffers are borrowed for `'scope`, and `scope` waits for what is noted.
        Ok(self.note(unsafe { self.stream.call(kind, call, &views) }?))
    }
}
