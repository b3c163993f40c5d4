//! Memory that peers can read where it lies: on the current device, or on the host if there is none.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use oxccl::SharedBuffer;
use oxccl_cuda::Memory;

use crate::failure::{Failure, Outcome};
use crate::pointer::Out;
use crate::start::current_device;

/// By address.
fn allocations() -> MutexGuard<'static, BTreeMap<usize, Box<dyn Send>>> {
    static ALLOCATIONS: Mutex<BTreeMap<usize, Box<dyn Send>>> = Mutex::new(BTreeMap::new());
    ALLOCATIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn allocate(out: Out<usize>, bytes: usize) -> Outcome {
    let place = out.place("ptr")?;
    place.set(0);
    let (address, owner): (_, Box<dyn Send>) = match current_device()? {
        _ if bytes == 0 => return Ok(()),
        Some(device) => Memory::new(&device, bytes).map(|memory| (memory.address() as usize, Box::new(memory) as _))?,
        None => {
            let mut buffer = SharedBuffer::<u8>::zeroed(bytes)?;
            (buffer.as_mut_ptr().expose_provenance(), Box::new(buffer))
        }
    };
    allocations().insert(address, owner);
    place.set(address);
    Ok(())
}

fn free(address: usize) -> Outcome {
    // Freeing GPU memory waits for the device, so it happens outside the lock.
    let owner = allocations().remove(&address);
    match owner {
        None if address != 0 => Err(Failure::argument(format!("{address:#x} is not from this allocator, or is free"))),
        _ => Ok(()),
    }
}

entries! {
    ["nccl", "pnccl", "mccl"]
    fn MemAlloc(out: Out<usize>, bytes: usize) -> () { allocate(out, bytes) }
    fn MemFree(address: usize) -> () { free(address) }
}
