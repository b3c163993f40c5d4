//! Calls that start together.

use std::panic::{self, AssertUnwindSafe};
use std::{fmt, mem, ptr};

use oxccl_plan::{DataType, Kind, Medium};

use super::Communicator;
use super::scope::{Pending, Place, abandon, wait_for_all};
use crate::buffer::private::Views;
use crate::call::{Call, Issue, Issuer};
use crate::cuda::{self, RawStream, Stream, Work};
use crate::host_stream::Streams;
use crate::job::{Job, Lane};
use crate::link::Waiting;
use crate::{Calls, Error, Host, RawCall, Result};

/// Calls, on any communicators, that start together so that none waits behind another.
///
/// Only a communicator's collectives, and its sends or receives with one peer, keep their order.
/// On a GPU the group waits for all of its streams, and holds them all up. If any call is refused, or
/// the group is dropped, none runs.
///
/// ```
/// use oxccl::{Calls, Communicator, Config, Group};
///
/// let ranks = Communicator::threads(2, &Config::default())?;
/// let (sent, mut received) = (vec![7u8; 1 << 20], vec![0u8; 1 << 20]);
/// let mut group = Group::new();
/// group.on(&ranks[0]).send(&sent, 1)?;
/// group.on(&ranks[1]).recv(&mut received, 0)?;
/// group.run()?;
/// assert_eq!(received, sent);
/// # Ok::<(), oxccl::Error>(())
/// ```
#[derive(Default)]
#[must_use = "a group does nothing until it is run"]
pub struct Group<'a> {
    entries: Vec<Entry<'a>>,
    /// The calls that are still to take their numbers, refused ones too.
    unnumbered: Vec<(&'a Communicator, Kind)>,
    views: Vec<Views<'a>>,
    refusal: Option<Error>,
}

struct Entry<'a> {
    comm: &'a Communicator,
    call: Call,
    stream: Option<RawStream>,
}

struct HostJob<'a> {
    comm: &'a Communicator,
    job: Job,
    /// The turn of an earlier call in its lane that a host stream had yet to start.
    behind: Option<(&'a Streams, u64)>,
}

impl<'a> HostJob<'a> {
    fn new(comm: &'a Communicator, call: Call) -> Result<Self> {
        let behind =
            comm.parts.streams.get().and_then(|streams| Some((&**streams, streams.turn_ahead(Lane::of(&call))?)));
        comm.finish_gpu_before(&call)?;
        Ok(Self { comm, job: comm.parts.planner.job(call, Medium::Host), behind })
    }

    /// Whether it must wait for a host stream. A failure ends that wait.
    fn is_held(&self) -> bool {
        self.behind
            .is_some_and(|(streams, turn)| !streams.has_started(self.job.lane(), turn) && self.comm.check().is_ok())
    }

    fn shares_lane_with(&self, other: &Self) -> bool {
        ptr::eq(self.comm, other.comm) && self.job.lane() == other.job.lane()
    }
}

impl<'a> Group<'a> {
    /// An empty group.
    pub fn new() -> Self {
        Self::default()
    }

    /// For adding a call on host memory.
    pub fn on<'g>(&'g mut self, comm: &'a Communicator) -> InGroup<'g, 'a, Host> {
        InGroup { group: self, comm, memory: &Host, stream: None }
    }

    /// For adding a call on GPU memory.
    pub fn on_stream<'g, S: Stream>(&'g mut self, comm: &'a Communicator, stream: &'a S) -> InGroup<'g, 'a, S> {
        InGroup { group: self, comm, memory: stream, stream: Some(stream.raw()) }
    }

    pub(super) fn add(&mut self, comm: &'a Communicator, call: Call, stream: Option<RawStream>) {
        self.unnumbered.push((comm, call.kind));
        self.entries.push(Entry { comm, call, stream });
    }

    /// Puts the calls on GPU memory on their streams, and blocks until those on host memory are done.
    pub fn run(self) -> Result<()> {
        let mut jobs = Vec::new();
        // SAFETY: the buffers are borrowed until this returns, and every job is waited for, after a panic too.
        let started = panic::catch_unwind(AssertUnwindSafe(|| unsafe { self.start(false, |job| jobs.push(job)) }));
        let started = started.unwrap_or_else(|panic| abandon(&jobs, panic));
        if let (Some(first), true) = (jobs.first(), spans_communicators(jobs.iter().map(|job| job.comm))) {
            // A thread can spin on several communicators, but sleep on only one.
            let mut waiting = Waiting::new(first.comm.host().patience());
            while jobs.iter().filter(|job| job.poll().is_none()).count() > 0 {
                if !waiting.linger() {
                    jobs.iter().for_each(|job| job.comm.host().hand_over());
                    break;
                }
            }
        }
        started.and(wait_for_all(&jobs))
    }

    /// Starts everything, and has each job on the host `note`d as soon as it is queued. Progress threads
    /// take the jobs over if `in_background`, and otherwise stand ready if they span communicators.
    ///
    /// # Safety
    ///
    /// The caller waits for the jobs before `'a` ends, even if this fails or panics: it drops the guards.
    pub(super) unsafe fn start(mut self, in_background: bool, mut note: impl FnMut(Pending<'a>)) -> Result<()> {
        let (jobs, mut works) = self.prepare(in_background)?;
        self.unnumbered.clear();
        let hands_over = in_background || !works.is_empty() || jobs.iter().any(|job| job.behind.is_some());
        let mut outcome = Ok(());
        // Gives back the jobs that must wait. The calls that hold them up may need the others to run.
        let mut start_free = |jobs: Vec<HostJob<'a>>| {
            let mut held = Vec::new();
            for next in jobs {
                if next.is_held() || held.iter().any(|earlier| next.shares_lane_with(earlier)) {
                    held.push(next);
                    continue;
                }
                let HostJob { comm, job, behind } = next;
                if behind.is_some()
                    && let Err(error) = comm.check()
                {
                    outcome = outcome.clone().and(Err(error));
                    continue;
                }
                // SAFETY: the caller's promise.
                note(Pending { comm, place: Place::Lane(unsafe { comm.host().push(job) }) });
                if hands_over {
                    comm.host().hand_over();
                }
            }
            held
        };
        let mut held = start_free(jobs);
        // SAFETY: the views live until the work is on the streams, or callers of `raw` have vouched.
        let launched = unsafe { cuda::launch(&mut works) };
        while let Some(first) = held.first() {
            if let Some((streams, _)) = first.behind {
                streams.watch_starts(|| !held.iter().all(HostJob::is_held));
            }
            held = start_free(held);
        }
        launched.and(outcome)
    }

    /// Does all that can fail before any call has started.
    fn prepare(&mut self, in_background: bool) -> Result<(Vec<HostJob<'a>>, Vec<Work<'a>>)> {
        self.refusal.take().map_or(Ok(()), Err)?;
        let mut entries = mem::take(&mut self.entries);
        entries.iter().try_for_each(|entry| entry.comm.check())?;
        pair_with_self(&mut entries)?;
        let needs_threads = in_background
            || entries.iter().any(|entry| entry.stream.is_some())
            || spans_communicators(entries.iter().map(|entry| entry.comm));

        refuse_mixed_lanes(&entries)?;
        for entry in entries.iter().filter(|entry| entry.call.kind.is_collective() && entry.stream.is_some()) {
            entry.comm.let_host_streams_pass(&entry.call)?;
            entry.comm.host().finish_collectives()?;
        }

        let (mut jobs, mut works) = (Vec::new(), Vec::new());
        for Entry { comm, call, stream } in entries {
            match stream {
                Some(stream) => works.push(comm.gpu_work(call, stream)?),
                None => jobs.push(HostJob::new(comm, call)?),
            }
        }
        cuda::check_group(&works)?;
        if needs_threads || jobs.iter().any(|job| job.behind.is_some()) {
            jobs.iter().try_for_each(|job| job.comm.host().prepare_hand_over())?;
        }
        Ok((jobs, works))
    }
}

impl Drop for Group<'_> {
    fn drop(&mut self) {
        self.unnumbered.iter().for_each(|&(comm, kind)| comm.skip(kind));
    }
}

impl fmt::Debug for Group<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.unnumbered).finish()
    }
}

fn spans_communicators<'a>(mut comms: impl Iterator<Item = &'a Communicator>) -> bool {
    comms.next().is_some_and(|first| comms.any(|comm| !ptr::eq(comm, first)))
}

/// Calls in host memory start at once and those on streams later, so a lane that had both would lose its order.
fn refuse_mixed_lanes(entries: &[Entry]) -> Result<()> {
    for on_host in entries.iter().filter(|entry| entry.stream.is_none()) {
        let Entry { comm, call, .. } = on_host;
        let lane = Lane::of(call);
        // A copy from oneself has no other end that could take it for another.
        let is_shared = lane != Lane::From(comm.rank()) && comm.gpu().is_ok_and(|gpu| gpu.shares_lane_with(call));
        if is_shared
            && entries.iter().any(|e| e.stream.is_some() && ptr::eq(e.comm, *comm) && Lane::of(&e.call) == lane)
        {
            let calls = match lane {
                Lane::Collectives => "one communicator's collectives",
                Lane::To(_) => "sends to one peer",
                Lane::From(_) => "receives from one peer",
            };
            let reason = format!("a group cannot hold {calls} on both host and GPU memory");
            return Err(Error::Refused { kind: call.kind, reason });
        }
    }
    Ok(())
}

/// The error for a send to oneself, or a receive from oneself, that lacks its partner.
pub(super) fn unpaired(kind: Kind) -> Error {
    Error::Refused { kind, reason: "a rank's send to itself and its receive must be in one group".into() }
}

/// Makes each receive from oneself a copy of its send, and the send a copy of nothing.
fn pair_with_self(entries: &mut [Entry]) -> Result<()> {
    let with_self = |entry: &Entry, kind| entry.call.kind == kind && entry.call.peer == entry.comm.rank();
    let receives: Vec<usize> = (0..entries.len()).filter(|&at| with_self(&entries[at], Kind::Recv)).collect();
    for at in receives {
        let (comm, on_gpu) = (entries[at].comm, entries[at].stream.is_some());
        let matches =
            |e: &&mut Entry| with_self(e, Kind::Send) && ptr::eq(e.comm, comm) && e.stream.is_some() == on_gpu;
        let send = entries.iter_mut().find(matches).ok_or_else(|| unpaired(Kind::Recv))?;
        let nothing = RawCall { peer: comm.rank(), ..RawCall::new(Kind::Recv, DataType::U8) };
        Call::new(&nothing, comm.rank(), comm.size())
            .map(|nothing| mem::replace(&mut send.call, nothing))
            .and_then(|send| entries[at].call.take_input_from(&send))
            .map_err(|reason| Error::Refused { kind: Kind::Recv, reason })?;
    }
    if entries.iter().any(|entry| with_self(entry, Kind::Send)) { Err(unpaired(Kind::Send)) } else { Ok(()) }
}

/// A communicator whose [`Calls`] join a group. See [`Group::on`] and [`Group::on_stream`].
#[derive(Debug)]
pub struct InGroup<'g, 'a, M> {
    group: &'g mut Group<'a>,
    comm: &'a Communicator,
    memory: &'a M,
    stream: Option<RawStream>,
}

impl<'a, M> Calls<'a> for InGroup<'_, 'a, M> {
    type Memory = M;
    type Output = ();
}

impl<'a, M> Issuer<'a, M, ()> for InGroup<'_, 'a, M> {
    fn parts(&self) -> (&Communicator, &'a M) {
        (self.comm, self.memory)
    }

    fn issue(self, issue: Issue<'a>) -> Result<()> {
        let Self { group, comm, stream, .. } = self;
        group.unnumbered.push((comm, issue.kind));
        let call = issue.call.inspect_err(|error| {
            group.refusal.get_or_insert_with(|| error.clone());
        })?;
        group.entries.push(Entry { comm, call, stream });
        group.views.push(issue.views);
        Ok(())
    }
}
