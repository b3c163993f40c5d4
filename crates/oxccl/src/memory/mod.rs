//! Memory that processes share: unnamed files, their mappings, and the heap behind [`SharedBuffer`].

mod buffer;
#[cfg(test)]
pub(crate) mod child;
pub(crate) mod heap;
mod mapping;
mod process;

pub use buffer::SharedBuffer;
pub(crate) use mapping::{Mapping, create_file};
pub(crate) use process::{ForkGuard, ForkHooks, PerProcess, ProcessId};
