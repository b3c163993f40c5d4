//! Watching a few ranks of a communicator while a new one is made of them.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::Stance;
use crate::bootstrap::{Cancel, Stage};
use crate::health::{Bulletin, Health, Presence};
use crate::{Error, Result};

/// How long a look waits for ranks that do not answer: at first, and once some have not, as they may only be far away.
/// An abort takes as long to be noticed.
const PATIENCE: [Duration; 2] = [Duration::from_millis(300), Duration::from_millis(600)];
const PAUSES: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(200)];
/// Of the time between two looks no more counts, since this rank itself may have been stopped.
const LONGEST_GAP: Duration = Duration::from_secs(1);

/// What a look has shown of one rank.
#[derive(Clone, Debug)]
pub(crate) struct Sighting {
    pub rank: usize,
    pub state: State,
    /// Unless it answers, its last that is known.
    pub stance: Stance,
    pub last_call: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Answers,
    Silent,
    /// It has been silent for the peer timeout.
    Unresponsive,
    Gone,
}

pub(crate) struct Lookout<'a> {
    health: &'a Health,
    /// How long it has watched.
    pub waited: Duration,
    last_look: Instant,
    /// What `waited` was when each silent rank was first asked in vain.
    silent_since: BTreeMap<usize, Duration>,
}

impl<'a> Lookout<'a> {
    pub(crate) fn new(health: &'a Health) -> Self {
        Self { health, waited: Duration::ZERO, last_look: Instant::now(), silent_since: BTreeMap::new() }
    }

    pub(crate) fn look(&mut self, ranks: &[usize]) -> Vec<Sighting> {
        let answers = self.health.inquire(ranks, PATIENCE[usize::from(!self.silent_since.is_empty())]);
        self.waited += std::mem::replace(&mut self.last_look, Instant::now()).elapsed().min(LONGEST_GAP);
        let sightings = ranks.iter().zip(answers).map(|(&rank, answer)| {
            let since = self.silent_since.remove(&rank).unwrap_or(self.waited);
            let state = match answer.presence {
                Presence::Answers => State::Answers,
                Presence::Gone(_) => State::Gone,
                Presence::Silent => {
                    self.silent_since.insert(rank, since);
                    if self.waited - since < self.health.limits.peer_timeout {
                        State::Silent
                    } else {
                        State::Unresponsive
                    }
                }
            };
            let bulletin = answer.bulletin.as_ref();
            let stance = bulletin.map(|bulletin| Stance::decode(&bulletin.stance)).unwrap_or_default();
            let last_call = bulletin.map_or(0, last_call);
            Sighting { rank, state, stance, last_call }
        });
        sightings.collect()
    }

    /// How long to rest before the next look: in proportion to the wait so far, so that it adds little to it.
    pub(crate) fn pause(&self) -> Duration {
        (self.waited / 8).clamp(PAUSES[0], PAUSES[1])
    }

    /// Runs `meet`, and cancels it once `check` fails, or `judge` does on what it is shown of `ranks`. A look can
    /// block and a meeting must not, so another thread looks.
    pub(crate) fn guard<T>(
        &mut self,
        ranks: &[usize],
        mut judge: impl FnMut(&[Sighting]) -> Result<()> + Send,
        check: Cancel,
        meet: impl FnOnce(Cancel) -> Result<T>,
    ) -> Result<T> {
        let (verdict, has_joined) = (&OnceLock::new(), &AtomicBool::new(false));
        let (stop, stopped) = mpsc::channel::<()>();
        let watch = move || {
            while stopped.recv_timeout(PAUSES[1]) == Err(RecvTimeoutError::Timeout) {
                let mut sightings = self.look(ranks);
                // A rank may rightly have finished and left. The store below comes before any rank can finish.
                sightings.retain(|sighting| sighting.state != State::Gone || !has_joined.load(SeqCst));
                if let Err(error) = judge(&sightings) {
                    return drop(verdict.set(error));
                }
            }
        };
        let cancel = |stage| {
            has_joined.fetch_or(stage == Stage::Exchanging, SeqCst);
            check(stage)?;
            verdict.get().cloned().map_or(Ok(()), Err)
        };
        thread::scope(|scope| {
            let thread = thread::Builder::new().name("oxccl-lookout".into());
            let thread = thread.spawn_scoped(scope, watch).map_err(Error::system("start a thread"))?;
            let outcome = meet(&cancel);
            drop(stop);
            // The scope alone would wait only for the closure, and leave the thread's stack behind.
            drop(thread.join());
            outcome
        })
    }
}

/// The number of a rank's last collective.
pub(crate) fn last_call(bulletin: &Bulletin) -> u64 {
    bulletin.records.last().map_or(0, |record| record.number())
}
