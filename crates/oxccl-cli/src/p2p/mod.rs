//! `oxccl p2p`: every rank copies to all others, at once and then pair by pair.
//!
//! The communicator has no GPU, so no kernel of ours is loaded. It keeps the ranks in step, and carries the data that
//! the driver cannot.

mod carrier;
mod drawing;
mod gpu;
mod measurement;
mod member;
mod options;
mod pattern;
mod rank;
mod report;
mod sentences;
mod summary;
mod tables;
#[cfg(test)]
mod tests;
mod wiring;

use std::slice;

use oxccl::{Calls, Communicator, Config, Placement};

pub use self::options::Options;
use self::report::{Note, Report};
use crate::failure::{Failure, Result};
use crate::memory::check_room;
use crate::team::{self, Listener};

pub fn p2p(options: &Options) -> Result<()> {
    // A job of one process, as `srun oxccl p2p` makes, is there to test its host.
    if options.ranks.is_none()
        && let Some(placement) = Placement::from_env().map_err(Failure::usage)?.filter(|job| job.size() > 1)
    {
        return as_member(options, &placement);
    }
    let (request, config) = (options.request(None)?, Config::from_env()?);
    if request.device == team::Device::Cpu {
        check_room(request.ranks, 2 * (request.ranks - 1), request.largest())?;
    }
    let report = Report::new(options, &request)?;
    team::with_threads(request.ranks, slice::from_ref(&config), report, |comms, note| {
        let summary = rank::run(&comms[0], &config, &request, note)?;
        if comms[0].rank() == 0 {
            note(Note::Done(summary.into()));
        }
        Ok(())
    })
}

/// As one rank of a launcher's job. Rank 0 prints the report, and all exit alike.
fn as_member(options: &Options, placement: &Placement) -> Result<()> {
    let request = team::rank_0_first(placement, options.request(Some(placement.size())))?;
    let report = (placement.rank() == 0).then(|| Report::new(options, &request)).transpose()?;
    let config = Config::from_env()?;
    let comm = Communicator::from_launcher(&config)?;
    let note = |note| report.iter().for_each(|report| report.hear(&note));
    let summary = rank::run(&comm, &config, &request, &note).map_err(Failure::tell)?;
    let verdict = match report {
        Some(mut report) => report.take(Note::Done(summary.into())).and_then(|()| report.verdict()),
        None if summary.failures.is_empty() => Ok(()),
        None => Err(Failure::QUIET),
    };
    // A launcher ends the job at the first failure, so nobody leaves before rank 0 has had its say.
    let verdict = verdict.map_err(Failure::tell);
    verdict.and(comm.barrier().map_err(Failure::from))
}
