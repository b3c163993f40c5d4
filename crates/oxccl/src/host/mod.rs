//! The executor for host memory: a state machine that whoever waits for it drives. When nobody does
//! and calls are unfinished, a progress thread drives it.

mod arithmetic;
mod chunk;
mod cutter;
mod lanes;
mod shortcut;
mod stall;
mod stores;
mod task;
mod window;
mod wiring;

use std::cell::{Cell, OnceCell};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

pub(crate) use cutter::Cutter;
pub(crate) use lanes::Ticket;
use lanes::{Lanes, Pass};
use oxccl_plan::{Cut, Plan};
pub(crate) use window::Window;
pub(crate) use wiring::Wiring;

use crate::call::Call;
use crate::health::{Health, Wait, Witness};
use crate::job::Job;
use crate::link::{Bell, Patience, Waiting};
use crate::sync::lock;
use crate::{Error, Result, background};

/// The monitor does not queue for the lanes: their holder may be stuck in the program's log sink. Nor does it sleep
/// meanwhile, since a driver stands still until it has been.
const WITNESS_PATIENCE: Duration = Duration::from_millis(1);

/// One rank's host executor.
pub(crate) struct Executor {
    engine: Arc<Engine>,
    cutter: Cutter,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// What the executor shares with its progress thread.
struct Engine {
    health: Arc<Health>,
    patience: Patience,
    state: Mutex<State>,
    /// Threads that wait for `state`. A driver lets them go first, or its passes would starve them.
    contenders: AtomicUsize,
    progress_thread: OnceLock<Thread>,
    closing: AtomicBool,
}

struct State {
    lanes: Lanes,
    /// Callers inside [`Engine::drive`]. The progress thread stands back for them.
    drivers: usize,
}

impl Executor {
    pub(crate) fn new(wiring: Wiring, patience: Patience) -> Self {
        let cutter = wiring.cutter.clone();
        let engine = Engine {
            health: Arc::clone(&wiring.health),
            patience,
            state: Mutex::new(State { lanes: Lanes::new(wiring), drivers: 0 }),
            contenders: AtomicUsize::new(0),
            progress_thread: OnceLock::new(),
            closing: AtomicBool::new(false),
        };
        let engine = Arc::new(engine);
        engine.health.add_witness(Arc::<Engine>::downgrade(&engine));
        Self { engine, cutter, thread: Mutex::new(None) }
    }

    pub(crate) fn patience(&self) -> Patience {
        self.engine.patience
    }

    /// How `job` will be cut, once it has a window.
    pub(crate) fn cut(&self, job: &Job) -> Cut {
        self.cutter.cut(job, true)
    }

    /// Runs a `call` in host memory, and the jobs before it in its lane. It may [take](Call::take) the call.
    ///
    /// # Safety
    ///
    /// The call's buffers are valid, and its own, until this returns.
    #[inline]
    pub(crate) unsafe fn run(&self, call: &mut Call, plan: &Arc<Plan>) -> Result<()> {
        let mut state = self.engine.lock();
        // The shortcut keeps the lock, so it gives way to those who wait for that.
        let patience = (self.engine.contenders.load(Relaxed) == 0).then_some(self.engine.patience);
        // SAFETY: the caller's promise, and the wait returns only once the job has ended.
        let Some(ticket) = (unsafe { state.lanes.finish_or_push(call, plan, patience) }) else { return Ok(()) };
        self.engine.wait(state, |lanes| lanes.has_finished(ticket))
    }

    /// Queues `job`. It moves while this executor is waited for or polled, and after [`Self::hand_over`].
    ///
    /// # Safety
    ///
    /// The job's buffers are valid, and the job's alone, until a wait or a poll says that it has ended.
    pub(crate) unsafe fn push(&self, job: Job) -> Ticket {
        // SAFETY: the caller's promise.
        unsafe { self.engine.lock().lanes.push(job) }
    }

    /// Moves what can be moved at once, and says how the job ended, if it has.
    pub(crate) fn poll(&self, ticket: Ticket) -> Option<Result<()>> {
        let mut state = self.engine.lock();
        let pass = state.lanes.pass();
        if state.lanes.has_finished(ticket) { Some(Ok(())) } else { pass.err().map(Err) }
    }

    pub(crate) fn wait(&self, ticket: Ticket) -> Result<()> {
        self.engine.wait(self.engine.lock(), |lanes| lanes.has_finished(ticket))
    }

    /// A wait that gives up after about `patience`. A sleeper notices that only when the monitor shakes it.
    pub(crate) fn wait_a_while(&self, ticket: Ticket, patience: Duration) -> Option<Result<()>> {
        let (since, has_finished) = (OnceCell::new(), Cell::new(false));
        let outcome = self.engine.wait(self.engine.lock(), |lanes| {
            has_finished.set(lanes.has_finished(ticket));
            has_finished.get() || since.get_or_init(Instant::now).elapsed() >= patience
        });
        // The last pass may have failed, and dropped the job.
        if has_finished.get() || outcome.is_err() { Some(outcome) } else { self.poll(ticket) }
    }

    /// Waits for the collectives in host memory that are queued so far.
    pub(crate) fn finish_collectives(&self) -> Result<()> {
        let state = self.engine.lock();
        let ticket = state.lanes.last_collective();
        if state.lanes.has_finished(ticket) {
            return Ok(());
        }
        self.engine.wait(state, |lanes| lanes.has_finished(ticket))
    }

    /// See [`Link::is_warming_up`](crate::link::Link::is_warming_up).
    pub(crate) fn is_warming_up(&self) -> bool {
        self.engine.lock().lanes.is_warming_up()
    }

    /// Starts the progress thread, unless it is there.
    pub(crate) fn prepare_hand_over(&self) -> Result<()> {
        let mut handle = lock(&self.thread);
        if handle.is_none() {
            let engine = Arc::clone(&self.engine);
            let spawned = background::spawn("oxccl-progress", move || engine.serve());
            let spawned = handle.insert(spawned.map_err(Error::system("start the progress thread"))?);
            self.engine.progress_thread.get_or_init(|| spawned.thread().clone());
        }
        Ok(())
    }

    /// Leaves the queued jobs to the progress thread, which has been [prepared](Self::prepare_hand_over).
    pub(crate) fn hand_over(&self) {
        self.engine.wake_progress_thread();
        // A driver that sleeps has not seen the new jobs.
        Bell::ring([self.engine.health.bell()]);
    }

    /// Waits for all jobs, and ends the progress thread.
    pub(crate) fn close(&self) {
        // A failure has been logged, and ends the jobs too.
        let _ = self.engine.wait(self.engine.lock(), Lanes::is_idle);
        // Unparking orders this before the thread's load.
        self.engine.closing.store(true, Relaxed);
        if let Some(handle) = lock(&self.thread).take() {
            self.hand_over();
            let _ = handle.join();
        }
    }
}

impl Engine {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.try_lock().unwrap_or_else(|_| {
            self.contenders.fetch_add(1, Relaxed);
            let state = lock(&self.state);
            self.contenders.fetch_sub(1, Relaxed);
            state
        })
    }

    fn wake_progress_thread(&self) {
        if let Some(thread) = self.progress_thread.get() {
            thread.unpark();
        }
    }

    /// Drives the lanes for a caller.
    fn wait<'a>(&'a self, mut state: MutexGuard<'a, State>, done: impl Fn(&Lanes) -> bool) -> Result<()> {
        state.drivers += 1;
        let (mut state, result) = self.drive(state, |state| done(&state.lanes));
        state.drivers -= 1;
        if state.drivers == 0 && !state.lanes.is_idle() {
            self.wake_progress_thread();
        }
        result
    }

    /// The progress thread's life.
    fn serve(&self) {
        while !self.closing.load(Relaxed) {
            // A failure reaches those who wait for the jobs.
            drop(self.drive(self.lock(), |state| state.lanes.is_idle() || state.drivers > 0));
            thread::park();
        }
    }

    /// Makes passes until `done`, or until the communicator has failed and all jobs have been dropped.
    fn drive<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        done: impl Fn(&State) -> bool,
    ) -> (MutexGuard<'a, State>, Result<()>) {
        let mut waiting = Waiting::new(self.patience);
        // The collective in which this thread has waited long enough to sleep, and since when.
        let mut slept = None;
        loop {
            let pass = state.lanes.pass();
            let is_done = done(&state);
            if slept.is_some() && (is_done || !matches!(pass, Ok(Pass::Stuck { on }) if on != self.health.rank)) {
                slept.take().inspect(|&(call, since): &(u64, Instant)| self.health.tally.add(since.elapsed(), call));
            }
            let awaited = match pass {
                _ if is_done => return (state, Ok(())),
                Err(error) => return (state, Err(error)),
                Ok(Pass::Moved) => None,
                Ok(Pass::Stuck { on }) => Some(on),
            };
            let longest_sleep =
                if awaited.is_some() && waiting.is_about_to_sleep() { state.lanes.watch() } else { Duration::MAX };
            if awaited.is_some_and(|on| on != self.health.rank) && waiting.is_about_to_sleep() && slept.is_none() {
                slept = state.lanes.collective().map(|call| (call, Instant::now() - waiting.waited()));
            }
            drop(state);
            let stalled = awaited.is_some() && !waiting.linger();
            match awaited {
                None => waiting = Waiting::new(self.patience),
                Some(_) if !stalled => {}
                Some(_) => waiting.pause(self.health.bell(), longest_sleep),
            }
            while self.contenders.load(Relaxed) > 0 {
                thread::yield_now();
            }
            state = self.lock();
            if stalled {
                state.lanes.examine();
            }
        }
    }
}

impl Witness for Engine {
    fn waits(&self) -> Option<Vec<Wait>> {
        let mut state = self.state.try_lock().ok().or_else(|| {
            self.contenders.fetch_add(1, Relaxed);
            let start = Instant::now();
            let tries = std::iter::repeat_with(thread::yield_now).take_while(|()| start.elapsed() < WITNESS_PATIENCE);
            let state = tries.filter_map(|()| self.state.try_lock().ok()).next();
            self.contenders.fetch_sub(1, Relaxed);
            state
        })?;
        let blocks = state.drivers > 0;
        let waits = state.lanes.waits().into_iter();
        Some(waits.map(|wait| Wait { blocks: wait.blocks || blocks, ..wait }).collect())
    }
}
