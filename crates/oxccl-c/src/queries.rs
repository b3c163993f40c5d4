//! Questions about the library, a communicator and errors. None waits for a peer.

use std::ffi::{c_char, c_int};

use crate::comm::Comm;
use crate::failure::{self, Failure, Outcome};
use crate::handles::{self, Handle};
use crate::options::{self, Encryption, Properties};
use crate::pointer::{In, Out};

/// The release of NCCL whose names these are.
const NCCL_VERSION: c_int = 23203;

/// Its rank, its size, and its device or -1.
fn numbers(comm: &Comm) -> [c_int; 3] {
    [comm.rank as c_int, comm.size as c_int, comm.device.as_ref().map_or(-1, |device| device.ordinal() as c_int)]
}

fn tell(out: Out<c_int>, answer: impl FnOnce() -> Outcome<c_int>) -> Outcome {
    out.place("the place for the answer")?.set(answer()?);
    Ok(())
}

fn last_error(comm: Handle) -> *const c_char {
    // A call on a stream may have failed since anyone asked.
    handles::all().for_each(|comm| _ = comm.show_condition(false));
    comm.find().map(|comm| comm.show_condition(true)).ok();
    failure::last()
}

entries! {
    ["oxccl"]
    fn GetVersion() -> *const c_char { Ok(concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()) }
    fn GetLastError() -> *const c_char { Ok(last_error(Handle::NULL)) }
}

entries! {
    ["nccl", "pnccl", "mccl"]
    fn GetVersion(version: Out<c_int>) -> () { tell(version, || Ok(NCCL_VERSION)) }
    fn GetErrorString(code: c_int) -> *const c_char { Ok(failure::describe(code).as_ptr()) }
    fn GetLastError(comm: Handle) -> *const c_char { Ok(last_error(comm)) }
    fn CommGetAsyncError(comm: Handle, code: Out<c_int>) -> () {
        tell(code, || Ok(comm.find()?.show_condition(true) as c_int))
    }
    fn CommUserRank(comm: Handle, rank: Out<c_int>) -> () { tell(rank, || Ok(numbers(&*comm.find()?)[0])) }
    fn CommCount(comm: Handle, count: Out<c_int>) -> () { tell(count, || Ok(numbers(&*comm.find()?)[1])) }
    fn CommCuDevice(comm: Handle, device: Out<c_int>) -> () { tell(device, || Ok(numbers(&*comm.find()?)[2])) }
}

entries! {
    ["nccl", "pnccl"]
    fn CommQueryProperties(comm: Handle, properties: Out<Properties>) -> () {
        let comm = comm.find()?;
        options::set_properties(properties, numbers(&comm), comm.idle()?.0.name())
    }
    fn SetEncryption(config: In<Encryption>) -> () {
        if options::asks_for_encryption(config)? { Err(Failure::unsupported("encryption")) } else { Ok(()) }
    }
    // There is nothing to reset: each communicator reads the settings anew.
    fn ResetDebugInit() -> () { Ok(()) }
}

entries! {
    ["nccl"]
    fn ResetDebugInitInternal() -> () { Ok(()) }
}
