//! What `oxccl status` shows: each process with a communicator answers on an abstract Unix socket, and `census` asks
//! those of this host, which ask the other ranks in turn.
//!
//! The types serialise to the command's JSON, which is the stable interface: no field may be renamed or removed.

mod census;
mod client;
mod credentials;
mod diagnosis;
mod discovery;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod job;
mod protocol;
mod report;
mod server;
mod straggler;
#[cfg(test)]
mod tests;

pub use census::{Census, census};
pub use job::{Call, Job, JobState, Membership, Place, Process, Rank, RankState, Wait};
pub(crate) use report::statistics;
pub(crate) use server::Server;
pub use straggler::{RankWaits, WaitStatistics};
