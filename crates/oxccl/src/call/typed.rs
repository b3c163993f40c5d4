//! From typed buffers to a checked call: their lengths give the count, and must fit it.

use oxccl_plan::Kind;

use super::Call;
use super::raw::{Holds, RawCall, shape};
use crate::buffer::private::Views;

impl Call {
    /// `raw` has everything but the addresses and the count.
    pub(crate) fn typed(mut raw: RawCall, views: &Views, rank: usize, ranks: usize) -> Result<Self, String> {
        let size = raw.data_type.size();
        let place = |view: &Option<crate::View>| view.as_ref().map(|view| (view.address, view.len));
        let (input, output) = match (place(&views.input), place(&views.output)) {
            (None, Some(whole)) if raw.kind.is_collective() => return Self::in_place(raw, whole, rank, ranks),
            (input, output) => (input.unwrap_or_default(), output.unwrap_or_default()),
        };
        raw.count = match raw.holds(rank) {
            (Holds::OneShare, _) => input.1,
            (_, Holds::OneShare) => output.1,
            _ if raw.kind == Kind::AllToAll => share_len(input.1, ranks)?,
            _ => 0,
        };
        let mut call = Self::unplaced(&raw, rank, ranks)?;
        let holds = raw.holds(rank);
        for (role, holds, len, needed) in
            [("input", holds.0, input.1, call.input), ("output", holds.1, output.1, call.output)]
        {
            if holds != Holds::Nothing {
                expect_len(role, len, needed.bytes / size)?;
            }
        }
        call.place(input.0, output.0, rank)?;
        Ok(call)
    }

    /// One buffer holds the larger of input and output, and the smaller is this rank's share of it.
    fn in_place(mut raw: RawCall, (address, len): (usize, usize), rank: usize, ranks: usize) -> Result<Self, String> {
        let (input, output) = shape(raw.kind);
        let has_shares = input == Holds::AllShares || output == Holds::AllShares;
        raw.count = if has_shares && !raw.kind.is_uneven() { share_len(len, ranks)? } else { len };
        let mut call = Self::unplaced(&raw, rank, ranks)?;
        let size = raw.data_type.size();
        let before = match raw.uneven_counts() {
            Some((counts, _)) => {
                expect_len("buffer", len, call.input.bytes.max(call.output.bytes) / size)?;
                counts[..rank].iter().sum()
            }
            None => rank * raw.count,
        };
        let at = |holds| if has_shares && holds == Holds::OneShare { address + before * size } else { address };
        call.place(at(input), at(output), rank)?;
        Ok(call)
    }
}

fn share_len(len: usize, ranks: usize) -> Result<usize, String> {
    match len % ranks {
        0 => Ok(len / ranks),
        _ => Err(format!("a buffer of {len} elements does not divide into {ranks} equal shares")),
    }
}

fn expect_len(role: &str, len: usize, needed: usize) -> Result<(), String> {
    if len == needed {
        return Ok(());
    }
    let fault = if len < needed { "short" } else { "long" };
    Err(format!("the {role} is too {fault}: it has {len} elements, and the call needs {needed}"))
}
