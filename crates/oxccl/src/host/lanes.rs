//! The queues of unfinished jobs, and one pass over them.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use oxccl_plan::Plan;

use super::shortcut::Shortcut;
use super::task::{Advance, Task};
use super::wiring::Wiring;
use crate::Result;
use crate::call::Call;
use crate::health::{Record, Wait};
use crate::job::{Job, Lane};
use crate::link::Patience;

/// Nothing rings for a window.
const WINDOW_NAP: Duration = Duration::from_micros(20);
/// Nor for a message on a socket that no step awaits, which may be the only sign of a mismatch.
const NETWORK_NAP: Duration = Duration::from_secs(1);

/// Names a queued job.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    lane: usize,
    /// The job has finished once this many of its lane have.
    turn: u64,
}

impl Ticket {
    /// Whether this job ends no earlier than `other`, of the same executor.
    pub(crate) fn covers(self, other: Self) -> bool {
        self.lane == other.lane && self.turn >= other.turn
    }
}

/// What a pass achieved.
pub(super) enum Pass {
    Moved,
    /// Nothing; this rank is one of those awaited.
    Stuck {
        on: usize,
    },
}

#[derive(Default)]
struct Queue {
    tasks: VecDeque<Task>,
    pushed: u64,
    finished: u64,
}

pub(super) struct Lanes {
    wiring: Wiring,
    queues: Vec<Queue>,
    /// The lanes that have tasks.
    busy: Vec<usize>,
    /// The turn of the last collective in host memory.
    last_collective: u64,
}

impl Lanes {
    pub(super) fn new(wiring: Wiring) -> Self {
        let mut queues: Vec<_> = (0..Lane::count(wiring.health.ranks)).map(|_| Queue::default()).collect();
        // A repeated call allocates nothing, even if it is the first that the shortcut cannot finish.
        queues[Lane::Collectives.index()].tasks.reserve(1);
        Self { wiring, queues, busy: Vec::with_capacity(1), last_collective: 0 }
    }

    /// # Safety
    ///
    /// The job's buffers are valid, and the job's alone, until it has finished or a pass has failed.
    pub(super) unsafe fn push(&mut self, job: Job) -> Ticket {
        let health = &self.wiring.health;
        let number = if job.lane() == Lane::Collectives { health.next_call() } else { 0 };
        health.log.trace(format_args!("call {number} on the host: {job}"));
        // SAFETY: the caller's promise; a pass that fails drops every task.
        let task = unsafe { Task::new(job, number, &self.wiring) };
        if is_host_collective(&task.job) {
            health.status(health.rank).host_calls.note(task.signature);
        }
        if self.queues[task.job.lane().index()].tasks.is_empty() {
            health.record(task.record());
        }
        self.enqueue(task)
    }

    /// The same for a call in host memory, unless the lanes are idle and the [`Shortcut`] finishes it with this `patience`.
    ///
    /// # Safety
    ///
    /// As for [`Self::push`].
    #[inline]
    pub(super) unsafe fn finish_or_push(
        &mut self,
        call: &mut Call,
        plan: &Arc<Plan>,
        patience: Option<Patience>,
    ) -> Option<Ticket> {
        let job = |call| Job { call, plan: Arc::clone(plan), window: None };
        let patience = patience.filter(|_| self.is_idle() && self.wiring.health.check().is_ok());
        let Some((shortcut, patience)) = patience.and_then(|_| Shortcut::new(call, plan, &self.wiring)).zip(patience)
        else {
            // SAFETY: the caller's promise.
            return Some(unsafe { self.push(job(call.take())) });
        };
        let (health, signature) = (&self.wiring.health, shortcut.signature);
        health.log.trace(fmt::from_fn(|f| write!(f, "call {} on the host: {}", signature.number, job(call.clone()))));
        health.status(health.rank).host_calls.note(signature);
        health.record(Record::new(call, signature));
        // SAFETY: the caller's promise, as in `push`. The lanes are idle.
        let phases = unsafe { shortcut.run(&mut self.wiring, patience) };
        if phases == plan.phases.len() {
            self.wiring.note_end(call.kind, signature);
            return None;
        }
        // SAFETY: likewise.
        Some(self.enqueue(unsafe { Task::new(job(call.take()), signature.number, &self.wiring) }.after(phases)))
    }

    fn enqueue(&mut self, task: Task) -> Ticket {
        let lane = task.job.lane().index();
        let queue = &mut self.queues[lane];
        queue.pushed += 1;
        if is_host_collective(&task.job) {
            self.last_collective = queue.pushed;
        }
        if queue.tasks.is_empty() {
            self.busy.push(lane);
        }
        queue.tasks.push_back(task);
        Ticket { lane, turn: queue.pushed }
    }

    pub(super) fn has_finished(&self, ticket: Ticket) -> bool {
        self.queues[ticket.lane].finished >= ticket.turn
    }

    pub(super) fn last_collective(&self) -> Ticket {
        Ticket { lane: Lane::Collectives.index(), turn: self.last_collective }
    }

    pub(super) fn is_warming_up(&self) -> bool {
        self.wiring.routes.network.as_ref().is_some_and(|network| network.is_warming_up())
    }

    /// The number of the collective that is running.
    pub(super) fn collective(&self) -> Option<u64> {
        self.queues[Lane::Collectives.index()].tasks.front().map(|task| task.signature.number)
    }

    /// What each busy lane waits for.
    pub(super) fn waits(&mut self) -> Vec<Wait> {
        let queues = self.busy.iter().map(|&lane| &self.queues[lane]);
        let waits: Vec<_> = queues.map(|queue| queue.tasks[0].wait(&mut self.wiring, queue.finished)).collect();
        // What has been read from a socket no longer wakes a sleeper.
        if !waits.is_empty() && self.wiring.routes.progress() {
            self.wiring.owe_ring(self.wiring.health.rank);
            self.wiring.ring();
        }
        waits
    }

    pub(super) fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }

    /// Moves each lane on by at most one chunk. After an error no job is left, and no peer in this
    /// process reads their buffers.
    pub(super) fn pass(&mut self) -> Result<Pass> {
        let pass = self.wiring.health.check().and_then(|()| self.advance_all());
        if pass.is_err() {
            self.wiring.routes.recall();
            for lane in self.busy.drain(..) {
                self.queues[lane].tasks.clear();
            }
        }
        self.wiring.ring();
        pass
    }

    /// After a long wait, fails the communicator if the current collective waits in vain. The next pass
    /// finds the failure.
    #[cold]
    pub(super) fn examine(&mut self) {
        if let (Some(task), Ok(())) = (self.queues[Lane::Collectives.index()].tasks.front(), self.wiring.health.check())
        {
            let _ = task.examine(&mut self.wiring);
        }
    }

    /// Has the bell rung for what the last pass lacked, and says how long to sleep at most.
    pub(super) fn watch(&mut self) -> Duration {
        self.wiring.routes.watch();
        match self.wiring.routes.network {
            _ if self.wiring.awaits_window => WINDOW_NAP,
            Some(_) => NETWORK_NAP,
            None => Duration::MAX,
        }
    }

    fn advance_all(&mut self) -> Result<Pass> {
        self.wiring.awaits_window = false;
        let mut pass = Pass::Stuck { on: self.wiring.health.rank };
        for index in (0..self.busy.len()).rev() {
            let queue = &mut self.queues[self.busy[index]];
            match (queue.tasks[0].advance(&mut self.wiring)?, &mut pass) {
                (Advance::Stuck { on: peer }, Pass::Stuck { on }) => *on = peer,
                (Advance::Stuck { .. }, Pass::Moved) => {}
                (Advance::Moved, _) => pass = Pass::Moved,
                (Advance::Finished, _) => {
                    pass = Pass::Moved;
                    if let Some(task) = queue.tasks.pop_front().filter(|task| task.job.lane() == Lane::Collectives) {
                        self.wiring.note_end(task.job.call.kind, task.signature);
                    }
                    queue.finished += 1;
                    match queue.tasks.front() {
                        Some(next) => self.wiring.health.record(next.record()),
                        None => _ = self.busy.swap_remove(index),
                    }
                    // Another thread of this rank may be asleep, waiting for this job.
                    self.wiring.owe_ring(self.wiring.health.rank);
                }
            }
        }
        if self.wiring.routes.progress() {
            pass = Pass::Moved;
        }
        if matches!(pass, Pass::Moved) && self.wiring.routes.network.is_some() {
            // Another thread of this rank may be asleep on sockets that are no longer the ones awaited.
            self.wiring.owe_ring(self.wiring.health.rank);
        }
        Ok(pass)
    }
}

fn is_host_collective(job: &Job) -> bool {
    job.lane() == Lane::Collectives && job.window.is_none()
}
