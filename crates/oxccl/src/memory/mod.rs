//! Memory that processes share: unnamed files, their mappings, the heap behind [`SharedBuffer`], and reads through
//! the kernel.

mod buffer;
#[cfg(test)]
pub(crate) mod child;
pub(crate) mod heap;
mod mapping;
mod process;
mod remote;

pub use buffer::SharedBuffer;
pub(crate) use mapping::{Mapping, create_file};
pub(crate) use process::{ForkGuard, ForkHooks, PerProcess, ProcessId};
pub(crate) use remote::{Remote, reads_are_quick};
