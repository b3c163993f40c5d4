//! Waits that Ctrl-C can end. Python runs a signal's handler only in its main thread, and only with the GIL.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::error::{Raise, refusal};

/// How long a wait stays away from Python.
pub(crate) const TURN: Duration = Duration::from_millis(50);

pub(crate) fn seconds(py: Python<'_>, timeout: Option<f64>) -> PyResult<Option<Duration>> {
    let convert = |seconds: f64| match seconds {
        0.0.. => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        _ => Err(refusal(py, format_args!("a timeout is 0 or more seconds, not {seconds}"))),
    };
    timeout.map(convert).transpose()
}

/// Repeats `turn`, which may take as long as it is told, until it gives something or `timeout` has passed.
pub(crate) fn wait<T: Send>(
    py: Python<'_>,
    timeout: Option<Duration>,
    mut turn: impl FnMut(Duration) -> Option<T> + Send,
) -> PyResult<Option<T>> {
    let (since, timeout) = (Instant::now(), timeout.unwrap_or(Duration::MAX));
    loop {
        let outcome = py.detach(|| turn(timeout.saturating_sub(since.elapsed()).min(TURN)));
        if outcome.is_some() || since.elapsed() >= timeout {
            return Ok(outcome);
        }
        py.check_signals()?;
    }
}

/// Runs `work`, which cannot take turns, on another thread. An interrupt calls `stop` and leaves it behind.
pub(crate) fn aside<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> oxccl::Result<T> + Send + 'static,
    stop: impl FnOnce() + Send,
) -> PyResult<T> {
    let (sender, receiver) = mpsc::channel();
    oxccl::spawn_in_background("oxccl-python", move || drop(sender.send(work())))?;
    let turn = move |turn| Some(receiver.recv_timeout(turn)).filter(|it| !matches!(it, Err(RecvTimeoutError::Timeout)));
    match wait(py, None, turn).inspect_err(|_| py.detach(stop))? {
        Some(Ok(outcome)) => outcome.raise(py),
        _ => Err(PyRuntimeError::new_err("a bug in oxccl: a thread has panicked")),
    }
}
