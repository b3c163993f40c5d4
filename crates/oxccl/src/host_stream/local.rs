//! Copies and reductions within one rank.

use std::ptr;

use oxccl_fold::{Fold, Isa, Sinks};
use oxccl_plan::{DataType, Kind};

use crate::buffer::private::Views;
use crate::call::{Call, Span};
use crate::{Error, Op, RawCall, Result, View};

/// How much is done between two looks for a failure. A copy needs long pieces to be written past the cache.
const COPY_BYTES: usize = 64 << 20;
/// A reduction's pre-multiplied input should stay in the cache.
const REDUCE_BYTES: usize = 64 << 10;

/// A reduction if it has an operator, and otherwise a copy.
pub(crate) struct Local {
    data_type: DataType,
    op: Option<Op>,
    input: Span,
    output: Span,
}

impl Local {
    pub(crate) fn new(
        (input, output): (*const u8, *mut u8),
        count: usize,
        data_type: DataType,
        op: Option<Op>,
    ) -> Result<Self> {
        // The rules for buffers and operators are those of an all-reduce.
        let call = RawCall::new(Kind::AllReduce, data_type);
        let call = RawCall { input, output, count, op: op.unwrap_or(Op::Sum), ..call };
        let Call { input, output, .. } = Call::new(&call, 0, 1).map_err(|reason| refusal(op, reason))?;
        Ok(Self { data_type, op, input, output })
    }

    pub(crate) fn typed(views: &Views, data_type: DataType, op: Option<Op>) -> Result<Self> {
        let place = |view: &Option<View>| view.as_ref().map_or((0, 0), |view| (view.address, view.len));
        let ((input, count), (output, room)) = (place(&views.input), place(&views.output));
        if count != room {
            return Err(refusal(op, format!("the input has {count} elements, and the output {room}")));
        }
        Self::new((ptr::with_exposed_provenance(input), ptr::with_exposed_provenance_mut(output)), count, data_type, op)
    }

    pub(super) fn output(&self) -> Span {
        self.output
    }

    /// The error that refuses it for `reason`, if it reads any of `span`. A reduction reads its output too.
    pub(super) fn refusal_to_read(&self, span: Span, reason: String) -> Option<Error> {
        let reads = self.input.overlaps(span) || (self.op.is_some() && self.output.overlaps(span));
        reads.then(|| refusal(self.op, reason))
    }

    /// Stops at the first error of `check`.
    ///
    /// # Safety
    ///
    /// The buffers are valid, and this work's alone.
    pub(super) unsafe fn run(&self, isa: Isa, scratch: &mut Vec<u64>, check: impl Fn() -> Result<()>) -> Result<()> {
        let fold = self.op.and_then(|op| Some((Fold::new(isa, self.data_type, op.operator())?, op)));
        let piece = if fold.is_some() { REDUCE_BYTES } else { COPY_BYTES };
        for offset in (0..self.output.bytes).step_by(piece) {
            check()?;
            let bytes = piece.min(self.output.bytes - offset);
            let mut input = ptr::with_exposed_provenance::<u8>(self.input.address + offset);
            let output = ptr::with_exposed_provenance_mut::<u8>(self.output.address + offset);
            let sinks = Sinks { slot: ptr::null_mut(), output, stream: false };
            // SAFETY: the piece is whole elements of both buffers, which `new` found aligned, and equal or apart.
            // `scratch` holds a piece, and only an average has a divisor.
            unsafe {
                let Some((fold, op)) = fold else {
                    oxccl_fold::copy(isa, input, sinks, bytes);
                    continue;
                };
                if let Some(scalar) = op.scalar() {
                    scratch.resize(REDUCE_BYTES / size_of::<u64>(), 0);
                    fold.scale(input, scratch.as_mut_ptr().cast(), bytes, scalar);
                    input = scratch.as_ptr().cast();
                }
                fold.run(&[output.cast_const(), input], sinks, bytes, (op == Op::Avg).then_some(2));
            }
        }
        Ok(())
    }
}

fn refusal(op: Option<Op>, reason: String) -> Error {
    Error::InvalidArgument(format!("{}: {reason}", if op.is_some() { "reduce_local" } else { "copy" }))
}
