//! Which ranks on different hosts keep in touch, whether or not their calls deal with each other.

use oxccl_plan::Hosts;

use super::Health;

/// How many of a rank's own host are asked what became of it, and how many of its overlay.
const INFORMANTS: usize = 2;

impl Health {
    /// The ranks on other hosts that this one keeps in touch with.
    pub(crate) fn overlay(&self) -> impl Iterator<Item = usize> {
        overlay(&self.hosts, self.rank)
    }

    /// A few ranks that would know how `peer` left. None if it is of this host, whose roster says all that is known.
    pub(crate) fn informants(&self, peer: usize) -> Vec<usize> {
        if self.board(peer).is_some() {
            return Vec::new();
        }
        let may_answer = |&rank: &usize| rank != peer && rank != self.rank && self.ending(rank).is_none();
        let at_home = self.hosts.members(self.hosts.of(peer)).iter().copied().filter(may_answer).take(INFORMANTS);
        at_home.chain(overlay(&self.hosts, peer).filter(may_answer).take(INFORMANTS)).collect()
    }
}

/// Hosts form a ring and a hypercube, so that a failure reaches all in few steps, around any one that is lost.
fn overlay(hosts: &Hosts, rank: usize) -> impl Iterator<Item = usize> {
    let (count, own, place) = (hosts.count(), hosts.of(rank), hosts.local_rank(rank));
    let cube = (0..usize::BITS - count.leading_zeros()).map(|bit| own ^ 1 << bit);
    let mut others: Vec<_> = cube.chain([(own + 1) % count, (own + count - 1) % count]).collect();
    others.sort_unstable();
    others.dedup();
    others.into_iter().filter(move |&host| host != own && host < count).filter_map(move |host| {
        let members = hosts.members(host);
        // A host's second rank stands in for its first, even towards a host that has only one.
        members.get(place).or(members.first().filter(|_| place == 1)).copied()
    })
}
