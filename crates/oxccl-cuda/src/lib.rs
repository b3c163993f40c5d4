//! Thin bindings to the CUDA driver, which is found at run time.
//!
//! Device addresses are `u64`, and lengths are in bytes unless named otherwise. Owning types are `Send + Sync`, make
//! their device's context current by themselves, and allocate, wait and free under [`RelaxedCapture`]. Some drops
//! block for as long as any kernel polls or any stream waits; each type says whether its own does.
//!
//! ```no_run
//! use oxccl_cuda::{Device, Memory, Stream};
//!
//! let device = Device::open(0)?;
//! let stream = Stream::new(&device)?;
//! let memory = Memory::new(&device, 4)?;
//! memory.write(0, &[1, 2, 3, 4], stream.raw())?;
//! let mut tail = [0; 2];
//! memory.read(2, &mut tail, stream.raw())?;
//! assert_eq!(tail, [3, 4]);
//! # Ok::<(), oxccl_cuda::Error>(())
//! ```

mod abi;
mod capture;
mod device;
mod driver;
mod error;
mod event;
mod graph;
mod ipc;
mod memory;
mod module;
mod pointer;
mod stream;
mod vmm;

pub use capture::{Capture, Node, RelaxedCapture};
pub use device::{ContextGuard, Device, current_device, device_count, hardware_queues};
pub use error::{Error, Result, Version};
pub use event::Event;
pub use graph::Graph;
pub use ipc::{IpcMapping, ipc_export};
pub use memory::{HostRegistration, Memory, Region};
pub use module::{Function, Module};
pub use pointer::{MemoryType, PointerInfo, pointer_info, pointer_info_beside};
pub use stream::{RawStream, Stream};
pub use vmm::{GuardedMemory, SharedMemory};

const _: () = {
    const fn crosses_threads<T: Send + Sync>() {}
    crosses_threads::<(Device, Stream, Event, Graph, Node, Module, Function, Error)>();
    crosses_threads::<(Memory, SharedMemory, GuardedMemory, IpcMapping, HostRegistration)>();
};
