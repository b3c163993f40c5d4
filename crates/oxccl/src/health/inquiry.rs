//! Asking other ranks how they are: through their boards on this host, and through the herald on others.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Bulletin, Departure, Health, Record};
use crate::sync::lock;

const NAP: Duration = Duration::from_millis(2);
/// A little longer than the herald takes to ask others how a rank left.
const DEPARTURE_PATIENCE: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Presence {
    /// Also after a failure or an abort, until it drops its communicator.
    Answers,
    Silent,
    Gone(Departure),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub presence: Presence,
    /// Of a rank that does not answer, the last that is known.
    pub bulletin: Option<Bulletin>,
}

/// The last bulletin that came from a rank on another host, and how many have.
pub(super) struct Heard {
    count: u32,
    bulletin: Bulletin,
}

/// Watches whether a peer answers, by a clock of the caller's.
pub(crate) struct Vigil {
    answers: u32,
    /// When the first question was put that has had no answer, and the last.
    unanswered: Duration,
    asked: Duration,
}

impl Vigil {
    pub(crate) fn begin(health: &Health, peer: usize, now: Duration) -> Self {
        let vigil = Self { answers: health.answers(peer), unanswered: now, asked: now };
        health.ask(peer);
        vigil
    }

    /// Asks again if `period` has passed, and says for how long the peer has been silent.
    pub(crate) fn keep(&mut self, health: &Health, peer: usize, now: Duration, period: Duration) -> Duration {
        let (has_answered, is_due) = (health.answers(peer) != self.answers, now - self.asked >= period);
        if has_answered && is_due {
            *self = Self::begin(health, peer, now);
        } else if is_due {
            self.asked = now;
            health.ask(peer);
        }
        if has_answered { Duration::ZERO } else { now - self.unanswered }
    }
}

impl Health {
    /// A fresh answer from each of `ranks` that gives one within `patience`. This uses few sockets at a time, and works
    /// after a failure or an abort.
    pub(crate) fn inquire(&self, ranks: &[usize], patience: Duration) -> Vec<Answer> {
        let deadline = Instant::now() + patience;
        let edition = |rank| self.board(rank).map(|board| board.bulletin.edition() | 1);
        let editions: Vec<_> = ranks.iter().map(|&rank| edition(rank)).collect();
        let (near, far): (Vec<_>, Vec<_>) = ranks.iter().partition(|&&rank| self.board(rank).is_some());
        near.iter().for_each(|&rank| self.ask(rank));
        let mut from_afar = self.herald().map(|herald| herald.inquire(&far, deadline)).unwrap_or_default().into_iter();

        let answer = |(&rank, before): (&usize, Option<u32>)| {
            if before.is_none() {
                let known = self.answer_for(rank);
                let Some(Answer { presence, bulletin }) = from_afar.next() else { return known };
                return Answer { presence, bulletin: bulletin.or(known.bulletin) };
            }
            let is_awaited = || rank != self.rank && self.ending(rank).is_none() && edition(rank) == before;
            while is_awaited() && Instant::now() < deadline {
                thread::sleep(NAP);
            }
            let (has_posted, mut answer) = (edition(rank) != before, self.answer_for(rank));
            if has_posted && answer.presence == Presence::Silent {
                answer.presence = Presence::Answers;
            }
            answer
        };
        ranks.iter().zip(editions).map(answer).collect()
    }

    /// What is known of `rank` without asking it.
    pub(crate) fn answer_for(&self, rank: usize) -> Answer {
        match self.ending(rank) {
            None if rank == self.rank => Answer { presence: Presence::Answers, bulletin: Some(self.bulletin()) },
            ending => {
                Answer { presence: ending.map_or(Presence::Silent, Presence::Gone), bulletin: self.bulletin_of(rank) }
            }
        }
    }

    /// How `rank` left, if it is known to answer no more.
    pub(crate) fn ending(&self, rank: usize) -> Option<Departure> {
        let has_ended = self.board(rank).is_some_and(|board| board.life.has_ended());
        match self.departure(rank) {
            Some(Departure::Aborted) if !has_ended => None,
            departure => departure.or(has_ended.then_some(Departure::Lost)),
        }
    }

    /// How `peer`, which is gone, left. If only an [inquiry](Self::inquire) has found it gone, this takes a moment.
    pub(super) fn await_departure(&self, peer: usize) -> Departure {
        if let Some(herald) = self.herald().filter(|_| self.board(peer).is_none() && !self.is_gone(peer)) {
            // The call for a trunk is refused, and the herald then finds out why.
            herald.ask(peer);
            let deadline = Instant::now() + DEPARTURE_PATIENCE;
            while !self.has_stopped(peer) && Instant::now() < deadline {
                thread::sleep(NAP);
            }
        }
        self.departure(peer).unwrap_or(Departure::Lost)
    }

    /// Has `peer` send or post a bulletin soon.
    pub(super) fn ask(&self, peer: usize) {
        match self.board(peer) {
            Some(board) => board.wanted.store(1, Relaxed),
            None => _ = self.herald().inspect(|herald| herald.ask(peer)),
        }
    }

    /// Changes whenever `peer` shows that it is running.
    fn answers(&self, peer: usize) -> u32 {
        match self.board(peer) {
            Some(board) => board.beats.load(Relaxed),
            None => lock(&self.heard).get(&peer).map_or(0, |heard| heard.count),
        }
    }

    /// Keeps what a peer on the network has sent.
    pub(crate) fn hear_bulletin(&self, peer: usize, bulletin: Bulletin) {
        if self.board(peer).is_none() && bulletin.is_from(peer, self.ranks) {
            let count = self.answers(peer).wrapping_add(1);
            lock(&self.heard).insert(peer, Heard { count, bulletin });
            lock(&self.unread).insert(peer);
        }
    }

    /// The last that is known.
    pub(super) fn bulletin_of(&self, peer: usize) -> Option<Bulletin> {
        match self.board(peer) {
            Some(board) => board.bulletin.read().filter(|bulletin: &Bulletin| bulletin.is_from(peer, self.ranks)),
            None => lock(&self.heard).get(&peer).map(|heard| heard.bulletin.clone()),
        }
    }

    /// The recent collectives of `rank`, as far as they are known.
    pub(super) fn records_of(&self, rank: usize) -> Vec<Record> {
        if rank == self.rank {
            return self.own_records();
        }
        let mut records = self.bulletin_of(rank).map(|bulletin| bulletin.records).unwrap_or_default();
        records.extend(self.board(rank).into_iter().flat_map(|board| board.records.collectives()));
        records
    }
}
