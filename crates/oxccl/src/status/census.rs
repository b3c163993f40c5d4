//! From the processes of this host to their jobs.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::client::{Client, PATIENCE, Trouble};
use super::credentials::Users;
use super::diagnosis::Sightings;
use super::protocol::{Introduction, MAX_RANKS_PER_REQUEST, Outline, Reply, Request};
use super::{Job, Process, discovery};
use crate::{Error, Result};

/// Processes are asked together so that the silent ones cost one wait, but there may be few descriptors.
const ASKED_AT_ONCE: usize = 128;
/// However many ranks a job has, or claims to have.
const LONGEST_INQUIRY: Duration = Duration::from_secs(60);

/// The jobs on this host.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Census {
    /// In order of their processes.
    pub jobs: Vec<Job>,
    /// How many processes were left out because they are another user's.
    pub foreign: usize,
}

/// A process of this host.
struct Member {
    client: Client,
    introduction: Result<Introduction, Trouble>,
}

/// Finds all jobs, or only those of `pid`: a rank's process, alive or not, or an ancestor such as its launcher.
pub fn census(pid: Option<u32>) -> Result<Census> {
    let (mut members, foreign) = introduce(discovery::doors(pid).map_err(Error::system("list the sockets in /proc"))?);
    let is_wanted = |own: Option<u32>| pid.is_none_or(|pid| own.is_some_and(|own| discovery::is_under(own, pid)));
    let foreign = foreign.into_iter().filter(|&pid| is_wanted(pid)).count();
    let dead = pid.filter(|&pid| !discovery::is_alive(pid));

    // Those that answer speak for the rest. Any job may turn out to have a rank that is dead or does not answer.
    let mut jobs = Vec::new();
    while dead.is_some() || members.iter().any(|member| is_wanted(member.pid())) {
        let speakers = members.iter().enumerate().filter(|(_, member)| member.introduction.is_ok());
        let Some((first, _)) = speakers.min_by_key(|(_, member)| !is_wanted(member.pid())) else { break };
        jobs.push(gather(members.remove(first), &mut members));
    }
    jobs.extend(group_the_silent(members));

    jobs.retain(|job| {
        let mut ranks = job.communicators.iter().flat_map(|communicator| &communicator.ranks);
        job.processes.iter().any(|process| is_wanted(process.pid))
            || (dead.is_some() && ranks.any(|rank| rank.pid == dead && !rank.state.answers()))
    });
    jobs.sort_by_key(|job| job.processes.first().map(|process| process.pid));
    Ok(Census { jobs, foreign })
}

/// The processes behind `doors`, and the pids of those of other users.
fn introduce(doors: Vec<discovery::Door>) -> (Vec<Member>, Vec<Option<u32>>) {
    let (users, mut members, mut foreign) = (Users::here(), Vec::new(), Vec::new());
    let holders = LazyCell::new(discovery::holders);
    let ask = |client: &mut Client| match client.ask(&Request::Introduction) {
        // A socket whose backlog is full takes no connection, through which the kernel would say whose it is.
        Err(Trouble::Silent) => {
            client.admit(holders.get(&client.door.inode).copied().unwrap_or_default()).and(Err(Trouble::Silent))
        }
        question => question,
    };
    for doors in doors.chunks(ASKED_AT_ONCE) {
        let mut clients: Vec<_> = doors.iter().map(|door| Client::new(door.clone(), users)).collect();
        let questions: Vec<_> = clients.iter_mut().map(ask).collect();
        let end = Instant::now() + PATIENCE;
        for (mut client, question) in clients.into_iter().zip(questions) {
            match question.and_then(|question| client.hear(question, &Request::Introduction, end)) {
                Ok(Reply::Introduction(found)) if found.communicators.is_empty() => {}
                Ok(Reply::Introduction(found)) => members.push(Member { client, introduction: Ok(found) }),
                Ok(_) => members.push(Member { client, introduction: Err(Trouble::Garbled) }),
                Err(Trouble::Gone) => {}
                Err(Trouble::Foreign) => foreign.push(client.owner.pid),
                Err(trouble) => members.push(Member { client, introduction: Err(trouble) }),
            }
        }
    }
    (members, foreign)
}

/// The job of `first`, whose other processes are taken out of `rest`.
fn gather(first: Member, rest: &mut Vec<Member>) -> Job {
    let (uid, end) = (first.client.owner.uid, Instant::now() + LONGEST_INQUIRY);
    let (mut members, mut sightings, mut asked) = (vec![first], Sightings::default(), BTreeSet::new());
    while Instant::now() < end {
        // A rank speaks of all its communicators, so the largest usually leaves nothing to ask about the others.
        let outlines =
            members.iter().enumerate().flat_map(|(index, member)| member.outlines().map(move |o| (index, o)));
        let unasked = outlines.filter(|(index, outline)| !asked.contains(&(*index, outline.id)));
        let Some((index, outline)) = unasked.min_by_key(|(_, outline)| Reverse(outline.size)) else { break };
        asked.insert((index, outline.id));
        sightings.expect(outline);
        for ranks in sightings.unseen(outline.id).chunks(MAX_RANKS_PER_REQUEST) {
            let request = Request::Ranks { communicator: outline.id, ranks: ranks.to_vec() };
            match (Instant::now() < end).then(|| members[index].client.call(&request)) {
                Some(Ok(Reply::Ranks(found))) if !found.is_empty() => found.into_iter().for_each(|s| sightings.add(s)),
                // Another process with this communicator gets its turn.
                _ => break,
            }
        }
        // A communicator's ID is no secret, so another user could claim a place in it.
        let belongs = |member: &mut Member| {
            member.client.owner.uid == uid
                && (sightings.has_process(member.client.door.process)
                    || member.outlines().any(|outline| sightings.has_communicator(outline.id)))
        };
        members.extend(rest.extract_if(.., belongs));
    }
    job(members, sightings)
}

/// Nothing says which of these belong together, but the ranks of a job usually have one parent.
fn group_the_silent(members: Vec<Member>) -> impl Iterator<Item = Job> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for member in members.into_iter().filter(|member| member.introduction.is_err()) {
        let parent = member.pid().and_then(discovery::parent);
        groups.entry((member.client.owner.uid, member.client.door.neighbour, parent)).or_default().push(member);
    }
    groups.into_values().map(|members| job(members, Sightings::default()))
}

fn job(mut members: Vec<Member>, sightings: Sightings) -> Job {
    members.sort_by_key(Member::pid);
    let pids = members.iter().filter_map(|member| Some((member.client.door.process, member.client.owner.pid?)));
    let uid = members.first().and_then(|member| member.client.owner.uid);
    let mut processes: Vec<_> = members.iter().map(Member::process).collect();
    // All behind a wall are known by one pid.
    processes.dedup_by(|a, b| a.pid.is_some() && a.pid == b.pid);
    sightings.into_job(uid, processes, &pids.collect())
}

impl Member {
    /// Its own, or one that leads to it.
    fn pid(&self) -> Option<u32> {
        match self.introduction {
            Err(Trouble::Walled(neighbour)) => Some(neighbour),
            _ => self.client.owner.pid,
        }
    }

    fn outlines(&self) -> impl Iterator<Item = Outline> {
        self.introduction.iter().flat_map(|introduction| introduction.communicators.iter().copied())
    }

    fn process(&self) -> Process {
        let pid = self.pid();
        let (command, trouble) = match &self.introduction {
            Ok(introduction) => (introduction.command.clone(), None),
            Err(trouble) => (pid.map(discovery::command).unwrap_or_default(), Some(trouble.to_string())),
        };
        Process { pid, command, trouble }
    }
}
