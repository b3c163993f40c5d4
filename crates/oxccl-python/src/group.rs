//! Calls that start together.

use std::sync::{Arc, Mutex};
use std::{mem, ptr};

use oxccl::Communicator as Engine;
use pyo3::prelude::*;

use crate::arguments::{Prepared, raw_stream};
use crate::calls::{Calls, Way};
use crate::communicator::Communicator;
use crate::error::{Raise, refusal};
use crate::flight::{Flight, Mark, Request};
use crate::lock;
use crate::member::{self, Member};

/// Calls, on any communicators, that start together so that none waits behind another. If one is refused, none runs.
#[pyclass(frozen, module = "oxccl")]
#[derive(Default)]
pub(crate) struct Group(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    entries: Vec<(Arc<Member>, Prepared)>,
    members: Vec<Arc<Member>>,
    refusal: Option<String>,
}

/// Calls that will not run still take their numbers.
impl Drop for Contents {
    fn drop(&mut self) {
        Python::try_attach(|py| {
            for (member, prepared) in &self.entries {
                member.engine(py).map(|engine| member::refuse(py, &engine, prepared.call.kind())).ok();
            }
        });
    }
}

impl Group {
    pub(crate) fn add(&self, py: Python<'_>, member: &Arc<Member>, entry: PyResult<Prepared>) -> PyResult<()> {
        let entry = entry.inspect_err(|error| {
            let reason = error.value(py).to_string();
            lock(&self.0).refusal.get_or_insert(reason);
        })?;
        let mut contents = lock(&self.0);
        contents.entries.push((Arc::clone(member), entry));
        if !contents.members.iter().any(|other| Arc::ptr_eq(other, member)) {
            contents.members.push(Arc::clone(member));
        }
        Ok(())
    }

    fn take(&self) -> Contents {
        mem::take(&mut lock(&self.0))
    }

    /// Gives what is under way on the host, and with `marks_streams` on the GPU too.
    fn begin(&self, py: Python<'_>, marks_streams: bool) -> PyResult<Request> {
        let mut contents = self.take();
        if let Some(reason) = &contents.refusal {
            return Err(refusal(py, format_args!("the group holds a call that was refused: {reason}")));
        }
        let (mut engines, mut calls, mut arrays) = (Vec::new(), Vec::new(), Vec::new());
        let open: Vec<_> = contents.entries.iter().map(|(member, _)| member.engine(py)).collect::<PyResult<_>>()?;
        for (engine, (_, prepared)) in open.into_iter().zip(contents.entries.drain(..)) {
            engines.push((engine, prepared.stream));
            calls.push(prepared.call);
            arrays.extend(prepared.arrays.into_iter().flatten());
        }
        let mut marks = Vec::new();
        let begun: oxccl::Result<()> = py.detach(|| {
            let note = |engine: &Engine, receipt| {
                let own = engines.iter().find(|(own, _)| ptr::eq(&**own, engine));
                marks.extend(own.map(|(own, _)| (Arc::clone(own), Mark::Host(receipt))));
            };
            // SAFETY: the caller keeps its streams, and the flight the arrays, even if only some calls begin.
            unsafe {
                let calls = engines
                    .iter()
                    .zip(calls)
                    .map(|((engine, stream), call)| (&**engine, call, stream.map(|it| raw_stream(it))));
                Engine::begin_together(calls, note)?;
            }
            for (engine, stream) in
                engines.iter().filter_map(|(engine, stream)| Some((engine, stream.filter(|_| marks_streams)?)))
            {
                marks.extend(Mark::on_stream(engine, stream)?.map(|mark| (Arc::clone(engine), mark)));
            }
            Ok(())
        });
        let request = Request::new(py, Flight::new(marks, arrays), mem::take(&mut contents.members));
        begun.raise(py).map(|()| request)
    }
}

#[pymethods]
impl Group {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// For adding calls on `comm`.
    fn on(group: Bound<'_, Self>, comm: PyRef<'_, Communicator>) -> Calls {
        Calls { member: Arc::clone(&comm.as_super().member), way: Way::Grouped(group.unbind()) }
    }

    /// Puts the calls on CUDA memory on their streams, and blocks until those on host memory are done.
    fn run(&self, py: Python<'_>) -> PyResult<()> {
        let Request { flight, members } = self.begin(py, false)?;
        flight.wait(py, None).map(drop).inspect_err(|_| {
            // After an interrupt, the caller takes its arrays to be its own again.
            py.detach(|| {
                if flight.is_on_host() {
                    members.iter().for_each(|member| member.abort());
                    flight.settle();
                }
            });
        })
    }

    /// Starts all calls, and returns.
    fn start(&self, py: Python<'_>) -> PyResult<Request> {
        self.begin(py, true)
    }

    fn __enter__(group: Bound<'_, Self>) -> Bound<'_, Self> {
        group
    }

    fn __exit__(
        &self,
        py: Python<'_>,
        class: Option<&Bound<'_, PyAny>>,
        _value: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        if class.is_some() {
            drop(self.take());
            return Ok(());
        }
        self.run(py)
    }
}
