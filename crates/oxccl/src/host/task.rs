//! A job in progress: on each stripe, its plan's steps for one chunk, then for the next.

use oxccl_fold::Fold;
use oxccl_plan::{Cut, Kind, MAX_STRIPES, SHORT_MESSAGE_BYTES, Step, bundles};

use super::chunk::Chunk;
use super::wiring::Wiring;
use crate::Result;
use crate::call::{Signature, Span};
use crate::health::Record;
use crate::job::{Job, Lane};
use crate::link::{Place, Traffic};

/// When the ranks' buffers together reach this they outgrow the caches, and outputs are written past them. But a rank's
/// must also fill its core's own cache. An input counts for no more than its output.
const STREAM_BYTES: usize = 16 << 20;
const CORE_CACHE_BYTES: usize = 2 << 20;

/// What one turn of a task achieved.
#[derive(Clone, Copy)]
pub(super) enum Advance {
    Finished,
    Moved,
    /// The task's own rank stands for its window.
    Stuck {
        on: usize,
    },
}

/// How far a stripe has got.
#[derive(Clone, Copy, Default)]
struct Cursor {
    chunk: usize,
    phase: usize,
    step: usize,
    /// Where the window has the chunk's input and output, once it is entered.
    areas: Option<(usize, usize)>,
}

impl Cursor {
    fn place(&self) -> (usize, usize, usize) {
        (self.chunk, self.phase, self.step)
    }
}

/// A buffer that is lent over the network, and also in shared memory if it has a place there.
pub(super) type Loan = Option<Place>;

pub(super) struct Task {
    pub(super) job: Job,
    pub(super) signature: Signature,
    pub(super) traffic: Traffic,
    /// What the links know its stripe 0 by: see [`Wiring::first_stripe`].
    pub(super) first_stripe: usize,
    pub(super) cut: Cut,
    pub(super) fold: Option<Fold>,
    /// How the input and the output are lent, if they are.
    pub(super) loans: (Option<Loan>, Option<Loan>),
    is_pulled: bool,
    pub(super) stream: bool,
    /// How many of its turns have got somewhere.
    pub(super) moves: u64,
    longest_slice: usize,
    cursors: [Cursor; MAX_STRIPES],
}

impl Task {
    /// # Safety
    ///
    /// The job's buffers are valid, and the job's alone, whenever the task is advanced and until it has finished
    /// or the links have been recalled.
    #[inline]
    pub(super) unsafe fn new(job: Job, number: u64, wiring: &Wiring) -> Self {
        let (call, routes) = (&job.call, &wiring.routes);
        let traffic = if job.lane() == Lane::Collectives { Traffic::Collective } else { Traffic::PointToPoint };
        let (longest_slice, in_host_memory) = (job.longest_slice(), job.window.is_none());
        let is_pulled = in_host_memory && wiring.cutter.is_pulled(call, &job.plan);
        let loan = |buffer: Span| {
            let near = routes.shared.loan(buffer, job.lane().peer());
            let near = near.or(is_pulled.then_some(Place::Address(buffer.address)));
            (near.is_some() || routes.network.is_some()).then_some(near)
        };
        let (input, output) =
            if wiring.lends(longest_slice) && in_host_memory { job.loans(loan) } else { (None, None) };
        // Then its lines are in the cache anyway.
        let reads_output = call.in_place && (call.kind.reduces() || call.kind == Kind::AllToAll);
        let touched = call.output.bytes + call.input.bytes.min(call.output.bytes);
        let outgrows_caches = touched >= wiring.per_neighbour(STREAM_BYTES).max(CORE_CACHE_BYTES);
        let stream = !reads_output && in_host_memory && outgrows_caches;
        // Neighbours would read a streamed output from memory, but find a slot in the cache. Between two ranks, a slice of
        // one message is quicker as a gift too.
        let is_gift = wiring.health.ranks == 2 && longest_slice <= SHORT_MESSAGE_BYTES;
        let lends_output = routes.network.is_some() || !(stream || is_gift);
        let signature = Signature::new(call, number);
        Self {
            signature: if in_host_memory { signature } else { signature.on_gpu() },
            traffic,
            first_stripe: if in_host_memory { wiring.first_stripe(call, &job.plan, longest_slice) } else { 0 },
            cut: wiring.cutter.cut(&job, !in_host_memory),
            fold: Fold::new(wiring.isa, call.data_type, call.op.operator()),
            loans: (input, output.filter(|_| lends_output)),
            is_pulled,
            stream,
            moves: 0,
            longest_slice,
            cursors: std::array::from_fn(|chunk| Cursor { chunk, ..Cursor::default() }),
            job,
        }
    }

    /// The same task after so many `phases` of its first chunk.
    pub(super) fn after(mut self, phases: usize) -> Self {
        self.cursors[0].phase = phases;
        self
    }

    #[inline]
    pub(super) fn record(&self) -> Record {
        Record::new(&self.job.call, self.signature)
    }

    /// Moves each stripe on until the end of a chunk, or until a peer is needed.
    #[inline]
    pub(super) fn advance(&mut self, wiring: &mut Wiring) -> Result<Advance> {
        let (mut moved, mut awaited, mut unfinished) = (false, None, false);
        for stripe in 0..self.cut.stripes {
            if self.is_running(stripe) {
                let before = self.cursors[stripe].place();
                let stuck_on = self.run_chunk(stripe, wiring)?;
                moved |= self.cursors[stripe].place() != before;
                unfinished |= self.is_running(stripe);
                // A peer that has left matters more than one that is late.
                awaited = stuck_on.filter(|&on| wiring.health.is_gone(on)).or(awaited).or(stuck_on);
            }
        }
        if !unfinished {
            let Some(on) = self.unsettled(wiring) else { return Ok(Advance::Finished) };
            awaited = Some(on);
        }
        if self.is_pulled && !moved
            // SAFETY: the loans that are out are this task's.
            && let Some(peer) = unsafe { wiring.routes.shared.answer_refusal() }
        {
            wiring.health.log.info(format_args!("rank {peer} could not pull from this rank, and now gets slots"));
            wiring.owe_ring(peer);
            moved = true;
        }
        self.moves += u64::from(moved);
        if awaited.is_some_and(|on| wiring.health.is_gone(on)) {
            // This fails unless the peer did its part just before it left.
            self.examine(wiring)?;
        }
        Ok(awaited.filter(|_| !moved).map_or(Advance::Moved, |on| Advance::Stuck { on }))
    }

    /// A peer that the task's last messages have yet to reach, or that has yet to give a loan back.
    pub(super) fn unsettled(&self, wiring: &mut Wiring) -> Option<usize> {
        let lent_near = self.loans.0.flatten().or(self.loans.1.flatten()).is_some();
        match self.job.lane() {
            Lane::From(_) => None,
            lane => wiring.routes.unsettled(self.traffic, lane.peer(), lent_near),
        }
    }

    fn is_running(&self, stripe: usize) -> bool {
        self.chunk(stripe).reaches(self.longest_slice)
    }

    fn chunk(&self, stripe: usize) -> Chunk<'_> {
        let Cursor { chunk, areas, .. } = self.cursors[stripe];
        Chunk { task: self, stripe, offset: chunk * self.cut.piece, areas }
    }

    /// Goes on until the end of the stripe's chunk, or returns the rank that it waits for.
    #[inline]
    fn run_chunk(&mut self, stripe: usize, wiring: &mut Wiring) -> Result<Option<usize>> {
        let mut cursor = self.cursors[stripe];
        if let (Some(window), None) = (&self.job.window, cursor.areas) {
            cursor.areas = window.enter(cursor.chunk);
            if cursor.areas.is_none() {
                wiring.awaits_window = true;
                return Ok(Some(wiring.health.rank));
            }
        }
        let chunk = Chunk { areas: cursor.areas, ..self.chunk(stripe) };
        while let Some(phase) = self.job.plan.phases.get(cursor.phase) {
            for bundle in bundles(&phase[cursor.step..]) {
                if let Some(on) = chunk.run(bundle, wiring)? {
                    self.cursors[stripe] = cursor;
                    return Ok(Some(on));
                }
                cursor.step += bundle.len();
            }
            (cursor.phase, cursor.step) = (cursor.phase + 1, 0);
        }
        self.job.window.iter().for_each(|window| window.leave(cursor.chunk));
        self.cursors[stripe] = Cursor { chunk: cursor.chunk + self.cut.stripes, ..Cursor::default() };
        Ok(None)
    }

    /// For each stripe that has not ended, its chunk and the bundles that are still to run on that.
    pub(super) fn work_left(&self) -> impl Iterator<Item = (Chunk<'_>, impl Iterator<Item = &[Step]>)> {
        (0..self.cut.stripes).filter(|&stripe| self.is_running(stripe)).map(|stripe| {
            let Cursor { phase, step, .. } = self.cursors[stripe];
            let phases = self.job.plan.phases[phase..].iter().enumerate();
            let phases = phases.map(move |(later, steps)| if later == 0 { &steps[step..] } else { steps });
            (self.chunk(stripe), phases.flat_map(bundles))
        })
    }
}
