//! What a seed decides: the job, its settings, and what goes wrong when.

use std::time::Duration;

use oxccl::{Config, NetworkSpeed};

use crate::harness::{Layout, Rank};
use crate::property::Choice;
use crate::random::Random;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Nothing,
    /// Of one process or of all, for less than the peer timeout.
    Pause,
    Kill,
    /// For longer than the peer timeout.
    Stop,
    /// The process exits, with its calls under way.
    Exit,
    /// From a second thread.
    Abort,
    /// The rank drops its communicators between two calls.
    Leave,
    Mismatch,
    Skip,
}

impl Trouble {
    /// Whether it takes all ranks of a process.
    pub fn takes_a_process(self) -> bool {
        matches!(self, Self::Kill | Self::Stop | Self::Exit)
    }

    pub fn is_harmless(self) -> bool {
        matches!(self, Self::Nothing | Self::Pause)
    }

    pub fn is_discord(self) -> bool {
        matches!(self, Self::Mismatch | Self::Skip)
    }
}

/// The communicator that takes a step's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    World,
    /// One that was split off at the start.
    Half,
    /// One that is split off for this step.
    Fresh,
}

#[derive(Clone, Debug)]
pub struct Round {
    pub seed: u64,
    pub layout: Layout,
    pub choice: Choice,
    pub trouble: Trouble,
    /// The rank that brings the trouble about.
    pub saboteur: usize,
    /// The ranks that the others go on without.
    pub victims: Vec<usize>,
    pub steps: Vec<Place>,
    /// The trouble comes so long after the saboteur has reached this step.
    pub moment: (usize, Duration),
}

impl Round {
    pub fn new(seed: u64) -> Self {
        use Trouble::*;
        let mut random = Random::new(seed, 0);
        let trouble = random.pick(&[Nothing, Pause, Kill, Kill, Stop, Exit, Abort, Leave, Mismatch, Mismatch, Skip]);
        let (layout, processes) = layout(&mut random, trouble.takes_a_process());
        let saboteur = random.below(processes.len());
        let is_victim = |&rank: &usize| match trouble {
            _ if trouble.takes_a_process() => processes[rank] == processes[saboteur],
            _ => rank == saboteur && !trouble.is_harmless(),
        };
        let choice = if random.one_in(2) { Choice::Automatic } else { random.pick(&Vec::from_iter(Choice::all())) };
        let mut steps: Vec<Place> = (0..1 + random.below(16))
            .map(|_| match random.below(12) {
                0 => Place::Fresh,
                1..4 => Place::Half,
                _ => Place::World,
            })
            .collect();
        let limit = 10 << random.below(10);
        let moment = (random.below(steps.len()), Duration::from_micros(random.below(limit) as u64));
        if trouble.is_discord() {
            steps.truncate(moment.0);
        }
        let victims = (0..processes.len()).filter(is_victim).collect();
        Self { seed, layout, choice, trouble, saboteur, victims, steps, moment }
    }

    /// Choices that all ranks make alike, for a `purpose` of their own.
    pub fn random(&self, purpose: &str, index: usize) -> Random {
        Random::new(purpose.bytes().fold(self.seed, |seed, byte| Random::new(seed, byte.into()).bits()), index)
    }

    pub fn config(&self, rank: &Rank) -> Config {
        let (mut config, mut random) = (rank.config(), self.random("settings", 0));
        self.choice.configure(&mut config);
        config.shared_memory &= !random.one_in(8);
        config.zero_copy = !self.random("zero copy", rank.rank).one_in(5);
        config.first_call = random.pick(&[1, 1, (1 << 31) - 5, (1 << 32) - 5]);
        config.peer_timeout = Duration::from_secs(if self.trouble == Trouble::Stop { 2 } else { 20 });
        let speed = NetworkSpeed::new(Duration::from_micros(1 << random.below(9)), 1_000_000_000 << random.below(8));
        config.network = (!random.one_in(8)).then_some(speed);
        config
    }
}

/// Also says which process each rank is in.
fn layout(random: &mut Random, needs_two_processes: bool) -> (Layout, Vec<usize>) {
    let ranks = random.pick(&[2, 3, 3, 3, 4, 4, 4, 5, 5, 6, 7, 9]);
    let hosts = random.pick(&[1, 1, 2, 2, 3, ranks]);
    let apart_in_four = random.pick(&[0, 2, 4, 4]);
    let sure_gap = needs_two_processes.then(|| 1 + random.below(ranks - 1));
    let (mut text, mut processes) = (String::new(), Vec::new());
    for rank in 0..ranks {
        if rank > 0 && (sure_gap == Some(rank) || random.below(4) < apart_in_four) {
            text.push(' ');
        }
        processes.push(text.matches(' ').count());
        text.push(char::from(b'a' + random.below(hosts) as u8));
    }
    let layout = match hosts {
        1 if random.one_in(4) => Layout::Separated(text.leak()),
        1 => Layout::Mixed(Vec::from_iter(text.split(' ').map(str::len)).leak()),
        _ => Layout::Hosts(text.leak()),
    };
    (layout, processes)
}
