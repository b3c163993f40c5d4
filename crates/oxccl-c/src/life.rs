//! How a communicator ends: finalize, revoke, destroy and abort. Each accepts a null handle.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use oxccl::Communicator;

use crate::comm::{Comm, Phase, release};
use crate::errand::Errand;
use crate::failure::{Code, Failure, Outcome};
use crate::group;
use crate::handles::Handle;

/// How long an abort waits for its errands, and again for its memory to be freed, of the second that it may take.
const ABORT_PATIENCE: Duration = Duration::from_millis(300);

/// Ends the work of `comm`, but leaves it fit to be split or shrunk.
pub(crate) fn stop(comm: &Comm, engine: &Communicator) {
    comm.state().phase = Phase::Revoked;
    engine.abort();
}

fn finalize(comm: Arc<Comm>) -> Outcome<Code> {
    let (engine, phase) = comm.idle()?;
    if matches!(phase, Phase::Finalized | Phase::Revoked) {
        return Err(Failure::argument("the communicator has already been finalized or revoked; destroy it"));
    }
    comm.state().phase = Phase::Finalized;
    Errand::new(&[&comm], move || Ok(engine.flush()?)).submit()
}

fn revoke(comm: Arc<Comm>, flags: c_int) -> Outcome<Code> {
    let (engine, phase) = comm.idle()?;
    match phase {
        _ if flags != 0 => return Err(Failure::argument(format!("the flags are {flags}: use NCCL_REVOKE_DEFAULT"))),
        Phase::Working => stop(&comm, &engine),
        Phase::Suspended(_) => return Err(phase.refusal()),
        _ => return Err(Failure::argument("the communicator has already been finalized or revoked")),
    }
    // Its calls end with an error, which is what was asked for.
    Errand::new(&[&comm], move || engine.flush().or(Ok(()))).submit()
}

/// A failure is no reason to keep it, and has been logged.
fn destroy(handle: Handle) -> Outcome {
    let comm = handle.find()?;
    // Until here another thread can abort it.
    comm.settle(Duration::MAX);
    comm.engine().map(|engine| engine.flush()).ok();
    handle.retire();
    // This thread's own open group may be what holds it.
    dismantle(&comm)(Duration::from_secs(1));
    Ok(())
}

fn abort(handle: Handle) -> Outcome {
    let comm = handle.find()?;
    comm.abort();
    comm.show_condition(false);
    // Whoever finds the handle gone may free the buffers of its threads.
    comm.engine().map(|engine| engine.finish_host_streams()).ok();
    handle.retire();
    comm.settle(ABORT_PATIENCE);
    // Freeing waits for its streams, which other work may hold for ever.
    let ((freeing, freed), remains) = (mpsc::channel::<()>(), dismantle(&comm));
    if oxccl::spawn_in_background("oxccl-abort", move || (remains(Duration::MAX), drop(freeing))).is_ok() {
        let _ = freed.recv_timeout(ABORT_PATIENCE);
    }
    Ok(())
}

/// Takes the engine out, and gives what [releases](release) it. A start-up that is still to run will not put one in.
fn dismantle(comm: &Comm) -> impl FnOnce(Duration) + Send + use<> {
    let mut state = comm.state();
    comm.aborted.store(true, Relaxed);
    state.windows.clear();
    let engine = state.engine.take();
    move |patience| engine.into_iter().for_each(|engine| release(engine, patience))
}

fn unless_null<T>(comm: Handle, nothing: T, act: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    if comm == Handle::NULL { Ok(nothing) } else { act() }
}

/// A forked child's destructors may come here.
fn if_own(comm: Handle, end: fn(Handle) -> Outcome) -> Outcome {
    unless_null(comm, (), || if comm.find()?.is_inherited() { Ok(()) } else { end(comm) })
}

entries! {
    ["nccl", "pnccl", "mccl"]
    fn CommFinalize(comm: Handle) -> Code {
        unless_null(comm, Code::Success, || group::member(|| finalize(comm.find()?)))
    }
    fn CommDestroy(comm: Handle) -> () { if_own(comm, destroy) }
    fn CommAbort(comm: Handle) -> () { if_own(comm, abort) }
}

entries! {
    ["nccl", "pnccl"]
    fn CommRevoke(comm: Handle, flags: c_int) -> Code {
        unless_null(comm, Code::Success, || group::member(|| revoke(comm.find()?, flags)))
    }
}
