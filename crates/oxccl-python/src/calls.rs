//! The calls, stated once for the three ways of making them.

use std::sync::Arc;
use std::time::Duration;

use oxccl::{Communicator, Kind};
use pyo3::prelude::*;

use crate::arguments::{Arguments, Given, Prepared, raw_stream};
use crate::error::Raise;
use crate::flight::{Flight, Mark, Request};
use crate::group::Group;
use crate::member::{self, Member};
use crate::patience::{self, TURN};

pub(crate) enum Way {
    Blocking,
    Started,
    Grouped(Py<Group>),
}

/// The collectives, send and receive.
#[pyclass(frozen, subclass, generic, module = "oxccl")]
pub(crate) struct Calls {
    pub member: Arc<Member>,
    pub way: Way,
}

type Made = PyResult<Option<Request>>;

impl Calls {
    #[inline]
    fn make(&self, py: Python<'_>, kind: Kind, arguments: Arguments) -> Made {
        let engine = self.member.engine(py);
        let prepared = engine.and_then(|engine| match arguments.prepare(py, kind, &engine) {
            Ok(mut prepared) => {
                if !matches!(self.way, Way::Blocking) {
                    prepared.arrays.iter_mut().flatten().for_each(|array| array.hold_storage(py));
                }
                Ok((engine, prepared))
            }
            Err(error) => {
                member::refuse(py, &engine, kind);
                Err(error)
            }
        });
        match &self.way {
            Way::Blocking => prepared.and_then(|(engine, prepared)| run(py, &engine, prepared)).map(|()| None),
            Way::Started => prepared.and_then(|(engine, prepared)| self.start(py, engine, prepared)).map(Some),
            Way::Grouped(group) => group.get().add(py, &self.member, prepared.map(|it| it.1)).map(|()| None),
        }
    }

    fn start(
        &self,
        py: Python<'_>,
        engine: Arc<Communicator>,
        Prepared { call, stream, arrays }: Prepared,
    ) -> PyResult<Request> {
        // SAFETY: the flight keeps the arrays until the call has ended.
        let begin = || unsafe {
            match stream {
                Some(stream) => engine.launch(call, raw_stream(stream)).and_then(|()| Mark::on_stream(&engine, stream)),
                None => engine.begin(call, true).map(|receipt| Some(Mark::Host(receipt))),
            }
        };
        let marks = py.detach(begin).raise(py)?.map(|mark| (engine, mark));
        let flight = Flight::new(Vec::from_iter(marks), arrays.into_iter().flatten());
        Ok(Request::new(py, flight, vec![Arc::clone(&self.member)]))
    }
}

#[inline]
fn run(py: Python<'_>, engine: &Communicator, Prepared { call, stream, arrays: _arrays }: Prepared) -> PyResult<()> {
    if let Some(stream) = stream {
        // SAFETY: as with any work on a stream, the caller keeps the arrays until it has run.
        return py.detach(|| unsafe { engine.launch(call, raw_stream(stream)) }).raise(py);
    }
    // SAFETY: the arrays are kept until this returns, and every way out has seen the call end.
    let begin = || unsafe { engine.begin(call, false) }.map(|receipt| (receipt, engine.wait_a_while(receipt, TURN)));
    let (receipt, mut outcome) = py.detach(begin).raise(py)?;
    if outcome.is_none() {
        // Peers may have used a part of the call, so it cannot be taken back.
        let give_up = || (engine.abort(), engine.wait_a_while(receipt, Duration::MAX));
        outcome = patience::wait(py, None, |turn| engine.wait_a_while(receipt, turn))
            .inspect_err(|_| _ = py.detach(give_up))?;
    }
    outcome.unwrap_or(Ok(())).raise(py)
}

#[pymethods]
#[allow(clippy::too_many_arguments)]
impl Calls {
    /// Gives every rank the fold of all ranks' inputs.
    #[pyo3(signature = (input, output=None, op=None, *, stream=None))]
    fn all_reduce<'py>(
        &self,
        py: Python<'py>,
        input: Given<'_, 'py>,
        output: Given<'_, 'py>,
        op: Given<'_, 'py>,
        stream: Given<'_, 'py>,
    ) -> Made {
        self.make(py, Kind::AllReduce, Arguments { input, output, op, stream, ..Default::default() })
    }

    /// Gives every rank the input of `root`.
    #[pyo3(signature = (input, output=None, root=None, *, stream=None))]
    fn broadcast<'py>(
        &self,
        py: Python<'py>,
        input: Given<'_, 'py>,
        output: Given<'_, 'py>,
        root: Given<'_, 'py>,
        stream: Given<'_, 'py>,
    ) -> Made {
        self.make(py, Kind::Broadcast, Arguments { input, output, other: root, stream, ..Default::default() })
    }

    /// Gives `root` the fold of all ranks' inputs.
    #[pyo3(signature = (input, output=None, op=None, root=None, *, stream=None))]
    fn reduce<'py>(
        &self,
        py: Python<'py>,
        input: Given<'_, 'py>,
        output: Given<'_, 'py>,
        op: Given<'_, 'py>,
        root: Given<'_, 'py>,
        stream: Given<'_, 'py>,
    ) -> Made {
        self.make(py, Kind::Reduce, Arguments { input, output, op, other: root, stream, ..Default::default() })
    }

    /// Gives every rank all inputs, in rank order. With `counts`, rank `r` gives `counts[r]` elements.
    #[pyo3(signature = (input, output=None, counts=None, *, stream=None))]
    fn all_gather<'py>(
        &self,
        py: Python<'py>,
        input: Given<'_, 'py>,
        output: Given<'_, 'py>,
        counts: Given<'_, 'py>,
        stream: Given<'_, 'py>,
    ) -> Made {
        let kind = if counts.is_some() { Kind::AllGatherV } else { Kind::AllGather };
        self.make(py, kind, Arguments { input, output, output_counts: counts, stream, ..Default::default() })
    }

    /// Folds all ranks' inputs, and gives rank `r` share `r` of the result, which with `counts` has `counts[r]` elements.
    #[pyo3(signature = (input, output=None, op=None, counts=None, *, stream=None))]
    fn reduce_scatter<'py>(
        &self,
        py: Python<'py>,
        input: Given<'_, 'py>,
        output: Given<'_, 'py>,
        op: Given<'_, 'py>,
        counts: Given<'_, 'py>,
        stream: Given<'_, 'py>,
    ) -> Made {
        let kind = if counts.is_some() { Kind::ReduceScatterV } else { Kind::ReduceScatter };
        self.make(py, kind, Arguments { input, output, op, input_counts: counts, stream, ..Default::default() })
    }

    /// Gives rank `r` share `r` of every rank's input, in rank order. Uneven shares need both counts, and an output.
    #[pyo3(signature = (input, output=None, input_counts=None, output_counts=None, *, stream=None))]
    fn all_to_all<'py>(
        &self,
        py: Python<'py>,
        input: Given<'_, 'py>,
        output: Given<'_, 'py>,
        input_counts: Given<'_, 'py>,
        output_counts: Given<'_, 'py>,
        stream: Given<'_, 'py>,
    ) -> Made {
        let kind = if input_counts.or(output_counts).is_some() { Kind::AllToAllV } else { Kind::AllToAll };
        self.make(py, kind, Arguments { input, output, input_counts, output_counts, stream, ..Default::default() })
    }

    /// Gives `root` all inputs, in rank order.
    #[pyo3(signature = (input, output=None, root=None, *, stream=None))]
    fn gather<'py>(
        &self,
        py: Python<'py>,
        input: Given<'_, 'py>,
        output: Given<'_, 'py>,
        root: Given<'_, 'py>,
        stream: Given<'_, 'py>,
    ) -> Made {
        self.make(py, Kind::Gather, Arguments { input, output, other: root, stream, ..Default::default() })
    }

    /// Gives rank `r` share `r` of the input of `root`.
    #[pyo3(signature = (input, output=None, root=None, *, stream=None))]
    fn scatter<'py>(
        &self,
        py: Python<'py>,
        input: Given<'_, 'py>,
        output: Given<'_, 'py>,
        root: Given<'_, 'py>,
        stream: Given<'_, 'py>,
    ) -> Made {
        self.make(py, Kind::Scatter, Arguments { input, output, other: root, stream, ..Default::default() })
    }

    /// Ends on no rank before all have made the call. With a `stream`, it holds that up instead of the caller.
    #[pyo3(signature = (*, stream=None))]
    fn barrier<'py>(&self, py: Python<'py>, stream: Given<'_, 'py>) -> Made {
        self.make(py, Kind::Barrier, Arguments { stream, ..Default::default() })
    }

    /// Sends `input` to `peer`, whose receives take this rank's sends in order.
    #[pyo3(signature = (input, peer, *, stream=None))]
    fn send<'py>(&self, py: Python<'py>, input: Given<'_, 'py>, peer: Given<'_, 'py>, stream: Given<'_, 'py>) -> Made {
        self.make(py, Kind::Send, Arguments { input, other: peer, stream, ..Default::default() })
    }

    /// Fills `output` from the next send of `peer`, which must have the same type and length.
    #[pyo3(signature = (output, peer, *, stream=None))]
    fn recv<'py>(&self, py: Python<'py>, output: Given<'_, 'py>, peer: Given<'_, 'py>, stream: Given<'_, 'py>) -> Made {
        self.make(py, Kind::Recv, Arguments { output, other: peer, stream, ..Default::default() })
    }
}
