//! What a handle stands for: a communicator of the library, the *engine*, with the states that NCCL gives it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use oxccl::{Communicator, Error};
use oxccl_cuda::Device;

use crate::failure::{Code, Failure, Outcome};
use crate::operator::Operators;
use crate::windows::Windows;

pub(crate) struct Comm {
    pub rank: usize,
    pub size: usize,
    pub device: Option<Device>,
    pub blocks: bool,
    process: u32,
    /// Set under the state's lock. Start-up polls it, and it guards no memory.
    pub aborted: AtomicBool,
    /// Whether the engine's failure has been made the last error.
    is_failure_shown: AtomicBool,
    state: Mutex<State>,
    settled: Condvar,
}

/// Nothing waits while it holds this, since a watchdog's queries must not block.
#[derive(Default)]
pub(crate) struct State {
    /// `None` until start-up has succeeded, and at the end.
    pub engine: Option<Arc<Communicator>>,
    pub phase: Phase,
    /// How many [errands](crate::errand) are running in the background.
    pub errands: usize,
    /// Why start-up, or the latest errand in the background, failed.
    pub setback: Option<Failure>,
    pub operators: Operators,
    pub windows: Windows,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Working,
    /// With the bytes of GPU memory that it has given back, if it has.
    Suspended(Option<usize>),
    Revoked,
    Finalized,
}

impl Comm {
    /// One that is yet to [get](Self::install) its engine.
    pub(crate) fn new(rank: usize, size: usize, device: Option<Device>, blocks: bool) -> Arc<Self> {
        let (aborted, is_failure_shown, state, settled) = Default::default();
        Arc::new(Self {
            rank,
            size,
            device,
            blocks,
            process: std::process::id(),
            aborted,
            is_failure_shown,
            state,
            settled,
        })
    }

    /// Whether this is a forked child, which has none of the threads that may hold its locks or owe it an errand.
    pub(crate) fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Puts `engine` in the place of any other, unless this has been aborted meanwhile.
    pub(crate) fn install(&self, engine: Communicator) -> Outcome {
        let mut state = self.state();
        if self.aborted.load(Relaxed) {
            drop(state);
            engine.abort();
            return Err(Error::Aborted.into());
        }
        let former = state.engine.replace(Arc::new(engine));
        drop(state);
        drop(former);
        Ok(())
    }

    /// The engine, if no errand has it.
    #[inline]
    pub(crate) fn idle(&self) -> Outcome<(Arc<Communicator>, Phase)> {
        let state = self.state();
        match (&state.engine, &state.setback) {
            (Some(engine), _) if state.errands == 0 => Ok((Arc::clone(engine), state.phase)),
            (None, Some(setback)) => Err(setback.repeated()),
            _ if self.aborted.load(Relaxed) => Err(Error::Aborted.into()),
            _ => Err(Failure::argument(
                "the communicator is not ready: end its group, and poll its asynchronous error until that is no longer \
                 'in progress'",
            )),
        }
    }

    /// The engine, if it may take calls.
    #[inline]
    pub(crate) fn working(&self) -> Outcome<Arc<Communicator>> {
        match self.idle()? {
            (engine, Phase::Working) => Ok(engine),
            (_, phase) => Err(phase.refusal()),
        }
    }

    /// The engine, for an errand that has begun. An earlier one in its group may have replaced it.
    pub(crate) fn engine(&self) -> Outcome<Arc<Communicator>> {
        self.state().engine.clone().ok_or_else(|| Error::Aborted.into())
    }

    /// What `ncclCommGetAsyncError` says.
    pub(crate) fn condition(&self) -> Outcome<Code> {
        let state = self.state();
        let engine = match (&state.engine, &state.setback) {
            _ if state.errands > 0 => return Ok(Code::InProgress),
            (_, Some(setback)) => return Err(setback.repeated()),
            (None, None) => return Ok(Code::InProgress),
            _ if state.phase == Phase::Revoked => return Ok(Code::Success),
            (Some(engine), None) => Arc::clone(engine),
        };
        drop(state);
        match engine.check() {
            // By a revocation or an abort in another thread.
            Ok(()) | Err(Error::Aborted) => Ok(Code::Success),
            Err(error) => Err(Failure::from(error).repeated()),
        }
    }

    /// Makes a failure the last error: always if `is_asked`, and otherwise once.
    pub(crate) fn show_condition(&self, is_asked: bool) -> Code {
        self.condition().unwrap_or_else(|failure| {
            if !self.is_failure_shown.swap(true, Relaxed) || is_asked {
                failure.report(&format!("the communicator of rank {} has failed", self.rank));
            }
            failure.code
        })
    }

    pub(crate) fn begin_errand(&self) {
        let mut state = self.state();
        (state.errands, state.setback) = (state.errands + 1, None);
    }

    pub(crate) fn end_errand(&self) {
        self.state().errands -= 1;
        self.settled.notify_all();
    }

    /// Waits until no errand is running in the background.
    pub(crate) fn settle(&self, at_most: Duration) {
        drop(self.settled.wait_timeout_while(self.state(), at_most, |state| state.errands > 0));
    }

    /// Ends its start-up, its calls and its errands.
    pub(crate) fn abort(&self) {
        let state = self.state();
        self.aborted.store(true, Relaxed);
        let engine = state.engine.clone();
        drop(state);
        engine.inspect(|engine| engine.abort());
    }
}

/// Drops `engine` on this thread, if the others let go of it in time. That can take long, and one of them may be a
/// watchdog, or a call that an abort has just freed.
pub(crate) fn release(mut engine: Arc<Communicator>, patience: Duration) {
    let since = Instant::now();
    while let Err(shared) = Arc::try_unwrap(engine)
        && since.elapsed() < patience
    {
        engine = shared;
        thread::sleep((since.elapsed() / 4).min(Duration::from_millis(100)));
    }
}

impl Phase {
    /// Why a communicator in this phase does not do what it was asked.
    pub(crate) fn refusal(self) -> Failure {
        Failure::usage(match self {
            Self::Working => "the communicator is not suspended",
            Self::Suspended(_) => "the communicator is suspended; resume it first",
            Self::Revoked => "the communicator has been revoked; it can only be split, shrunk or destroyed",
            Self::Finalized => "the communicator has been finalized; it can only be destroyed",
        })
    }
}
