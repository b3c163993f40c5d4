//! `liboxccl.so`: the NCCL, MCCL and HCOMM names, translated for the `oxccl` crate. `docs/nccl.md` has the rules.
//!
//! Every name is made by [`entries`], which holds the panic barrier. Pointers from the caller arrive as the types in
//! [`pointer`], and handles are numbers that are looked up, never followed.

#[macro_use]
mod entry;

mod allocation;
mod collectives;
mod comm;
mod device_side;
mod errand;
mod failure;
mod group;
mod handles;
mod life;
mod offspring;
mod operator;
mod options;
mod pointer;
mod queries;
mod request;
mod start;
mod suspension;
mod threads;
mod windows;
