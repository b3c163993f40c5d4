//! Each thread's open group.

use std::cell::RefCell;
use std::mem;

use crate::comm::Comm;
use crate::errand::{self, Errand};
use crate::failure::{Code, Failure, Outcome};
use crate::options::{self, SimInfo};
use crate::pointer::Out;
use crate::request::{self, Request};

#[derive(Default)]
struct Open {
    depth: usize,
    requests: Vec<Request>,
    errands: Vec<Errand>,
    failure: Option<Failure>,
}

thread_local! {
    static OPEN: RefCell<Open> = RefCell::default();
}

/// Gives `thing` back if no group is open. A thread that is ending has none.
#[inline]
fn add<T>(thing: T, to: impl FnOnce(&mut Open, T)) -> Option<T> {
    let mut thing = Some(thing);
    let _ = OPEN.try_with(|open| {
        let open = &mut *open.borrow_mut();
        thing.take_if(|_| open.depth > 0).map(|thing| to(open, thing))
    });
    thing
}

#[inline]
pub(crate) fn add_request(request: Request) -> Option<Request> {
    add(request, |open, request| open.requests.push(request))
}

pub(crate) fn add_errand(errand: Errand) -> Option<Errand> {
    add(errand, |open, errand| open.errands.push(errand))
}

/// Whether this thread's open group holds a call on `comm`.
pub(crate) fn holds_request_on(comm: &Comm) -> bool {
    OPEN.try_with(|open| open.borrow().requests.iter().any(|request| request.is_on(comm))).unwrap_or(false)
}

/// Runs a `call` that can join a group. If it fails, so does that.
#[inline]
pub(crate) fn member<T>(call: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    call().inspect_err(|failure| _ = add(failure, |open, failure| _ = open.failure.get_or_insert(failure.repeated())))
}

fn with_open<T>(act: impl FnOnce(&mut Open) -> Outcome<T>) -> Outcome<T> {
    OPEN.try_with(|open| act(&mut open.borrow_mut())).unwrap_or_else(|_| Err(Failure::usage("the thread is ending")))
}

fn start(open: &mut Open) -> Outcome {
    open.depth += 1;
    Ok(())
}

/// Gives the group's contents, if this is its outermost end and none of them has failed.
fn close() -> Outcome<Option<Open>> {
    let closed = with_open(|open| {
        open.depth = open.depth.checked_sub(1).ok_or_else(|| Failure::usage("this thread has started no group"))?;
        Ok((open.depth == 0).then(|| mem::take(open)))
    })?;
    match closed {
        Some(Open { failure: Some(failure), requests, .. }) => Err(request::refuse_all(&requests, failure)),
        closed => Ok(closed),
    }
}

fn end() -> Outcome<Code> {
    let Some(Open { requests, errands, .. }) = close()? else { return Ok(Code::Success) };
    // The calls were checked against what there was before the errands, such as a finalization.
    request::run_together(&requests)?;
    errand::run_all(errands)
}

fn simulate(info: Out<SimInfo>) -> Outcome {
    let Some(open) = close()? else { return Ok(()) };
    let seconds: Option<f64> = open.requests.iter().map(Request::predict).sum();
    options::set_estimate(info, seconds.map_or(-1.0, |seconds| (seconds * 1e6) as f32))
}

entries! {
    ["nccl", "pnccl", "mccl"]
    fn GroupStart() -> () { with_open(start) }
    fn GroupEnd() -> Code { end() }
}

entries! {
    ["nccl", "pnccl"]
    fn GroupSimulateEnd(info: Out<SimInfo>) -> () { simulate(info) }
}
