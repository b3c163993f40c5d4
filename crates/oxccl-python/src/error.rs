//! From the library's errors to the exceptions in `oxccl.errors`.

use std::fmt::Display;

use oxccl::Error;
use pyo3::prelude::*;

fn exception(py: Python<'_>, class: &str, message: String, ranks: Vec<usize>) -> PyErr {
    let made = py.import("oxccl.errors").and_then(|errors| errors.getattr(class)?.call1((message, ranks)));
    made.map_or_else(|error| error, PyErr::from_value)
}

pub(crate) fn refusal(py: Python<'_>, reason: impl Display) -> PyErr {
    exception(py, "RefusedError", reason.to_string(), Vec::new())
}

pub(crate) trait Raise<T> {
    fn raise(self, py: Python<'_>) -> PyResult<T>;
}

impl<T, E: Into<Error>> Raise<T> for Result<T, E> {
    #[inline]
    fn raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(|error| translate(py, &error.into()))
    }
}

#[cold]
fn translate(py: Python<'_>, error: &Error) -> PyErr {
    let class = match error {
        Error::Refused { .. } | Error::InvalidArgument { .. } | Error::Setting { .. } => "RefusedError",
        Error::StartUp { .. } => "StartUpError",
        Error::Mismatch { .. } => "MismatchError",
        Error::Gone { .. } => "GoneError",
        Error::Unresponsive { .. } | Error::Unreachable { .. } => "UnresponsiveError",
        Error::Timeout { .. } => "WaitTimeoutError",
        Error::Aborted => "AbortedError",
        _ => "Error",
    };
    let raised = exception(py, class, error.to_string(), error.culprits());
    if let Error::Mismatch { ranks: [first, second], .. } = error
        && let Err(error) = raised.value(py).setattr("sides", (first, second))
    {
        return error;
    }
    raised
}
