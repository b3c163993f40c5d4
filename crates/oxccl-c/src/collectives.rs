//! The collectives, send and receive.

use std::ffi::c_int;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use oxccl::Kind::{self, *};
use oxccl::{Op, RawCall};

use crate::comm::Comm;
use crate::failure::Outcome;
use crate::group;
use crate::handles::Handle;
use crate::operator::{self, Operator};
use crate::options::{self, CallOptions};
use crate::pointer::{In, natural};
use crate::request::{Event, Request, Stream};

/// A call as C states it: its kind, input, output, count, type, operator, and root or peer.
pub(crate) struct Arguments(pub Kind, pub *const u8, pub *mut u8, pub usize, pub c_int, pub c_int, pub c_int);

impl Arguments {
    /// The call has no operator yet, since a scalar may have to be read first.
    #[inline]
    pub(crate) fn translate(self, comm: &Comm) -> Outcome<(RawCall<'static>, Operator)> {
        let Self(kind, input, output, count, data_type, op, other) = self;
        let mut call = RawCall::new(kind, operator::data_type(data_type)?);
        let other = natural(other, if kind.is_collective() { "the root" } else { "the peer" })?;
        (call.input, call.output, call.count, call.root, call.peer) = (input, output, count, other, other);
        let operator =
            if kind.reduces() { Operator::find(op, comm, call.data_type)? } else { Operator::Known(Op::Sum) };
        Ok((call, operator))
    }

    fn issue(self, comm: Handle, stream: Stream) -> Outcome {
        self.issue_with(comm, stream, || Ok(Event::NONE))
    }

    fn issue_configured(self, comm: Handle, stream: Stream, config: In<CallOptions>) -> Outcome {
        self.issue_with(comm, stream, || options::of_call(config))
    }

    #[inline]
    fn issue_with(self, comm: Handle, stream: Stream, event: impl FnOnce() -> Outcome<Event>) -> Outcome {
        group::member(|| {
            let (kind, comm) = (self.0, comm.find()?);
            let engine = comm.working()?;
            let request = self
                .translate(&comm)
                .and_then(|(call, operator)| Request::new(comm, Arc::clone(&engine), call, operator, stream, event()?))
                .inspect_err(|_| engine.refuse(kind))?;
            group::add_request(request).map_or(Ok(()), Request::run)
        })
    }
}

/// Exports each collective with its arguments before the communicator, and again with a configuration.
macro_rules! collectives {
    ($($name:ident, $configured:ident($($argument:ident: $type:ty),*) = $call:expr;)*) => {$(
        entries! {
            ["nccl", "pnccl", "mccl"]
            fn $name($($argument: $type,)* comm: Handle, stream: Stream) -> () { $call.issue(comm, stream) }
        }
        entries! {
            ["nccl", "pnccl"]
            fn $configured($($argument: $type,)* comm: Handle, stream: Stream, config: In<CallOptions>) -> () {
                $call.issue_configured(comm, stream, config)
            }
        }
    )*};
}

collectives! {
    AllReduce, AllReduceConfig(input: *const u8, output: *mut u8, count: usize, ty: c_int, op: c_int)
        = Arguments(AllReduce, input, output, count, ty, op, 0);
    Broadcast, BroadcastConfig(input: *const u8, output: *mut u8, count: usize, ty: c_int, root: c_int)
        = Arguments(Broadcast, input, output, count, ty, 0, root);
    Reduce, ReduceConfig(input: *const u8, output: *mut u8, count: usize, ty: c_int, op: c_int, root: c_int)
        = Arguments(Reduce, input, output, count, ty, op, root);
    AllGather, AllGatherConfig(input: *const u8, output: *mut u8, count: usize, ty: c_int)
        = Arguments(AllGather, input, output, count, ty, 0, 0);
    ReduceScatter, ReduceScatterConfig(input: *const u8, output: *mut u8, count: usize, ty: c_int, op: c_int)
        = Arguments(ReduceScatter, input, output, count, ty, op, 0);
    AlltoAll, AlltoAllConfig(input: *const u8, output: *mut u8, count: usize, ty: c_int)
        = Arguments(AllToAll, input, output, count, ty, 0, 0);
    Gather, GatherConfig(input: *const u8, output: *mut u8, count: usize, ty: c_int, root: c_int)
        = Arguments(Gather, input, output, count, ty, 0, root);
    Scatter, ScatterConfig(input: *const u8, output: *mut u8, count: usize, ty: c_int, root: c_int)
        = Arguments(Scatter, input, output, count, ty, 0, root);
}

entries! {
    ["nccl", "pnccl", "mccl"]
    fn Bcast(buffer: *mut u8, count: usize, ty: c_int, root: c_int, comm: Handle, stream: Stream) -> () {
        Arguments(Broadcast, buffer, buffer, count, ty, 0, root).issue(comm, stream)
    }
    fn Send(input: *const u8, count: usize, ty: c_int, peer: c_int, comm: Handle, stream: Stream) -> () {
        Arguments(Kind::Send, input, null_mut(), count, ty, 0, peer).issue(comm, stream)
    }
    fn Recv(output: *mut u8, count: usize, ty: c_int, peer: c_int, comm: Handle, stream: Stream) -> () {
        Arguments(Recv, null(), output, count, ty, 0, peer).issue(comm, stream)
    }
}
