//! What an executor is given: a checked call with its plan, and the lane that it queues in.

use std::fmt;
use std::sync::Arc;

use oxccl_plan::{DataType, Divides, Kind, Operator, Plan, Step};

use crate::call::{Call, EAGER_BYTES, Slice, Span};
use crate::host::Window;

/// The jobs of one lane run one at a time, in order. Different lanes progress independently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Collectives,
    To(usize),
    From(usize),
}

impl Lane {
    pub(crate) fn of(call: &Call) -> Self {
        match call.kind {
            Kind::Send => Self::To(call.peer),
            Kind::Recv => Self::From(call.peer),
            _ => Self::Collectives,
        }
    }

    /// How many lanes each of so many ranks has.
    pub(crate) fn count(ranks: usize) -> usize {
        1 + 2 * ranks
    }

    /// Its place among them, here and in the kernels.
    pub(crate) fn index(self) -> usize {
        match self {
            Self::Collectives => 0,
            Self::To(peer) => 1 + 2 * peer,
            Self::From(peer) => 2 + 2 * peer,
        }
    }

    /// The only peer that the lane deals with, if there is only one.
    pub(crate) fn peer(self) -> Option<usize> {
        match self {
            Self::Collectives => None,
            Self::To(peer) | Self::From(peer) => Some(peer),
        }
    }
}

/// A call and its plan.
#[derive(Clone)]
pub(crate) struct Job {
    pub call: Call,
    pub plan: Arc<Plan>,
    /// Where the host executor finds the data, if the call's buffers are on a GPU.
    pub window: Option<Arc<dyn Window>>,
}

impl Job {
    pub(crate) fn lane(&self) -> Lane {
        Lane::of(&self.call)
    }

    pub(crate) fn longest_slice(&self) -> usize {
        self.call.longest_slice(self.plan.slices)
    }

    /// Whether `step` stores to the output, which a window keeps apart from the input.
    pub(crate) fn writes_output(&self, step: &Step) -> bool {
        step.writes_output(self.call.in_place && self.window.is_none())
    }

    /// Whether steps read the input pre-multiplied or as its host's fold, and so not as it lies in the buffer.
    #[inline]
    pub(crate) fn transforms_input(&self) -> bool {
        let (closes_host, data_type) = (self.plan.divides == Divides::OnInput, self.call.data_type);
        match self.call.op.operator() {
            Operator::Avg => closes_host && !data_type.is_integer(),
            // Rounding changes nothing else, but it saturates this type's infinities.
            Operator::Sum | Operator::Prod => closes_host && data_type == DataType::F8E5M2 && self.call.kind.reduces(),
            operator => operator == Operator::PreMulSum,
        }
    }

    /// If `step` sends by lending, given the [`loans`](Self::loans): which one, and how far into it `slice` lies.
    pub(crate) fn lent<T>(&self, step: &Step, slice: Slice, loans: (Option<T>, Option<T>)) -> Option<(T, usize)> {
        match loans {
            _ if step.receivers.is_empty() => None,
            (Some(input), _) if step.copies_input() => Some((input, slice.input - self.call.input.address)),
            (_, Some(output)) if step.keep => Some((output, slice.output - self.call.output.address)),
            _ => None,
        }
    }

    /// Asks `loan` for a way to lend the input and the output, where lending them would be right.
    pub(crate) fn loans<T>(&self, mut loan: impl FnMut(Span) -> Option<T>) -> (Option<T>, Option<T>) {
        let Self { call, plan, .. } = self;
        let eager = call.kind == Kind::Send && call.input.bytes <= EAGER_BYTES;
        let allowed = !eager && plan.lends(call.in_place);
        let mut offer =
            |buffer: Span, wanted: bool| if allowed && wanted && buffer.bytes > 0 { loan(buffer) } else { None };
        let forwards = plan.steps().any(|step| step.keep && !step.receivers.is_empty());
        (offer(call.input, !self.transforms_input()), offer(call.output, forwards))
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let call = &self.call;
        write!(f, "{} of {}, {} bytes in, {} out", call.kind, call.data_type, call.input.bytes, call.output.bytes)?;
        match self.lane() {
            Lane::Collectives => write!(f, ", {} phases", self.plan.phases.len()),
            Lane::To(peer) | Lane::From(peer) => write!(f, ", peer {peer}"),
        }
    }
}
