//! How survivors find out that all of them have come, with the same list. It does no I/O.
//!
//! By its own list, each has a place in a tree, and reads the stances of its parent and its children. Readiness goes
//! up the tree, and the venue comes down. A setback spreads to whoever reads it. Ranks with different lists build
//! different trees, so one that is kept waiting also reads the next few survivors.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::communicator::lineage::{List, Occasion, Runs, Setback, Sighting, Stance, State, Step};
use crate::error::name_ranks;

/// How every reason begins.
pub(super) const CANNOT: &str = "cannot shrink: ";
/// The most ranks that are read for any one reason.
pub(super) const FAN_OUT: usize = 8;
const LOOK_AROUND_AFTER: Duration = Duration::from_millis(100);
/// How long lists must differ. One may be of an attempt that is just ending, and ranks that come meanwhile all get
/// the error.
const GRACE: Duration = Duration::from_secs(2);

/// One attempt of one rank.
pub(super) struct Muster<'a> {
    /// Ascending.
    survivors: &'a [usize],
    /// This rank's among them.
    index: usize,
    pub stance: Stance,
    first_round: u64,
    /// The round and the list of a meeting that failed for this rank. If it did in the last step, others have gone on.
    missed: Option<(u64, List)>,
    /// Each rank's setback as it was first seen, which belongs to an attempt before this one.
    stale: BTreeMap<usize, Option<Occasion>>,
    /// Survivors that such an attempt lost. They need not be waited for again.
    suspects: BTreeSet<usize>,
    disputed_since: Option<Duration>,
}

impl<'a> Muster<'a> {
    /// `last` is the stance that this rank shows.
    pub(super) fn new(
        survivors: &'a [usize],
        index: usize,
        list: List,
        last: Stance,
        missed: Option<(u64, List)>,
    ) -> Self {
        let round = last.round.saturating_add(1);
        let stance = Stance { round, list, step: Step::Waiting, setback: last.setback };
        let (stale, suspects) = Default::default();
        Self { survivors, index, stance, first_round: round, missed, stale, suspects, disputed_since: None }
    }

    fn parent(&self) -> Option<usize> {
        self.index.checked_sub(1).map(|before| self.survivors[before / FAN_OUT])
    }

    fn children(&self) -> impl Iterator<Item = usize> {
        self.survivors.iter().copied().skip(self.index * FAN_OUT + 1).take(FAN_OUT)
    }

    /// Whom to read after having `waited` so long.
    pub(super) fn contacts(&self, waited: Duration) -> Vec<usize> {
        let further = if waited < LOOK_AROUND_AFTER { 0 } else { FAN_OUT.min(self.survivors.len() - 1) };
        let next = (1..=further).map(|ahead| self.survivors[(self.index + ahead) % self.survivors.len()]);
        let all = self.children().chain(self.parent()).chain(next).chain(self.suspects.iter().copied());
        all.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Whether the lowest survivor, which this is, may name the venue.
    pub(super) fn is_complete(&self) -> bool {
        self.index == 0 && self.stance.step == Step::Ready
    }

    /// Moves [`Self::stance`] on, given `sightings` of the contacts.
    pub(super) fn advance(&mut self, sightings: &[Sighting], waited: Duration) -> Result<(), Setback> {
        self.check(sightings)?;
        let answering = || sightings.iter().filter(|other| other.state == State::Answers);
        let agreeing = |rank| answering().find(|other| other.rank == rank && other.stance.list == self.stance.list);
        // This rank may have moved on to a later round since it was counted.
        if let Some(Sighting { stance: Stance { round, step: step @ Step::Meeting(_), .. }, .. }) =
            self.parent().and_then(agreeing).filter(|parent| parent.stance.round >= self.first_round)
        {
            (self.stance.round, self.stance.step) = (*round, step.clone());
            return Ok(());
        }
        let rounds = answering().filter(|other| other.stance.is_active()).map(|other| other.stance.round);
        let round = rounds.fold(self.stance.round, u64::max);
        let is_ready = |child: &Sighting| child.stance.step == Step::Ready && child.stance.round == round;
        let is_ready = self.children().all(|child| agreeing(child).is_some_and(is_ready));
        (self.stance.round, self.stance.step) = (round, if is_ready { Step::Ready } else { Step::Waiting });

        let differs = |other: &&Sighting| other.stance.is_active() && other.stance.list != self.stance.list;
        if answering().any(|other| differs(&other) || self.is_left_behind_by(other)) {
            if waited - *self.disputed_since.get_or_insert(waited) >= GRACE {
                return Err(self.dispute(sightings));
            }
        } else {
            self.disputed_since = None;
        }
        Ok(())
    }

    /// Fails if a contact has given this attempt up, or is lost.
    pub(super) fn check(&mut self, sightings: &[Sighting]) -> Result<(), Setback> {
        for Sighting { rank, state, stance, .. } in sightings {
            let occasion = stance.setback.as_ref().map(|setback| setback.occasion);
            let is_seen = *state == State::Answers || occasion.is_some();
            // All who meet have been ready in this round, so none of them has an old setback of it.
            let is_fresh = matches!(self.stance.step, Step::Meeting(_))
                || (is_seen && *self.stale.entry(*rank).or_insert(occasion) != occasion);
            let Some(setback @ Setback { occasion: Occasion::Round(round), .. }) = &stance.setback else { continue };
            let lost = self.survivors.iter().filter(|&&rank| setback.is_loss && setback.culprits.contains(rank));
            if is_fresh && *round >= self.stance.round && (!setback.is_loss || lost.clone().next().is_some()) {
                return Err(setback.clone());
            }
            let room = FAN_OUT - self.suspects.len();
            self.suspects.extend(lost.filter(|&&rank| rank != self.survivors[self.index]).take(room));
        }
        if sightings.iter().any(|other| other.state == State::Gone && self.is_left_behind_by(other)) {
            return Err(self.dispute(sightings));
        }
        let (mut gone, mut silent) = (Vec::new(), Vec::new());
        for &Sighting { rank, state, .. } in sightings {
            match state {
                State::Answers => drop(self.suspects.remove(&rank)),
                State::Silent if !self.suspects.contains(&rank) => {}
                State::Silent | State::Unresponsive => silent.push(rank),
                State::Gone => gone.push(rank),
            }
        }
        let deeds =
            [(&gone, "exited or dropped the communicator"), (&silent, "did not answer within OXCCL_PEER_TIMEOUT")];
        let deeds = deeds.iter().filter(|(ranks, _)| !ranks.is_empty());
        let deeds: Vec<_> = deeds.map(|(ranks, deed)| format!("{} {deed}", name_ranks(ranks))).collect();
        if deeds.is_empty() {
            return Ok(());
        }
        let mut lost = [gone, silent].concat();
        lost.sort_unstable();
        let reason = format!("{}; shrink again, without {} too", deeds.join(", and "), name_ranks(&lost));
        let mut setback = self.setback(&lost, reason);
        setback.is_loss = true;
        Err(setback)
    }

    /// Whether `other` has shrunk without this rank, and made no collective in the old communicator since.
    pub(super) fn is_left_behind_by(&self, other: &Sighting) -> bool {
        let Stance { round, list, step: Step::Done { last_call }, .. } = &other.stance else { return false };
        let was_missed = self.missed.as_ref().is_some_and(|missed| (&missed.0, &missed.1) == (round, list));
        other.last_call <= *last_call && (was_missed || list.ranks.contains(self.survivors[self.index]))
    }

    /// Says who excluded what. The culprits are the ranks that only some exclude, so that a retry can exclude them all.
    pub(super) fn dispute(&self, sightings: &[Sighting]) -> Setback {
        let (own, mine) = (self.survivors[self.index], &self.stance.list.ranks);
        let ahead: Vec<_> =
            sightings.iter().filter(|other| self.is_left_behind_by(other)).map(|other| other.rank).collect();
        if !ahead.is_empty() {
            let ahead = name_ranks(&ahead);
            return self.setback(&[own], format!("{ahead} went on without rank {own}, which can come back by a grow"));
        }
        let mut sides: BTreeMap<&Runs, BTreeSet<usize>> = BTreeMap::from([(mine, BTreeSet::from([own]))]);
        for other in sightings.iter().filter(|other| other.state == State::Answers && other.stance.is_active()) {
            sides.entry(&other.stance.list.ranks).or_default().insert(other.rank);
        }
        let mut contested = mine.below(usize::MAX);
        contested.extend(self.survivors);
        contested.retain(|&rank| sides.keys().any(|list| list.contains(rank) != mine.contains(rank)));
        contested.sort_unstable();
        let side = |(list, ranks)| format!("{} excluded {list}", name_ranks(&Vec::from_iter(ranks)));
        let sides: Vec<_> = sides.into_iter().map(side).collect();
        self.setback(&contested, format!("the lists differ: {}; shrink again, all with the same", sides.join(", but ")))
    }

    pub(super) fn setback(&self, culprits: &[usize], reason: String) -> Setback {
        Setback::new(Occasion::Round(self.stance.round), culprits, format!("{CANNOT}{reason}"))
    }

    /// What this rank shows once it has given up.
    pub(super) fn give_up(self, setback: Setback) -> Stance {
        let round = if let Occasion::Round(round) = setback.occasion { round } else { 0 };
        Stance { round: round.max(self.stance.round), step: Step::Idle, setback: Some(setback), ..self.stance }
    }
}
