//! How a communicator ends: finalize, revoke, destroy and abort. Each accepts a null handle.

use std::ffi::c_int;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use oxccl::Communicator;

use crate::comm::{Comm, Phase};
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
    drop(dismantle(&comm));
    Ok(())
}

fn abort(handle: Handle) -> Outcome {
    let comm = handle.find()?;
    comm.abort();
    comm.show_condition(false);
    handle.retire();
    comm.settle(ABORT_PATIENCE);
    // The caller may free the buffers of its threads next.
    comm.engine().map(|engine| engine.synchronize_host_streams()).ok();
    // Freeing waits for its streams, which other work may hold for ever.
    let ((freeing, freed), remains) = (mpsc::channel::<()>(), dismantle(&comm));
    if oxccl::spawn_in_background("oxccl-abort", move || drop((remains, freeing))).is_ok() {
        let _ = freed.recv_timeout(ABORT_PATIENCE);
    }
    Ok(())
}

/// Takes out all that holds the engine. A start-up that is still to run will not put one in.
fn dismantle(comm: &Comm) -> impl Send + 'static {
    let mut state = comm.state();
    comm.aborted.store(true, std::sync::atomic::Ordering::Relaxed);
    (std::mem::take(&mut state.windows), state.engine.take())
}

fn unless_null<T>(comm: Handle, nothing: T, act: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    if comm == Handle::NULL { Ok(nothing) } else { act() }
}

entries! {
    ["nccl", "pnccl", "mccl"]
    fn CommFinalize(comm: Handle) -> Code {
        unless_null(comm, Code::Success, || group::member(|| finalize(comm.find()?)))
    }
    fn CommDestroy(comm: Handle) -> () { unless_null(comm, (), || destroy(comm)) }
    fn CommAbort(comm: Handle) -> () { unless_null(comm, (), || abort(comm)) }
}

entries! {
    ["nccl", "pnccl"]
    fn CommRevoke(comm: Handle, flags: c_int) -> Code {
        unless_null(comm, Code::Success, || group::member(|| revoke(comm.find()?, flags)))
    }
}
