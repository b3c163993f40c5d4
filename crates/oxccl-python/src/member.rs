//! One rank's communicator of the library, the *engine*, with the calls that it still has under way.

use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread;
use std::time::Duration;

use oxccl::Communicator;
use pyo3::prelude::*;

use crate::error::refusal;
use crate::flight::Flight;
use crate::{lock, patience};

/// How long calls on streams get to end when the interpreter does.
const GRACE_AT_EXIT: Duration = Duration::from_secs(10);

pub(crate) struct Member {
    /// `None` once it is closed.
    engine: Mutex<Option<Arc<Communicator>>>,
    /// For an abort while it closes.
    closing: Weak<Communicator>,
    /// They hold their arrays, though the program may have dropped their requests.
    flights: Mutex<Vec<Arc<Flight>>>,
}

impl Member {
    pub(crate) fn new(engine: Communicator) -> Arc<Self> {
        let engine = Arc::new(engine);
        Arc::new(Self { closing: Arc::downgrade(&engine), engine: Mutex::new(Some(engine)), flights: Mutex::default() })
    }

    #[inline]
    pub(crate) fn engine(&self, py: Python<'_>) -> PyResult<Arc<Communicator>> {
        let engine = lock(&self.engine).clone();
        engine.ok_or_else(|| refusal(py, "the communicator has been closed"))
    }

    /// Keeps `flight` until it has ended, and lets go of the oldest that have.
    pub(crate) fn keep(&self, py: Python<'_>, flight: &Arc<Flight>) {
        let landed = py.detach(|| {
            let mut flights = lock(&self.flights);
            // Looking at all of them each time would take time in proportion to their number.
            let looks = if flights.len().is_multiple_of(64) { flights.len() } else { flights.len().min(2) };
            let landed: Vec<_> = flights.extract_if(..looks, |it| it.advance(Duration::ZERO).is_some()).collect();
            flights.push(Arc::clone(flight));
            landed
        });
        landed.iter().for_each(|flight| flight.release());
    }

    pub(crate) fn abort(&self) {
        self.closing.upgrade().inspect(|engine| engine.abort());
    }

    /// Refuses further calls, and waits for those under way, whose failure has been logged. An interrupt aborts them.
    pub(crate) fn close(self: &Arc<Self>, py: Python<'_>) -> PyResult<()> {
        let Some(engine) = lock(&self.engine).take() else { return Ok(()) };
        let own = Arc::clone(self);
        let settle = move || {
            // Other threads may be in a call, or about to start one.
            while Arc::strong_count(&engine) > 1 {
                let flights = lock(&own.flights).clone();
                flights.iter().for_each(|flight| flight.settle());
                thread::sleep(Duration::from_millis(1));
            }
            // Only until the drop can it be aborted.
            let _ = engine.flush();
            Ok(())
        };
        patience::aside(py, settle, || self.abort())?;
        py.detach(|| lock(&self.flights).clone()).iter().for_each(|flight| flight.release());
        Ok(())
    }
}

/// A request keeps its member, so nobody can wait for what is still under way.
impl Drop for Member {
    fn drop(&mut self) {
        let (engine, flights) = (lock(&self.engine).take(), std::mem::take(&mut *lock(&self.flights)));
        let is_exit = |py: Python<'_>| py.import("sys")?.call_method0("is_finalizing")?.is_truthy();
        let is_exit = Python::try_attach(|py| is_exit(py).unwrap_or(true)).unwrap_or(true);
        let mut end = Some(|| {
            let Some(engine) = engine else { return flights.iter().for_each(|flight| flight.settle()) };
            if flights.iter().any(|flight| flight.is_on_host() && flight.advance(Duration::ZERO).is_none()) {
                engine.abort();
            } else if is_exit && engine.cuda_device().is_some() {
                flush_or_abort(&engine);
            }
            flights.iter().for_each(|flight| flight.settle());
        });
        Python::try_attach(|py| end.take().map(|end| py.detach(end)));
        end.into_iter().for_each(|end| end());
    }
}

/// A program that ends with an exception may leave a receive that nobody will answer, and must still exit.
fn flush_or_abort(engine: &Communicator) {
    let (flushing, flushed) = mpsc::channel::<()>();
    let watch = move || {
        if flushed.recv_timeout(GRACE_AT_EXIT) == Err(mpsc::RecvTimeoutError::Timeout) {
            engine.abort();
        }
    };
    thread::scope(|scope| {
        let _ = thread::Builder::new().spawn_scoped(scope, watch);
        drop((engine.flush(), flushing));
    });
}

/// Gives a collective that will not run its number.
pub(crate) fn refuse(py: Python<'_>, engine: &Communicator, kind: oxccl::Kind) {
    py.detach(|| engine.refuse(kind));
}
