//! `oxccl status`: what the jobs on this host are doing.

mod findings;
mod ranks;

use oxccl::status::{self, Job, JobState, Membership, RankState};

use crate::failure::{Failure, Result};
use crate::table::Table;
use crate::terminal::{json, print};
use crate::words::{self, count, runs, short_id, time};

/// In a job with more, only those that concern this host or the findings are shown.
const FEW_COMMUNICATORS: usize = 8;
const COMMAND_WIDTH: usize = 60;

#[derive(clap::Args)]
#[command(after_help = "\
You see your own jobs, and root sees all. A job's ranks on other hosts are asked too, also while it is stuck.

The exit code is 1 if a job that is shown has failed, is deadlocked or does not answer, and 2 if P has no job.")]
pub struct Options {
    /// Show the job of this process: one of its ranks, alive or not, or its launcher
    #[arg(short, long, value_name = "P", value_parser = clap::value_parser!(u32).range(1..))]
    pid: Option<u32>,
    /// Show every job, communicator and rank, and merge no rows
    #[arg(short, long)]
    all: bool,
    /// Print all that is known, as one object a line for each job
    #[arg(long)]
    json: bool,
}

pub fn status(options: &Options) -> Result<()> {
    let status::Census { jobs, foreign, .. } = status::census(options.pid)?;
    let mut lines = match (options.pid, &jobs[..]) {
        (Some(pid), []) if foreign > 0 => {
            return Err(Failure::new(format_args!(
                "the job of process {pid} is another user's; ask as that user or root"
            )));
        }
        (Some(pid), []) => {
            return Err(Failure::usage(format_args!(
                "process {pid} is in no job that you can see; `oxccl status` lists those that have finished start-up"
            )));
        }
        _ if options.json => jobs.iter().map(json).collect(),
        (None, []) => vec!["No job that has finished start-up is running on this host.".into()],
        (None, [_, _, ..]) if !options.all => list(&jobs),
        _ => jobs.iter().map(|job| details(job, options.all)).collect::<Vec<_>>().join(&String::new()),
    };
    if foreign > 0 && !options.json {
        let foreign = count(foreign, "process");
        lines.extend([String::new(), format!("Not shown: {foreign} of other users, which root can see.")]);
    }
    print(&lines)?;
    match jobs.iter().all(|job| matches!(job.state, JobState::Running | JobState::Waiting)) {
        true => Ok(()),
        false => Err(Failure::QUIET),
    }
}

fn list(jobs: &[Job]) -> Vec<String> {
    let mut table = Table::new(["PIDS", "UID", "RANKS", "HOSTS", "STATE", "COMMAND"]);
    for job in jobs {
        let uid = job.uid.map(|uid| uid as usize);
        let [uid, ranks, hosts] = [uid, job.ranks, job.hosts].map(|known| known.map_or("?".into(), |n| n.to_string()));
        table.push([pids(job, 2), uid, ranks, hosts, state(job), words::clip(command(job), COMMAND_WIDTH)]);
    }
    [table.lines(), vec![String::new(), "`oxccl status --pid P` shows the job of process P.".into()]].concat()
}

fn details(job: &Job, all: bool) -> Vec<String> {
    let size = job.ranks.zip(job.hosts).map(|(ranks, hosts)| (count(ranks, "rank"), count(hosts, "host")));
    let mut lines = vec![
        format!("Job:      {}", words::clip(command(job), if all { usize::MAX } else { 2 * COMMAND_WIDTH })),
        format!("Size:     {}", size.map_or("unknown".into(), |(ranks, hosts)| format!("{ranks} on {hosts}"))),
        format!("Here:     {} {}", if job.processes.len() == 1 { "pid" } else { "pids" }, pids(job, 16)),
        format!("State:    {}", state(job)),
    ];
    for finding in findings::all(job) {
        lines.push(String::new());
        lines.extend(finding);
    }
    let is_shown = |communicator: &&Membership| {
        all || job.communicators.len() <= FEW_COMMUNICATORS
            || communicator.ranks.iter().any(|rank| rank.local_pid.is_some())
            || job
                .awaited
                .iter()
                .chain(&job.cycle)
                .chain(&job.starved)
                .any(|place| place.communicator == communicator.id)
    };
    let (shown, hidden): (Vec<_>, Vec<_>) = job.communicators.iter().partition(is_shown);
    for communicator in shown {
        let unknown = match communicator.size - communicator.ranks.len() {
            0 => String::new(),
            missing => format!(", of which {missing} cannot be seen from this host"),
        };
        let heading =
            format!("Communicator {}: {}{unknown}", short_id(communicator.id), count(communicator.size, "rank"));
        lines.extend([String::new(), heading]);
        lines.extend(ranks::table(job, communicator, all));
    }
    if !hidden.is_empty() {
        let hidden = count(hidden.len(), "more communicator");
        lines.extend([String::new(), format!("`--all` shows {hidden}, with no rank on this host.")]);
    }
    lines
}

fn state(job: &Job) -> String {
    let waiting = job.waiting.map(time).unwrap_or_default();
    let ranks = || job.communicators.iter().flat_map(|communicator| &communicator.ranks);
    match job.state {
        JobState::Running if ranks().any(|rank| rank.state == RankState::Silent) => "running, not all answer".into(),
        JobState::Running if ranks().any(|rank| rank.state == RankState::Exited) => "running, some have exited".into(),
        JobState::Running if job.communicators.iter().any(|communicator| !communicator.stragglers.is_empty()) => {
            "running, with a straggler".into()
        }
        JobState::Running => "running".into(),
        JobState::Waiting => format!("waiting for {waiting}"),
        JobState::Deadlocked => format!("deadlocked for {waiting}"),
        JobState::Failed => "failed".into(),
        JobState::Unknown => "does not answer".into(),
    }
}

fn pids(job: &Job, most_runs: usize) -> String {
    let pids: Vec<_> = job.processes.iter().filter_map(|process| Some(process.pid? as usize)).collect();
    if pids.is_empty() { "?".into() } else { runs(&pids, most_runs) }
}

fn command(job: &Job) -> &str {
    job.processes.first().map_or("", |process| &process.command)
}
