//! Registration. Mapping a buffer into the peers takes them all, so only a window, which is collective, does that.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use oxccl::{Calls, Error, Op, Registration};
use oxccl_cuda::pointer_info;

use crate::comm::{Comm, Phase};
use crate::errand::Errand;
use crate::failure::{Code, Failure, Outcome};
use crate::group;
use crate::handles::Handle;
use crate::pointer::{Out, Place};

/// By handle: the buffer's address, and its registration if peers have mapped it.
pub(crate) type Windows = BTreeMap<usize, (usize, Option<Registration>)>;

fn check_buffer(address: usize, bytes: usize) -> Outcome {
    match address.checked_add(bytes) {
        Some(_) if address != 0 || bytes == 0 => Ok(()),
        _ => Err(Failure::argument(format!("there is no buffer of {bytes} bytes at {address:#x}"))),
    }
}

fn map(comm: &Comm, address: usize, bytes: usize) -> Outcome<Option<Registration>> {
    let engine = comm.engine()?;
    // Ranks of one process need no mapping, and one thread may deregister them in turn, which no collective survives.
    let mut all_gain = [u8::from(
        comm.device.is_some() && !engine.has_siblings() && pointer_info(address as u64).is_ok_and(|it| it.is_some()),
    )];
    engine.all_reduce(&mut all_gain, Op::Min)?;
    if all_gain == [0] {
        return Ok(None);
    }
    // SAFETY: the caller keeps the memory until it has deregistered the window.
    match unsafe { engine.register(address, bytes) } {
        // All ranks are out of windows together, and calls on this one will copy.
        Err(Error::InvalidArgument { .. }) => Ok(None),
        registration => Ok(Some(registration?)),
    }
}

fn register(comm: Arc<Comm>, address: usize, bytes: usize, place: Place<usize>) -> Outcome<Code> {
    // It guards no memory. A handle is an address that faults, should a kernel follow it.
    static NEXT: AtomicUsize = AtomicUsize::new(1 << 61);
    place.set(0);
    comm.working().and(check_buffer(address, bytes))?;
    let own = Arc::clone(&comm);
    let work = move || {
        let (registration, handle) = (map(&own, address, bytes)?, NEXT.fetch_add(16, Relaxed));
        let mut state = own.state();
        // After an abort the place may be gone.
        if !own.aborted.load(Relaxed) {
            state.windows.insert(handle, (address, registration));
            place.set(handle);
        }
        Ok(())
    };
    Errand::new(&[&comm], work).submit()
}

fn deregister(comm: Arc<Comm>, window: usize) -> Outcome {
    if window == 0 {
        return Ok(());
    }
    let (engine, phase) = comm.idle()?;
    let (_, registration) = comm.state().windows.remove(&window).ok_or_else(|| unknown(window))?;
    match registration {
        Some(registration) if phase != Phase::Revoked && engine.check().is_ok() => Ok(engine.deregister(registration)?),
        // No further call can lend it.
        _ => Ok(()),
    }
}

fn unknown(window: usize) -> Failure {
    Failure::argument(format!("{window:#x} is no window of this communicator"))
}

entries! {
    ["nccl", "pnccl", "mccl"]
    fn CommRegister(comm: Handle, address: usize, bytes: usize, handle: Out<usize>) -> () {
        handle.place("handle")?.set(0);
        comm.find().and(check_buffer(address, bytes))
    }
    fn CommDeregister(comm: Handle, handle: usize) -> () {
        comm.find()?;
        if handle == 0 { Ok(()) } else { Err(Failure::argument(format!("{handle:#x} is no registration"))) }
    }
}

entries! {
    ["nccl", "pnccl"]
    fn CommWindowRegister(comm: Handle, address: usize, bytes: usize, window: Out<usize>, _flags: c_int) -> Code {
        group::member(|| register(comm.find()?, address, bytes, window.place("win")?))
    }
    fn CommWindowDeregister(comm: Handle, window: usize) -> () { deregister(comm.find()?, window) }
    fn WinGetUserPtr(comm: Handle, window: usize, address: Out<usize>) -> () {
        let place = address.place("outUserPtr")?;
        place.set(comm.find()?.state().windows.get(&window).ok_or_else(|| unknown(window))?.0);
        Ok(())
    }
}
