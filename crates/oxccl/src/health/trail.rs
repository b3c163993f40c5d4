//! Who waits for whom, from one rank to the cause.
//!
//! No rank sees all the others. Each puts its own wait in front of the trail of the rank that it waits for, which may
//! lead through communicators that it is not in. A rank that finds its own wait there is on a cycle.

use std::fmt;

use oxccl_plan::Kind::{Recv, Send};
use serde::{Deserialize, Serialize};

use super::Record;

const MOST_HOPS: usize = 8;
/// Room for the longest account of what a rank is doing.
const END_BYTES: usize = 512;

/// One rank's wait for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hop {
    pub communicator: u64,
    pub rank: usize,
    pub call: Record,
    pub peer: usize,
    /// Whether a thread or a stream is held up.
    pub blocks: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Trail {
    /// A long trail keeps its ends, and the hops between that sort lowest.
    pub hops: Vec<Hop>,
    /// How many of the last hops form a cycle.
    looped: usize,
    /// What the last hop's peer is doing, in words that follow its name.
    end: String,
}

impl Hop {
    fn is_in_call_of(&self, other: &Self) -> bool {
        self.communicator == other.communicator && self.call.number() != 0 && self.call == other.call
    }

    /// True of one communicator's collectives, whose numbers order them, and of a send and its receive.
    pub(crate) fn cannot_deadlock_with(&self, others: &[Self]) -> bool {
        let kind = |hop: &Self| hop.call.0.kind();
        let is_pair = |other| matches!([kind(self), kind(other)], [Some(Send), Some(Recv)] | [Some(Recv), Some(Send)]);
        let are_collectives = others.iter().chain([self]).all(|hop| hop.call.is_comparable());
        let is_one_call = others.iter().all(|other| other.is_in_call_of(self));
        others.iter().all(|other| other.communicator == self.communicator)
            && (are_collectives || is_one_call || matches!(others, [other] if is_pair(other)))
    }
}

impl Trail {
    /// `hop`, whose peer does not wait itself.
    pub(super) fn ending(hop: Hop, end: String) -> Self {
        Self { hops: vec![hop], looped: 0, end }
    }

    /// `hop`, and then its peer's trail, if that explains the wait. A peer's asynchronous call does not, unless it is
    /// the same one.
    pub(super) fn through(hop: Hop, rest: &Self) -> Option<Self> {
        rest.hops.first().filter(|next| next.blocks || next.is_in_call_of(&hop))?;
        let is_own =
            |other: &Hop| (other.communicator, other.rank, other.call) == (hop.communicator, hop.rank, hop.call);
        let mut trail = rest.clone();
        if let Some(own) = trail.hops.iter().position(is_own) {
            trail.hops.truncate(own);
            (trail.looped, trail.end) = match hop.cannot_deadlock_with(&trail.hops) {
                true => (0, "has made the matching call, so messages are slow or being lost".into()),
                false => (own + 1, String::new()),
            };
        }
        trail.hops.insert(0, hop);
        trail.shorten();
        Some(trail)
    }

    /// The lowest hop of a cycle is never dropped, so its rank finds the cycle, however long that is.
    fn shorten(&mut self) {
        while self.hops.len() > MOST_HOPS {
            let inner = 1..self.hops.len() - 1;
            let dropped = inner.max_by_key(|&at| (self.hops[at].communicator, self.hops[at].rank)).unwrap_or(1);
            self.looped -= usize::from(self.hops.len() - dropped <= self.looped);
            self.hops.remove(dropped);
        }
    }

    pub(crate) fn is_cycle(&self) -> bool {
        self.looped > 0
    }

    /// The ranks of `communicator` that are known to be on the cycle, in order. If that lies wholly in others, the one
    /// that leads there.
    pub(super) fn cycle(&self, communicator: u64) -> Vec<usize> {
        let hops = self.hops.iter().rev().take(self.looped).filter(|hop| hop.communicator == communicator);
        let mut ranks: Vec<_> = hops.flat_map(|hop| [hop.rank, hop.peer]).collect();
        ranks.sort_unstable();
        ranks.dedup();
        if ranks.is_empty() && self.is_cycle() { self.late_rank().into_iter().collect() } else { ranks }
    }

    /// The last rank that the trail reaches before it leaves the first hop's communicator.
    pub(super) fn late_rank(&self) -> Option<usize> {
        let hops = self.hops.iter().take_while(|hop| hop.communicator == self.hops[0].communicator);
        hops.last().map(|hop| hop.peer)
    }

    pub(super) fn is_sound(&self) -> bool {
        self.hops.len() <= MOST_HOPS && self.looped <= self.hops.len() && self.end.len() <= END_BYTES
    }
}

impl fmt::Display for Trail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(last) = self.hops.last() else { return Ok(()) };
        for (at, Hop { communicator, rank, call, peer, .. }) in self.hops.iter().enumerate() {
            match at.checked_sub(1).map(|before| &self.hops[before]) {
                None => write!(f, "rank {rank}"),
                Some(before) if before.communicator != *communicator => {
                    write!(f, "; that one, as rank {rank} of communicator {communicator:016x},")
                }
                Some(before) if before.peer == *rank => write!(f, "; rank {rank}"),
                Some(_) => write!(f, "; further on, rank {rank}"),
            }?;
            match peer == rank {
                true => return write!(f, " waits in {call} for its own GPU or CPU"),
                false => write!(f, " waits in {call} for rank {peer}")?,
            }
        }
        match self.is_cycle() {
            true => f.write_str(", which closes a cycle"),
            false => write!(f, "; rank {} {}", last.peer, self.end),
        }
    }
}

#[cfg(test)]
mod tests {
    use oxccl_plan::Kind;

    use super::*;
    use crate::call::Signature;

    /// The trails once all have settled, given whom each rank waits for.
    fn settle(peers: &[Option<usize>], number: u64) -> Vec<Trail> {
        let call = Record(Signature { number, count: 1, terms: if number == 0 { Kind::Send as u64 } else { 0 } });
        let mut trails = vec![Trail::default(); peers.len()];
        for _ in 0..3 * peers.len() {
            let next = |(rank, peer): (usize, &Option<usize>)| {
                let Some(peer) = *peer else { return Trail::default() };
                let hop = Hop { communicator: 1, rank, call, peer, blocks: true };
                Trail::through(hop, &trails[peer]).unwrap_or_else(|| Trail::ending(hop, "is idle".into()))
            };
            trails = peers.iter().enumerate().map(next).collect();
        }
        assert!(trails.iter().all(Trail::is_sound));
        trails
    }

    #[test]
    fn a_chain_of_any_length_leads_to_the_late_rank() {
        for ranks in [2, 5, 50] {
            let peers: Vec<_> = (1..ranks).map(Some).chain([None]).collect();
            for trail in &settle(&peers, 1)[..ranks - 1] {
                assert_eq!((trail.late_rank(), trail.is_cycle()), (Some(ranks - 1), false));
                assert!(trail.to_string().ends_with(&format!("; rank {} is idle", ranks - 1)), "{trail}");
            }
        }
    }

    #[test]
    fn a_cycle_of_any_length_is_found_and_holds_no_bystander() {
        for ranks in [3, 6, 50] {
            // Rank 0 only leads to the cycle.
            let peers: Vec<_> = (1..ranks).chain([1]).map(Some).collect();
            for trail in settle(&peers, 0) {
                assert!(trail.is_cycle() && !trail.cycle(1).contains(&0), "{trail}");
                assert!(ranks > MOST_HOPS || trail.cycle(1) == Vec::from_iter(1..ranks), "{trail}");
            }
        }
    }

    #[test]
    fn calls_that_only_a_lost_message_can_hold_up_form_no_cycle() {
        for (calls, is_cycle) in [
            ([(7, Kind::Barrier), (7, Kind::Barrier)], false),
            ([(7, Kind::Barrier), (8, Kind::Barrier)], false),
            ([(0, Send), (0, Recv)], false),
            ([(0, Recv), (0, Recv)], true),
            ([(7, Kind::Barrier), (0, Recv)], true),
        ] {
            let [first, second] = [0, 1].map(|rank| {
                let call = Record(Signature { number: calls[rank].0, count: 1, terms: calls[rank].1 as u64 });
                Hop { communicator: 1, rank, call, peer: 1 - rank, blocks: true }
            });
            let trail = Trail::through(second, &Trail::ending(first, String::new())).unwrap();
            assert_eq!(Trail::through(first, &trail).unwrap().is_cycle(), is_cycle, "{calls:?}");
        }
    }
}
