//! One rank's communicator of the library, the *engine*, with the calls that it still has under way.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use oxccl::Communicator;
use pyo3::prelude::*;

use crate::error::{Raise, refusal};
use crate::flight::Flight;
use crate::{lock, patience};

pub(crate) struct Member {
    /// `None` once it is closed.
    engine: Mutex<Option<Arc<Communicator>>>,
    /// They hold their arrays, though the program may have dropped their requests.
    flights: Mutex<Vec<Arc<Flight>>>,
}

impl Member {
    pub(crate) fn new(engine: Communicator) -> Arc<Self> {
        Arc::new(Self { engine: Mutex::new(Some(Arc::new(engine))), flights: Mutex::default() })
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
        let engine = lock(&self.engine).clone();
        engine.inspect(|engine| engine.abort());
    }

    /// Waits for the calls under way, whose failure has been logged. An interrupt aborts them.
    pub(crate) fn close(&self, py: Python<'_>) -> PyResult<()> {
        let Some(engine) = lock(&self.engine).clone() else { return Ok(()) };
        let flights = py.detach(|| lock(&self.flights).clone());
        let settle = move || Ok(flights.iter().for_each(|flight| flight.settle())).map(|()| _ = engine.flush());
        patience::aside(py, settle, || self.abort())?;
        let remains = py.detach(|| (std::mem::take(&mut *lock(&self.flights)), lock(&self.engine).take()));
        remains.0.iter().for_each(|flight| flight.release());
        patience::aside(py, move || Ok(remains).map(drop), || {})
    }
}

/// A request keeps its member, so nobody can wait for what is still under way.
impl Drop for Member {
    fn drop(&mut self) {
        let (engine, flights) = (lock(&self.engine).take(), std::mem::take(&mut *lock(&self.flights)));
        let mut end = Some(|| {
            if flights.iter().any(|flight| flight.is_on_host() && flight.advance(Duration::ZERO).is_none()) {
                engine.as_ref().inspect(|engine| engine.abort());
            }
            flights.iter().for_each(|flight| flight.settle());
            drop(engine);
        });
        Python::try_attach(|py| end.take().map(|end| py.detach(end)));
        end.into_iter().for_each(|end| end());
    }
}

/// Gives a collective that will not run its number.
pub(crate) fn refuse(py: Python<'_>, engine: &Communicator, kind: oxccl::Kind) {
    py.detach(|| engine.refuse(kind));
}

pub(crate) fn check(py: Python<'_>, engine: &Communicator) -> PyResult<()> {
    py.detach(|| engine.check()).raise(py)
}
