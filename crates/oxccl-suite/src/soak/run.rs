//! One rank's part in a round.
//!
//! Every rank takes every step, also after a failure, when the calls on that communicator fail at once. So nobody
//! waits on one communicator for a survivor that has given up on another.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use oxccl::{Calls, Communicator, Result};

use super::census::Census;
use super::discord::Discord;
use super::round::{Place, Round, Trouble};
use super::team::Team;
use super::verdict::{Complaint, Source};
use crate::harness::{Fault, Rank};

pub fn run(rank: &Rank, round: &Round) {
    if rank.rank == 0 {
        eprintln!("{round:?}");
    }
    Census::around(rank, || Run { rank, round }.all());
}

struct Run<'a> {
    rank: &'a Rank<'a>,
    round: &'a Round,
}

impl Run<'_> {
    fn all(&self) {
        let Self { rank, round } = *self;
        rank.note("joining");
        let world =
            Team::new(rank, rank.try_join(&round.config(rank)).unwrap(), (0..rank.ranks).collect(), round.choice);
        let half = world.split(rank, round.random("half", 0)).unwrap();
        rank.meet();
        self.take_steps(&world, &half);
        let is_victim = round.victims.contains(&rank.rank);
        if round.trouble == Trouble::Leave && is_victim {
            return rank.mark_fault();
        }
        if round.trouble.is_discord() {
            let Discord { usual, odd, .. } = Discord::new(round, rank.ranks);
            if is_victim {
                rank.mark_fault();
            }
            self.attempt(&world, Source::Calls, || {
                world.run(rank, if is_victim { odd } else { usual }, round.random("odd", 0))
            });
        }
        rank.note("the last barrier");
        // All may enter the first before any has found the fault, and a rank whose results are right may learn later.
        let barriers = || world.comm.barrier().and_then(|()| world.comm.barrier());
        let has_passed = self.attempt(&world, Source::Calls, barriers).is_some();
        assert_eq!(has_passed, round.trouble.is_harmless(), "whether the last barrier was passed");
        if !is_victim {
            self.go_on(world);
        }
        rank.note("dropping");
    }

    /// Holds an error to the round's trouble.
    fn attempt<T>(&self, team: &Team, source: Source, calls: impl FnOnce() -> Result<T>) -> Option<T> {
        let (start, rank, members) = (Instant::now(), self.rank.rank, &team.members[..]);
        let judge = |error| {
            let delay = self.rank.since_fault().map(|since| since.min(start.elapsed()));
            Complaint { error: &error, rank, members, delay, source }.judge(self.round).unwrap();
        };
        calls().map_err(judge).ok()
    }

    /// On the saboteur, this returns only after the trouble.
    fn take_steps(&self, world: &Team, half: &Team) {
        let Self { rank, round } = *self;
        thread::scope(|threads| {
            let (cue, await_cue) = mpsc::channel();
            let saboteur = (rank.rank == round.saboteur)
                .then(|| threads.spawn(move || await_cue.recv().map(|()| self.sabotage([world, half]))));
            for (index, place) in round.steps.iter().enumerate() {
                if index == round.moment.0 && saboteur.is_some() {
                    if round.trouble == Trouble::Leave {
                        break;
                    }
                    cue.send(()).unwrap();
                }
                let step = |team: &Team| {
                    let source = if *place == Place::Fresh { Source::Offspring } else { Source::Calls };
                    self.attempt(team, source, || team.step(rank, round.random("step", index)))
                };
                match place {
                    Place::World => step(world),
                    Place::Half => step(half),
                    Place::Fresh => {
                        rank.note(format_args!("splitting in step {index}"));
                        let fresh =
                            self.attempt(world, Source::Split, || world.split(rank, round.random("split", index)));
                        fresh.and_then(|fresh| step(&fresh))
                    }
                };
            }
            drop(cue);
            saboteur.map(|saboteur| saboteur.join().unwrap());
        });
    }

    fn sabotage(&self, teams: [&Team; 2]) {
        let Self { rank, round } = *self;
        thread::sleep(round.moment.1);
        match round.trouble {
            Trouble::Pause => {
                let mut random = round.random("pause", 0);
                let victims = if random.one_in(3) { (0..rank.ranks).collect() } else { vec![rank.rank] };
                rank.inflict(Fault::Pause(Duration::from_millis(random.below(400) as u64)), &victims);
            }
            Trouble::Kill => rank.die(),
            Trouble::Stop => rank.inflict(Fault::Stop, &[rank.rank]),
            Trouble::Exit => {
                rank.mark_fault();
                // SAFETY: ends the process, and runs nothing.
                unsafe { libc::_exit(0) }
            }
            Trouble::Abort => {
                rank.mark_fault();
                teams.iter().for_each(|team| team.comm.abort());
            }
            Trouble::Nothing | Trouble::Leave | Trouble::Mismatch | Trouble::Skip => {}
        }
    }

    /// The survivors shrink, sometimes grow, and work as if nothing had happened.
    fn go_on(&self, mut team: Team) {
        let Self { rank, round } = *self;
        let mut random = round.random("recovery", 0);
        let (wakes_early, grows) = (random.one_in(2), random.one_in(3));
        let wake = |is_time: bool| {
            if is_time && round.trouble == Trouble::Stop {
                rank.meet_without(&round.victims);
                rank.inflict(Fault::Continue, &round.victims);
            }
        };
        wake(wakes_early);
        if !round.victims.is_empty() {
            rank.note("shrinking");
            let is_named = round.victims.len() == 1 && !round.trouble.is_discord();
            let exclude = (!is_named || round.random("exclude", rank.rank).one_in(2)).then_some(&round.victims[..]);
            let survivors = (0..rank.ranks).filter(|rank| !round.victims.contains(rank)).collect();
            team = Team::new(rank, team.comm.shrink(exclude).unwrap(), survivors, round.choice);
        }
        wake(!wakes_early);
        team.step(rank, random).unwrap();
        if grows {
            self.grow(&team);
        }
    }

    /// The newcomer is a second thread of a survivor.
    fn grow(&self, team: &Team) {
        let Self { rank, round } = *self;
        rank.note("growing");
        let (size, sponsor) = (team.members.len(), round.random("sponsor", 0).pick(&team.members));
        let work = |comm: Result<Communicator>| {
            let grown = Team::new(rank, comm.unwrap(), [&team.members[..], &[sponsor]].concat(), round.choice);
            grown.step(rank, round.random("grown", 0)).unwrap();
        };
        let id = (rank.rank == sponsor).then(|| team.comm.unique_id().unwrap());
        thread::scope(|threads| {
            let join = |id| threads.spawn(move || work(Communicator::join(&id, size, size + 1, &round.config(rank))));
            let newcomer = id.map(join);
            work(team.comm.grow(size + 1, id.as_ref()));
            if let Some(newcomer) = newcomer {
                newcomer.join().unwrap();
            }
        });
    }
}
