//! What split, grow and shrink have in common: the ranks of a communicator meet again, with a secret that is derived
//! from its own or masked by it, and meanwhile watch each other through its monitor.

mod lookout;
mod notice;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

pub(super) use self::lookout::{Lookout, Sighting, State, last_call};
pub(super) use self::notice::{List, Notice, Occasion, Runs, Setback, Step};
use super::Communicator;
use super::shrink::Attempts;
use crate::bootstrap::{Cancel, Stage};
use crate::health::{Cause, Health};
use crate::{Error, Result};

/// What a communicator remembers for making others. Its counters guard no memory.
#[derive(Default)]
pub(super) struct Lineage {
    turns: AtomicU64,
    /// A shrink works after an abort, so it is a further one that ends it.
    aborts: AtomicU64,
    notice: Mutex<Notice>,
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

    pub(super) fn notice(&self) -> Notice {
        self.notice.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn post(&self, health: &Health, notice: &Notice) {
        let mut posted = self.notice.lock().unwrap_or_else(PoisonError::into_inner);
        if *posted != *notice {
            posted.clone_from(notice);
            health.post_notice(notice.encode());
        }
    }
}

impl Communicator {
    /// Runs `meet`, the start-up of a split or a grow in which `members` of this communicator take part, in this order.
    ///
    /// As in any collective, a member that is gone or stopped fails this communicator, and its failure ends the
    /// meeting. If only the meeting fails, members that never got there learn why from the others' notices.
    pub(super) fn beget(
        &self,
        turn: u64,
        members: &[usize],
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
            Error::StartUp { .. } => error,
            Error::Aborted => {
                Error::StartUp { ranks: vec![health.rank], reason: format!("rank {} aborted", health.rank) }
            }
            _ => Error::StartUp { ranks: error.culprits(), reason: error.to_string() },
        };
        let judge = |sightings: &[Sighting]| {
            sightings.iter().try_for_each(|&Sighting { rank: peer, state, ref notice, .. }| match &notice.setback {
                Some(setback) if setback.occasion == occasion => Err(setback.error(usize::MAX)),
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
            // The meeting may be first to notice that a member is gone.
            let named: Vec<_> =
                error.culprits().iter().filter_map(|&rank| members.get(rank).copied()).take(1).collect();
            if let [Sighting { rank: peer, state: State::Gone, .. }] = lookout.look(&named)[..] {
                return Err(health.fail(Cause::Gone { peer }));
            }
            let setback = match &error {
                Error::StartUp { ranks, reason } => Setback::new(occasion, ranks, reason.clone()),
                _ => Setback::new(occasion, &[health.rank], format!("rank {} failed: {error}", health.rank)),
            };
            lineage.post(health, &Notice { setback: Some(setback), ..lineage.notice() });
            Err(error)
        })
    }
}
