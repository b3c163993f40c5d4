//! What split, grow and shrink have in common: the ranks of a communicator meet again, with a secret that is derived
//! from its own or masked by it, and meanwhile watch each other through its monitor.

mod lookout;
mod stance;
#[cfg(test)]
mod tests;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(super) use self::lookout::{Lookout, Sighting, State, last_call};
pub(super) use self::stance::{List, Occasion, Runs, Setback, Stance, Step};
use super::shrink::Attempts;
use super::{Communicator, start};
use crate::bootstrap::{Cancel, Stage};
use crate::error::name_ranks;
use crate::health::{Cause, Health};
use crate::sync::lock;
use crate::{Error, Result};

/// How a reason begins once its culprits are in the parent's numbers. The meeting carries these beside its own.
const CANNOT: &str = "cannot make the new communicator: ";

/// What a communicator remembers for making others. Its counters guard no memory.
#[derive(Default)]
pub(super) struct Lineage {
    turns: AtomicU64,
    /// A shrink works after an abort, so it is a further one that ends it.
    aborts: AtomicU64,
    stance: Mutex<Stance>,
    /// Held throughout a shrink.
    pub attempts: Mutex<Attempts>,
}

impl Lineage {
    /// Numbers a split or a grow, alike on all ranks.
    pub(super) fn next_turn(&self) -> u64 {
        self.turns.fetch_add(1, Relaxed)
    }

    pub(super) fn note_abort(&self) {
        self.aborts.fetch_add(1, Relaxed);
    }

    /// Gives a check that fails after the next abort.
    pub(super) fn until_aborted(&self) -> impl Fn() -> Result<()> + Sync {
        let before = self.aborts.load(Relaxed);
        move || if self.aborts.load(Relaxed) == before { Ok(()) } else { Err(Error::Aborted) }
    }

    pub(super) fn stance(&self) -> Stance {
        lock(&self.stance).clone()
    }

    pub(super) fn post(&self, health: &Health, stance: &Stance) {
        let mut posted = lock(&self.stance);
        if *posted != *stance {
            posted.clone_from(stance);
            health.post_stance(stance.encode());
        }
    }
}

impl Communicator {
    /// Runs `meet`, the start-up of a split or a grow in which `members` of this communicator take part, in this order.
    /// Newcomers make up the rest of its `ranks`. An error's culprits are in this communicator's numbers.
    ///
    /// As in any collective, a member that is gone or stopped fails this communicator, and its failure ends the
    /// meeting. If only the meeting fails, members that never got there learn why from the others' stances.
    pub(super) fn beget(
        &self,
        turn: u64,
        members: &[usize],
        ranks: usize,
        meet: impl FnOnce(Cancel) -> Result<Self>,
    ) -> Result<Self> {
        let (health, lineage, after) = (&*self.parts.health, &self.parts.lineage, self.parts.config.peer_timeout);
        let (occasion, own) = (Occasion::Turn(turn), members.iter().take_while(|&&rank| rank != health.rank).count());
        // Somebody watches each member, and what the first says spreads down a tree.
        let mut watched = [own + 1, own / 8].map(|index| members[index % members.len()]).to_vec();
        watched.dedup();
        watched.retain(|&rank| rank != health.rank);

        // The meeting passes this kind of error on as it is, to newcomers too.
        let for_all = |error| match error {
            Error::Aborted => {
                Error::StartUp { ranks: vec![health.rank], reason: format!("{CANNOT}rank {} aborted", health.rank) }
            }
            _ => Error::StartUp { ranks: error.culprits(), reason: format!("{CANNOT}{error}") },
        };
        let size = ranks.max(self.size());
        let judge = |sightings: &[Sighting]| {
            sightings.iter().try_for_each(|&Sighting { rank: peer, state, ref stance, .. }| match &stance.setback {
                Some(setback) if setback.occasion == occasion => Err(setback.error(size)),
                _ if state == State::Gone => Err(for_all(health.fail(Cause::Gone { peer }))),
                _ if state == State::Unresponsive => Err(for_all(health.fail(Cause::Unresponsive { peer, after }))),
                _ => Ok(()),
            })
        };
        let check = |stage| {
            health.check().map_err(for_all)?;
            // Later, a member may rightly have finished and dropped this communicator.
            let gone = members.iter().find(|&&peer| stage == Stage::Joining && health.is_gone(peer));
            gone.map_or(Ok(()), |&peer| Err(for_all(health.fail(Cause::Gone { peer }))))
        };
        let mut lookout = Lookout::new(health);
        lookout.guard(&watched, judge, &check, meet).or_else(|error| {
            health.check()?;
            let in_parent = renumber(&error, members, ranks, size);
            // The meeting, or the new communicator's monitor, may be first to notice that a member is lost.
            let named: Vec<_> =
                in_parent.culprits().into_iter().filter(|rank| members.contains(rank)).take(1).collect();
            if let [Sighting { rank: peer, state, .. }] = lookout.look(&named)[..] {
                match (state, &error) {
                    (State::Answers, _) => {}
                    (State::Gone, _) => return Err(health.fail(Cause::Gone { peer })),
                    (_, Error::Unresponsive { .. }) => return Err(health.fail(Cause::Unresponsive { peer, after })),
                    (_, Error::Unreachable { reason, .. }) => {
                        return Err(health.fail(Cause::Unreachable { peer, reason: reason.clone() }));
                    }
                    _ => {}
                }
            }
            let setback = match &in_parent {
                Error::StartUp { reason, .. } => Setback::new(occasion, &in_parent.culprits(), reason.clone()),
                _ => Setback::new(occasion, &[health.rank], format!("{CANNOT}rank {} failed: {error}", health.rank)),
            };
            lineage.post(health, &Stance { setback: Some(setback), ..lineage.stance() });
            Err(in_parent)
        })
    }
}

/// An `error` from the start-up of `ranks` ranks, with culprits in the parent's numbers, which are below `size`.
/// Newcomers follow the `members`, and keep theirs. An error that is this rank's own stays as it is.
fn renumber(error: &Error, members: &[usize], ranks: usize, size: usize) -> Error {
    let (mut culprits, reason) = match error {
        Error::StartUp { reason, .. } if reason.starts_with(CANNOT) => {
            let ranks = error.culprits().into_iter().filter(|&rank| rank < size).collect();
            return Error::StartUp { ranks, reason: reason.clone() };
        }
        Error::System { .. } | Error::Cuda(_) | Error::InvalidArgument(_) => return error.clone(),
        Error::StartUp { reason, .. } => (error.culprits(), reason.clone()),
        _ => (start::culprits(error), error.to_string()),
    };
    culprits.retain(|&rank| rank < ranks);
    culprits.iter_mut().for_each(|rank| *rank = members.get(*rank).copied().unwrap_or(*rank));
    culprits.sort_unstable();
    let reason = if members.iter().copied().eq(0..members.len()) {
        format!("{CANNOT}{reason}")
    } else {
        let because =
            if culprits.is_empty() { String::new() } else { format!(" because of {}", name_ranks(&culprits)) };
        format!("{CANNOT}its ranks did not meet{because}; by their new numbers, {reason}")
    };
    Error::StartUp { ranks: culprits, reason }
}
