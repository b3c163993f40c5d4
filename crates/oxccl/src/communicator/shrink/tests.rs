//! The muster, among simulated ranks that come at any time, act in any order, and retry as `shrink(None)` does.

use std::time::Duration;

use super::muster::{FAN_OUT, Muster};
use crate::communicator::lineage::{List, Sighting, Stance, State, Step};

#[derive(Default)]
struct Rank {
    stance: Stance,
    excluded: Vec<usize>,
    is_dead: bool,
    /// When it calls, or has called.
    start: Duration,
    muster: Option<Muster<'static>>,
    failures: usize,
}

struct Simulation {
    ranks: Vec<Rank>,
    now: Duration,
    random: u64,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut all = Self { ranks: Vec::new(), now: Duration::ZERO, random: seed };
        for _ in 0..[3, 5, 12, 30][all.below(4)] {
            let stance = Stance { round: all.below(3) as u64, ..Stance::default() };
            let start = Duration::from_millis([0, 5, 300, 5000][all.below(4)]);
            all.ranks.push(Rank { stance, start, ..Rank::default() });
        }
        all
    }

    fn below(&mut self, bound: usize) -> usize {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.random >> 33) as usize % bound
    }

    fn calls(&self, own: usize) -> bool {
        let rank = &self.ranks[own];
        !rank.is_dead && !rank.excluded.contains(&own) && !matches!(rank.stance.step, Step::Done { .. })
    }

    /// Until no rank has anything left to do.
    fn run(&mut self) {
        let size = self.ranks.len();
        while (0..size).any(|rank| self.calls(rank)) {
            assert!(self.now < Duration::from_secs(120), "the ranks do not settle");
            self.now += Duration::from_millis(40) / size as u32;
            let own = self.below(size);
            if self.calls(own) && self.now >= self.ranks[own].start {
                self.step(own);
            }
        }
    }

    fn step(&mut self, own: usize) {
        let (size, rest) = (self.ranks.len(), Duration::from_millis([0, 0, 30, 3000][self.below(4)]));
        let rank = &mut self.ranks[own];
        let survivors: Vec<_> = (0..size).filter(|other| !rank.excluded.contains(other)).collect();
        let mut muster = rank.muster.take().unwrap_or_else(|| {
            let index = survivors.binary_search(&own).unwrap();
            Muster::new(survivors.clone().leak(), index, List::of(&rank.excluded), rank.stance.clone(), None)
        });
        let waited = self.now - rank.start;
        let sight = |rank: usize| {
            let state = if self.ranks[rank].is_dead { State::Gone } else { State::Answers };
            Sighting { rank, state, stance: self.ranks[rank].stance.clone(), last_call: 0 }
        };
        let sightings: Vec<_> = muster.contacts(waited).into_iter().map(sight).collect();
        assert!(sightings.len() <= 3 * FAN_OUT + 1);
        let is_meeting = matches!(muster.stance.step, Step::Meeting(_));
        let rank = &mut self.ranks[own];
        if let Err(setback) = if is_meeting { muster.check(&sightings) } else { muster.advance(&sightings, waited) } {
            rank.excluded =
                (0..size).filter(|it| rank.excluded.contains(it) || setback.culprits.contains(*it)).collect();
            (rank.stance, rank.start, rank.failures) = (muster.give_up(setback), self.now + rest, rank.failures + 1);
            return;
        }
        if muster.is_complete() {
            muster.stance.step = Step::Meeting(Vec::new());
        }
        let stance = muster.stance.clone();
        (rank.stance, rank.muster) = (stance.clone(), Some(muster));
        let has_come = |&rank: &usize| {
            let Stance { round, list, step, .. } = &self.ranks[rank].stance;
            matches!(step, Step::Meeting(_)) && (*round, list) == (stance.round, &stance.list)
        };
        if survivors.iter().all(has_come) {
            survivors.iter().for_each(|&rank| self.ranks[rank].stance.step = Step::Done { last_call: 0 });
        }
    }

    fn done(&self) -> impl Iterator<Item = &Rank> {
        self.ranks.iter().filter(|rank| matches!(rank.stance.step, Step::Done { .. }))
    }
}

#[test]
fn equal_lists_succeed_at_the_first_attempt_whatever_went_before() {
    for seed in 0..40 {
        let mut all = Simulation::new(seed);
        let dead = all.below(all.ranks.len());
        all.ranks[dead].is_dead = true;
        all.ranks.iter_mut().for_each(|rank| rank.excluded = vec![dead]);
        all.run();
        assert_eq!(all.done().filter(|rank| rank.failures == 0).count(), all.ranks.len() - 1, "seed {seed}");
    }
}

#[test]
fn retries_exclude_the_dead_and_only_the_dead() {
    for seed in 0..60 {
        let mut all = Simulation::new(seed);
        let size = all.ranks.len();
        let dead = [all.below(size), all.below(size)];
        dead.iter().for_each(|&rank| all.ranks[rank].is_dead = true);
        for rank in 0..size {
            all.ranks[rank].excluded = [vec![], vec![dead[0]], vec![dead[1]]][all.below(3)].clone();
        }
        all.run();
        assert_eq!(all.done().count(), all.ranks.iter().filter(|rank| !rank.is_dead).count(), "seed {seed}");
    }
}

#[test]
fn ranks_that_disagree_about_a_live_one_settle_on_one_communicator_without_it() {
    for seed in 0..60 {
        let mut all = Simulation::new(seed);
        let size = all.ranks.len();
        let contested = all.below(2) * all.below(size);
        let accuser = (contested + 1 + all.below(size - 1)) % size;
        all.ranks[accuser].excluded = vec![contested];
        if all.below(2) == 0 {
            all.ranks[contested].excluded = vec![contested];
        }
        all.run();
        assert_eq!(all.done().filter(|rank| rank.excluded == [contested]).count(), size - 1, "seed {seed}");
    }
}
