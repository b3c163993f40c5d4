//! Keeps a lane's launches in order, whatever streams and graphs carry them.

use std::sync::{Arc, OnceLock};

use oxccl_cuda::{Capture, Event, Node, RawStream, Stream};

use super::{Executor, Work};
use crate::Result;
use crate::job::Lane;

/// Where a launch goes.
pub(super) enum Destination {
    Stream { stream: RawStream, id: u64 },
    Graph { stream: RawStream, capture: Capture },
}

impl Destination {
    pub(super) fn of(work: &Work) -> Result<Self> {
        let stream = work.stream;
        Ok(match work.capture {
            None => Self::Stream { stream, id: work.stream_id },
            Some(_) => Self::Graph { stream, capture: stream.capture()?.ok_or(oxccl_cuda::Error::CaptureInvalidated)? },
        })
    }
}

/// A lane's part in the latest capture.
struct Captured {
    id: u64,
    stream: RawStream,
    record: Option<Node>,
}

/// One lane's launches so far.
#[derive(Default)]
pub(super) struct Order {
    /// How many jobs have been put on streams or captured. It wraps.
    pub launched: u32,
    /// How many refused calls the GPU has been told of.
    pub skipped: u32,
    /// What `launched` was when all were last known to be done.
    finished: u32,
    /// The stream of the last plain launch.
    stream: Option<u64>,
    /// Once there is a graph, it may be replayed on any stream at any time.
    captured: Option<Captured>,
    /// Whether it may add a branch to a graph, once it has asked.
    has_branch: Option<bool>,
    /// How long the last job's slots were, and whether that has ever changed.
    slot_bytes: Option<usize>,
    has_redivided: bool,
}

impl Order {
    /// If anything may still be running, the value for [`Self::note_finished`] after waiting for it.
    pub(super) fn unfinished(&self) -> Option<u32> {
        (self.launched != self.finished || self.captured.is_some()).then_some(self.launched)
    }

    pub(super) fn has_graphs(&self) -> bool {
        self.captured.is_some()
    }

    /// Notes how `work` divides the slots, and says whether the job that runs before it may do so differently.
    pub(super) fn redivides(&mut self, work: &Work) -> bool {
        // A graph whose first call takes the room undivided may be replayed after one that does not.
        let divided = work.executor.layout.slots(work.executor.health.rank, work.job.lane()).bytes;
        let differs = self.slot_bytes.replace(work.cut.slot_bytes).unwrap_or(divided) != work.cut.slot_bytes;
        self.has_redivided |= differs;
        differs || (self.has_redivided && (work.capture.is_some() || self.has_graphs()))
    }

    pub(super) fn note_finished(&mut self, launched: u32) {
        self.finished = launched;
    }

    /// Holds the destination up until the lane's earlier launches are done.
    pub(super) fn before(&mut self, executor: &Executor, lane: usize, destination: &Destination) -> Result<()> {
        let events = &executor.resources.events[lane];
        match (destination, &self.captured) {
            (Destination::Stream { id, .. }, None) if self.stream.is_none_or(|last| last == *id) => {}
            (Destination::Stream { stream, .. }, _) => stream.wait_event(executor.event(&events.done)?)?,
            (Destination::Graph { stream, capture }, Some(earlier)) if earlier.id == capture.id() => {
                if earlier.stream != *stream || stream.is_special() {
                    stream.wait_event(executor.event(&events.captured)?)?;
                }
            }
            (Destination::Graph { stream, capture }, _) => {
                capture.keep_alive(Box::new(Arc::clone(&executor.resources)))?;
                capture.wait_external(executor.event(&events.done)?)?;
                self.captured = Some(Captured { id: capture.id(), stream: *stream, record: None });
            }
        }
        Ok(())
    }

    /// Marks the end of a launch, for the next one to wait for.
    pub(super) fn after(&mut self, executor: &Executor, lane: usize, destination: &Destination) -> Result<()> {
        let events = &executor.resources.events[lane];
        match (destination, &mut self.captured) {
            (Destination::Stream { stream, id }, _) => {
                executor.event(&events.done)?.record(*stream)?;
                self.stream = Some(*id);
            }
            (Destination::Graph { stream, capture }, Some(captured)) if captured.id == capture.id() => {
                let done = executor.event(&events.done)?;
                // One node, moved behind the latest call, is better where it is safe: a node after each slows every
                // replay.
                match *self.has_branch.get_or_insert_with(|| executor.siblings.grant_branch()) {
                    true => capture.record_on_branch(done, &mut captured.record)?,
                    false => capture.record_external(done)?,
                }
                // This comes last, so that a call on another stream, and its record, follow this one's record.
                executor.event(&events.captured)?.record(*stream)?;
                captured.stream = *stream;
            }
            // Nothing was launched.
            (Destination::Graph { .. }, _) => {}
        }
        Ok(())
    }
}

impl Executor {
    /// Holds the stream `then` up until the work that is now on `first` is done. The caller holds `lane`'s lock.
    pub(super) fn tie(&self, lane: Lane, first: RawStream, then: RawStream) -> Result<()> {
        if first != then {
            let join = self.event(&self.resources.events[lane.index()].join)?;
            join.record(first)?;
            then.wait_event(join)?;
        }
        Ok(())
    }

    /// A stream of our own for `lane`, whose lock the caller holds.
    pub(super) fn side_stream(&self, lane: Lane, in_capture: bool) -> Result<RawStream> {
        let cell = &self.resources.events[lane.index()].side_streams[usize::from(in_capture)];
        match cell.get() {
            Some(stream) => Ok(stream.raw()),
            None => Ok(Stream::new(&self.gpu.device).map(|stream| cell.get_or_init(|| stream).raw())?),
        }
    }

    /// The event in `cell`, which is made if need be. The caller holds its lane's lock.
    fn event<'a>(&self, cell: &'a OnceLock<Event>) -> Result<&'a Event> {
        match cell.get() {
            Some(event) => Ok(event),
            None => Ok(Event::new(&self.gpu.device).map(|event| cell.get_or_init(|| event))?),
        }
    }
}
