//! Finding out how a peer left that no longer listens.
//!
//! A goodbye goes only over the trunks that its rank has, and nobody passes it on. So to a rank that calls for the
//! first time afterwards, a peer that closed or aborted looks like one that was killed, until others are asked.

#[cfg(test)]
mod tests;

use std::task::Poll;
use std::time::{Duration, Instant};

use super::Shared;
use super::inquiry::Line;
use crate::health::{Answer, Departure, Presence};
use crate::net::Interests;

/// A refusal may have taken 1.2 s to count, and a rank that is gone must be named within 2.
const PATIENCE: Duration = Duration::from_millis(300);
/// Each takes a few descriptors. Further peers count as lost at once.
pub(super) const AT_ONCE: usize = 8;

pub(super) struct Hearing {
    peer: usize,
    /// To the informants that have yet to answer.
    lines: Vec<Line>,
    deadline: Instant,
}

impl Hearing {
    pub(super) fn open(shared: &Shared, peer: usize) -> Self {
        let lines = shared.health.informants(peer).into_iter().map(|to| Line::open(shared, to, peer)).collect();
        Self { peer, lines, deadline: Instant::now() + PATIENCE }
    }

    /// When to call [`Self::advance`].
    pub(super) fn interests(&self) -> Interests<'_> {
        self.lines.iter().map(Line::interests).fold(Interests::default(), Interests::and).until([self.deadline])
    }

    /// The first informant that knows decides. If none does, the peer is lost.
    pub(super) fn advance(&mut self, shared: &Shared) -> Poll<Departure> {
        let (now, mut answers) = (Instant::now(), Vec::new());
        self.lines.retain_mut(|line| line.advance(shared).map(|answer| answers.extend(answer)).is_pending());
        match answers.into_iter().find_map(|answer| Some((departure(&answer)?, answer.bulletin))) {
            Some((how, bulletin)) => {
                // As with a goodbye, its last calls may show why it left.
                bulletin.into_iter().for_each(|bulletin| shared.health.hear_bulletin(self.peer, bulletin));
                Poll::Ready(how)
            }
            None if self.lines.is_empty() || now >= self.deadline => Poll::Ready(Departure::Lost),
            None => Poll::Pending,
        }
    }
}

fn departure(answer: &Answer) -> Option<Departure> {
    match answer.presence {
        Presence::Gone(how) => Some(how),
        // A rank may answer after an abort, and only its own host can tell when it has ceased to.
        _ => answer.bulletin.as_ref()?.activities.first()?.has_aborted.then_some(Departure::Aborted),
    }
}
