//! Calls that are under way, and the requests by which Python waits for them.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use oxccl::{Communicator, Receipt};
use oxccl_cuda::{Device, Event, RawStream};
use pyo3::prelude::*;

use crate::array::Array;
use crate::error::Raise;
use crate::lock;
use crate::member::Member;
use crate::patience::{self, TURN};

/// What tells that one call has ended.
pub(crate) enum Mark {
    Host(Receipt),
    Gpu(Event),
}

impl Mark {
    /// For the work so far on `stream`. A capture runs nothing, and has none.
    pub(crate) fn on_stream(engine: &Communicator, stream: usize) -> oxccl::Result<Option<Self>> {
        let (device, stream) =
            (Device::open(engine.cuda_device().unwrap_or(0))?, RawStream(ptr::with_exposed_provenance_mut(stream)));
        let _context = device.enter()?;
        if stream.capture()?.is_some() {
            return Ok(None);
        }
        let event = Event::new(&device)?;
        event.record(stream)?;
        Ok(Some(Self::Gpu(event)))
    }

    fn wait(&self, engine: &Communicator, patience: Duration) -> Option<oxccl::Result<()>> {
        let since = Instant::now();
        match self {
            Self::Host(receipt) => engine.wait_a_while(*receipt, patience),
            Self::Gpu(event) => loop {
                match event.is_done() {
                    Ok(true) => break Some(engine.check()),
                    Err(error) => break Some(Err(error.into())),
                    Ok(false) if since.elapsed() >= patience => break None,
                    Ok(false) => thread::sleep((since.elapsed() / 16).min(Duration::from_millis(1))),
                }
            },
        }
    }
}

pub(crate) type Marks = Vec<(Arc<Communicator>, Mark)>;

/// A call or a group. Its arrays are kept until all of it has ended, well or not.
pub(crate) struct Flight {
    /// Emptied with the outcome, so that a request does not keep a closed communicator in being.
    marks: Mutex<Arc<Marks>>,
    arrays: Mutex<Vec<Array>>,
    outcome: OnceLock<oxccl::Result<()>>,
}

impl Flight {
    pub(crate) fn new(marks: Marks, arrays: impl IntoIterator<Item = Array>) -> Arc<Self> {
        let arrays = Mutex::new(arrays.into_iter().collect());
        Arc::new(Self { marks: Mutex::new(Arc::new(marks)), arrays, outcome: OnceLock::new() })
    }

    pub(crate) fn is_on_host(&self) -> bool {
        lock(&self.marks).iter().any(|(_, mark)| matches!(mark, Mark::Host(_)))
    }

    /// Waits for about `patience` at most, and gives the outcome if there is one. The caller does not have the GIL.
    pub(crate) fn advance(&self, patience: Duration) -> Option<oxccl::Result<()>> {
        let (marks, since) = (Arc::clone(&lock(&self.marks)), Instant::now());
        let mut outcome = Ok(());
        for (engine, mark) in marks.iter() {
            outcome = outcome.and(mark.wait(engine, patience.saturating_sub(since.elapsed()))?);
        }
        // Whoever finds the marks gone finds the outcome that was set before.
        let outcome = self.outcome.get_or_init(|| outcome).clone();
        mem::take(&mut *lock(&self.marks));
        Some(outcome)
    }

    pub(crate) fn settle(&self) {
        while self.advance(TURN).is_none() {}
    }

    /// Lets go of the arrays, if it has ended.
    pub(crate) fn release(&self) {
        // Python code may run when they go, so not under the lock.
        let arrays = self.outcome.get().map(|_| mem::take(&mut *lock(&self.arrays)));
        drop(arrays);
    }

    /// Whether it ended in time. It goes on after an interrupt.
    pub(crate) fn wait(&self, py: Python<'_>, timeout: Option<Duration>) -> PyResult<bool> {
        let outcome = patience::wait(py, timeout, |turn| self.advance(turn))?;
        self.release();
        Ok(outcome.transpose().raise(py)?.is_some())
    }
}

/// A call or a group that has been started. It keeps its arrays until it has ended, even if it is dropped.
#[pyclass(frozen, module = "oxccl")]
pub(crate) struct Request {
    pub flight: Arc<Flight>,
    /// Those that its calls are on, which it keeps open.
    pub members: Vec<Arc<Member>>,
}

impl Request {
    pub(crate) fn new(py: Python<'_>, flight: Arc<Flight>, members: Vec<Arc<Member>>) -> Self {
        members.iter().for_each(|member| member.keep(py, &flight));
        Self { flight, members }
    }
}

#[pymethods]
impl Request {
    /// Waits until it has ended, or for `timeout` seconds, and says whether it has. Raises its failure.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        self.flight.wait(py, patience::seconds(py, timeout)?)
    }

    /// Whether it has ended, without waiting. Raises its failure.
    fn is_done(&self, py: Python<'_>) -> PyResult<bool> {
        self.flight.wait(py, Some(Duration::ZERO))
    }
}
