//! Shrinking: the survivors [muster](muster) through the monitor, which needs no working communicator, and then start
//! up as a split does.

#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
mod muster;
#[cfg(test)]
mod tests;

use std::sync::TryLockError;
use std::thread;
use std::time::Duration;

use self::muster::{CANNOT, FAN_OUT, Muster};
use super::Communicator;
use super::lineage::{List, Lookout, Setback, Sighting, Stance, State, Step, last_call};
use crate::bootstrap::{self, Cancel, NEVER, Stage, VenueBytes};
use crate::error::name_ranks;
use crate::net::Listener;
use crate::{Error, Result, UniqueId};

/// What a rank's last shrink leaves for its next, if it failed.
#[derive(Default)]
pub(super) struct Attempts {
    /// Whom it excluded, and whom its error named.
    excluded: Vec<usize>,
    /// Its round and its list, if it got as far as the meeting.
    missed: Option<(u64, List)>,
}

/// One attempt of one rank.
struct Shrink<'a> {
    parent: &'a Communicator,
    excluded: &'a [usize],
    survivors: &'a [usize],
    /// This rank's number in the new communicator.
    rank: usize,
    /// Whether the caller divides a working communicator on purpose, so that the excluded may well do the same.
    is_deliberate: bool,
    check_abort: &'a (dyn Fn() -> Result<()> + Sync),
    muster: Muster<'a>,
    lookout: Lookout<'a>,
    /// What the other survivors are told, if this fails because of them.
    setback: Option<Setback>,
}

impl Communicator {
    /// Makes a communicator of all ranks but those to `exclude`, in the same order and with the same settings. Only the
    /// ranks that stay call this, all with the same ranks, in any order. This communicator may work, have failed or have
    /// been aborted, and stays as it is.
    ///
    /// `None` excludes the [culprits](Error::culprits) of this communicator's failure. After a shrink that failed, it
    /// also excludes the ranks that that one did, and the culprits of its error.
    ///
    /// ```no_run
    /// # use oxccl::{Calls, Op};
    /// # let (mut comm, mut gradients) = (oxccl::Communicator::from_env()?, [0f32]);
    /// if comm.all_reduce(&mut gradients, Op::Avg).is_err() {
    ///     comm = comm.shrink(None).or_else(|_| comm.shrink(None))?;
    /// }
    /// # Ok::<(), oxccl::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::StartUp`] if a rank that is to stay is gone, stopped, or later than start-up's timeout, or if the
    ///   lists differ. Its culprits are ranks of this communicator, and the shrink may be tried again.
    /// - [`Error::InvalidArgument`] if this rank is excluded, or one is that does not exist.
    /// - [`Error::Aborted`] if another thread calls [`abort`](Self::abort) meanwhile.
    pub fn shrink(&self, exclude: Option<&[usize]>) -> Result<Self> {
        self.shrink_unless(exclude, NEVER)
    }

    pub(super) fn shrink_unless(&self, exclude: Option<&[usize]>, cancel: Cancel) -> Result<Self> {
        self.check_owner()?;
        let (health, lineage) = (&*self.parts.health, &self.parts.lineage);
        let until_aborted = lineage.until_aborted();
        let check_abort = &|| until_aborted().and(cancel(Stage::Joining));
        let mut attempts = match lineage.attempts.try_lock() {
            Ok(attempts) => attempts,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return Err(invalid("another thread is shrinking this communicator")),
        };
        let failure = health.check().err();
        let named = || failure.iter().flat_map(Error::culprits).chain(attempts.excluded.iter().copied()).collect();
        let mut excluded: Vec<usize> = exclude.map_or_else(named, <[usize]>::to_vec);
        excluded.sort_unstable();
        excluded.dedup();
        let (own, size) = (self.rank(), self.size());
        if let Some(rank) = excluded.last().filter(|&&rank| rank >= size) {
            return Err(invalid(format!("there is no rank {rank} to exclude: the ranks are 0 to {}", size - 1)));
        }
        let survivors: Vec<_> = (0..size).filter(|rank| excluded.binary_search(rank).is_err()).collect();
        let Ok(rank) = survivors.binary_search(&own) else {
            let why = match failure.filter(|failure| failure.culprits().contains(&own)) {
                _ if exclude.is_some() => "only the ranks that stay call shrink".into(),
                Some(failure) => format!("the failure names it: {failure}"),
                None => "the error of its last shrink names it".into(),
            };
            return Err(invalid(format!("rank {own} is itself excluded; {why}")));
        };

        let mut shrink = Shrink {
            parent: self,
            excluded: &excluded,
            survivors: &survivors,
            rank,
            is_deliberate: exclude.is_some() && failure.is_none(),
            check_abort,
            muster: Muster::new(&survivors, rank, List::of(&excluded), lineage.stance(), attempts.missed.clone()),
            lookout: Lookout::new(health),
            setback: None,
        };
        let outcome = shrink.run();
        let Shrink { muster, setback, .. } = shrink;
        let Err(error) = &outcome else {
            *attempts = Attempts::default();
            let step = Step::Done { last_call: last_call(&health.bulletin()) };
            lineage.post(health, &Stance { step, setback: None, ..muster.stance });
            return outcome;
        };
        if matches!(muster.stance.step, Step::Meeting(_)) {
            attempts.missed = Some((muster.stance.round, muster.stance.list.clone()));
        }
        let setback = setback.unwrap_or_else(|| muster.setback(&[own], blame(own, error)));
        lineage.post(health, &muster.give_up(setback));
        attempts.excluded = [excluded, error.culprits()].concat();
        outcome
    }
}

impl Shrink<'_> {
    fn run(&mut self) -> Result<Communicator> {
        let (venue, listener) = self.muster()?;
        if self.rank == 0 && 2 * self.survivors.len() <= self.parent.size() {
            self.look_for_rivals()?;
        }
        let (parts, Stance { round, list, .. }) = (&self.parent.parts, &self.muster.stance);
        let id = parts.id.derive(&[b"shrink", &round.to_le_bytes()[..], &list.digest].concat());
        let id = VenueBytes::try_from(venue).map_or(id, |venue| id.with_venue(venue));

        let (own, size, check_abort) = (self.parent.rank(), self.parent.size(), self.check_abort);
        let (contacts, mut found) = (self.muster.contacts(Duration::ZERO), None);
        let judge = |sightings: &[Sighting]| self.muster.check(sightings).map_err(|it| found.insert(it).error(size));
        // The meeting passes this kind of error on as it is.
        let aborted = |error| Error::StartUp { ranks: vec![own], reason: format!("{CANNOT}{}", blame(own, &error)) };
        let outcome = self.lookout.guard(&contacts, judge, &|_| check_abort().map_err(aborted), |cancel| {
            Communicator::join_unless(&id, listener, self.rank, self.survivors.len(), &parts.config, cancel)
        });
        outcome.or_else(|error| {
            check_abort()?;
            let setback = found.map_or_else(|| self.explain(error), Ok)?;
            Err(self.fail(setback))
        })
    }

    /// Returns once all survivors have come, with where they meet. The lowest listens there.
    fn muster(&mut self) -> Result<(Vec<u8>, Option<Listener>)> {
        let parts = &self.parent.parts;
        let (health, timeout) = (&*parts.health, bootstrap::timeout(&parts.config));
        let (mut listener, mut has_warned) = (None, false);
        loop {
            let sightings = self.lookout.look(&self.muster.contacts(self.lookout.waited));
            let waited = self.lookout.waited;
            (self.check_abort)()?;
            self.muster.advance(&sightings, waited).map_err(|setback| self.fail(setback))?;
            if self.muster.is_complete() {
                let convened = self.parent.spans_hosts(self.survivors).then(|| UniqueId::convene(&parts.config));
                let venue;
                (listener, venue) = convened.transpose()?.unzip();
                self.muster.stance.step = Step::Meeting(venue.map_or(Vec::new(), Vec::from));
            }
            // Only now, so that no setback in which this attempt had a part is taken for an old one.
            parts.lineage.post(health, &self.muster.stance);
            if let Step::Meeting(venue) = &self.muster.stance.step {
                return Ok((venue.clone(), listener));
            }

            let late: Vec<_> = sightings.iter().filter(|other| !other.stance.is_active()).map(|it| it.rank).collect();
            let who = || if late.is_empty() { "some rank".into() } else { name_ranks(&late) };
            // A rank that reads no late one leaves time for those that do.
            if waited >= if late.is_empty() { 2 * timeout } else { timeout } {
                let reason = format!("{} did not call shrink within {timeout:?}", who());
                return Err(self.fail(self.muster.setback(&late, reason)));
            }
            if waited >= parts.config.warn_after && !late.is_empty() && !std::mem::replace(&mut has_warned, true) {
                health.log.warn(format_args!("waited {waited:.0?} for {} to call shrink too", who()));
            }
            thread::sleep(self.lookout.pause());
            (self.check_abort)()?;
        }
    }

    /// Two sets of survivors that have no rank in common could both go on. One of them has no majority, so that one
    /// asks the ranks that it excludes.
    fn look_for_rivals(&mut self) -> Result<()> {
        let health = &*self.parent.parts.health;
        let is_near = |rank: usize| health.hosts.of(rank) == health.hosts.of(health.rank);
        let needs_no_socket = |rank: &&usize| is_near(**rank) || health.ending(**rank).is_some();
        let (mut asked, far): (Vec<usize>, Vec<_>) = self.excluded.iter().partition(needs_no_socket);
        asked.extend(far.iter().take(FAN_OUT));
        let sightings = self.lookout.look(&asked);
        let has_rival = sightings.iter().any(|other| self.muster.is_left_behind_by(other));
        if has_rival && !self.is_deliberate {
            return Err(self.fail(self.muster.dispute(&sightings)));
        }
        // This rank has posted its stance, so of two that look for each other at least one finds the other.
        let own = health.rank;
        let is_against = |other: &Sighting| other.stance.is_active() && other.stance.list.ranks.contains(own);
        let rival = sightings.iter().find(|other| other.state == State::Answers && is_against(other));
        if let Some(Sighting { rank, .. }) = rival.filter(|_| !self.is_deliberate) {
            let reason = format!("rank {rank} is going on without rank {own}, which can come back by a grow");
            return Err(self.fail(self.muster.setback(&[own], reason)));
        }
        let is_clear = |other: &Sighting| match other.state {
            _ if is_against(other) || matches!(other.stance.step, Step::Meeting(_)) => false,
            // It may yet call shrink, and if its side is the majority, that asks nobody.
            State::Answers => self.is_deliberate,
            // On this host, even a rank that is stopped or dead shows its latest stance.
            _ => is_near(other.rank),
        };
        if has_rival || far.len() > FAN_OUT || !sightings.iter().all(is_clear) {
            let (kept, size, excluded) = (self.survivors.len(), self.parent.size(), name_ranks(self.excluded));
            health.log.warn(format_args!(
                "shrinking to {kept} of {size} ranks, which is no majority: unless ended, {excluded} may go on as \
                 another communicator"
            ));
        }
        Ok(())
    }

    /// What the others are told of an `error` of the meeting, in the parent's ranks. Fails if it is this rank's own.
    fn explain(&mut self, error: Error) -> Result<Setback> {
        let reason = match &error {
            Error::StartUp { reason, .. } if reason.starts_with(CANNOT) => {
                let ranks: Vec<_> = error.culprits().into_iter().filter(|&rank| rank < self.parent.size()).collect();
                return Ok(self.muster.setback(&ranks, reason[CANNOT.len()..].into()));
            }
            Error::StartUp { reason, .. } => reason.clone(),
            Error::System { .. } | Error::Cuda(_) | Error::InvalidArgument(_) => return Err(error),
            _ => error.to_string(),
        };
        // A rank that the meeting has missed may only have given up, because of another.
        let named: Vec<_> = error.culprits().iter().filter_map(|&rank| self.survivors.get(rank).copied()).collect();
        let mut asked = self.muster.contacts(Duration::MAX);
        asked.extend(named.iter().take(FAN_OUT).filter(|&&rank| rank != self.parent.rank()));
        asked.sort_unstable();
        asked.dedup();
        if let Err(setback) = self.muster.check(&self.lookout.look(&asked)) {
            return Ok(setback);
        }
        let named = if matches!(error, Error::Gone { aborted: true, .. }) { Vec::new() } else { named };
        let because = if named.is_empty() { String::new() } else { format!(" because of {}", name_ranks(&named)) };
        Ok(self.muster.setback(&named, format!("the survivors did not meet{because}; by their new numbers, {reason}")))
    }

    fn fail(&mut self, setback: Setback) -> Error {
        self.setback.insert(setback).error(self.parent.size())
    }
}

/// For the others, when `rank` gives up for a reason of its own.
fn blame(rank: usize, error: &Error) -> String {
    if *error == Error::Aborted { format!("rank {rank} aborted") } else { format!("rank {rank} failed: {error}") }
}

fn invalid(why: impl std::fmt::Display) -> Error {
    Error::InvalidArgument(format!("{CANNOT}{why}"))
}
