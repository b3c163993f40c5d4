//! The benchmark as one rank of a job that another launcher has started. Rank 0 prints the report.

use std::cell::{Cell, RefCell};

use oxccl::{Calls, Communicator, Placement};

use super::case::{self, Case};
use super::cpu;
use super::options::Options;
use super::rank::{self, Note};
use super::report::Report;
use crate::failure::{Failure, Result};
use crate::team::{self, Listener};

pub fn bench(options: &Options, placement: &Placement) -> Result<()> {
    let cases = team::rank_0_first(placement, cases(options, placement.size()))?;
    let configs = rank::configs(options)?;
    let comms = team::join(&configs)?;
    let comm = &comms[0];
    let neighbours = (0..comm.size()).filter(|&other| comm.host_of(other) == comm.host_of(comm.rank()));
    cpu::check_memory(options, neighbours.count(), case::capacity(&cases))?;

    let report = (comm.rank() == 0).then(|| Report::new(options, cases)).transpose()?;
    judge(comm, report, |note| rank::run(&comms, &configs, options, note))
}

/// Hears the notes of `run`, and fails on every rank if an output was wrong on any.
pub fn judge(
    comm: &Communicator,
    report: Option<Report>,
    run: impl FnOnce(&dyn Fn(Note) -> Result<()>) -> Result<()>,
) -> Result<()> {
    let report = RefCell::new(report);
    let (own_wrong, any_wrong) = (RefCell::new(None), Cell::new(false));
    run(&|note| {
        match &note {
            Note::Wrong(what) => _ = own_wrong.borrow_mut().get_or_insert_with(|| Failure::check(what)),
            Note::Measured(measurement, _) => any_wrong.set(any_wrong.get() || measurement.wrong() > 0),
        }
        report.borrow_mut().as_mut().map_or(Ok(()), |report| report.take(note))
    })?;

    let verdict = match (report.into_inner(), own_wrong.into_inner()) {
        (Some(report), _) => report.verdict(),
        (None, Some(failure)) => Err(failure),
        (None, None) if any_wrong.get() => Err(Failure::QUIET),
        (None, None) => Ok(()),
    };
    // A launcher ends the job at the first failure, so nobody leaves before all have had their say.
    let verdict = verdict.map_err(Failure::tell);
    verdict.and(comm.barrier().map_err(Failure::from))
}

fn cases(options: &Options, ranks: usize) -> Result<Vec<Case>> {
    let needs_ranks = [(options.threads, "--threads"), (options.hosts.is_some(), "--hosts")];
    match needs_ranks.iter().find(|(is_given, _)| *is_given) {
        Some((_, flag)) => Err(Failure::usage(format_args!(
            "{flag} is for ranks that the benchmark starts itself, but a launcher made this process one rank of \
             {ranks}: leave it out, or add --ranks"
        ))),
        None => options.cases(ranks),
    }
}
