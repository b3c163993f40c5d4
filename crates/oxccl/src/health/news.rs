//! What ranks on other hosts must be told, since they do not share the roster.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{Answer, Health, Verdict};

/// How a rank left its communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Departure {
    Closed = 1,
    Aborted = 2,
    /// Its process or its connections ended without a goodbye.
    Lost = 3,
}

impl Departure {
    pub(super) fn from_code(code: u32) -> Option<Self> {
        [Self::Closed, Self::Aborted, Self::Lost].into_iter().find(|&departure| departure as u32 == code)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum News {
    /// The sender has.
    Left(Departure),
    Failed(Verdict),
}

impl News {
    /// Whether it blames a rank for silence. To a host that cannot receive, all others are silent.
    pub(crate) fn rests_on_silence(&self) -> bool {
        matches!(
            self,
            Self::Failed(Verdict::Unresponsive { .. } | Verdict::Unreachable { .. } | Verdict::Timeout { .. })
        )
    }
}

/// Deals with ranks on the network.
pub(crate) trait Herald: Send + Sync {
    /// Passes news to the peers that this rank is connected to, now or later. They pass failures on in turn.
    fn tell(&self, news: News);

    /// Waits briefly until all news is with the kernel, since the process may be about to exit.
    fn flush(&self);

    /// Asks for a bulletin, which [`Health::hear_bulletin`] gets. The connection is kept.
    fn ask(&self, peer: usize);

    /// Asks each of `ranks` over a connection of its own, which is not kept.
    fn inquire(&self, ranks: &[usize], deadline: Instant) -> Vec<Answer>;

    /// What has been tried, if `peer` is being called and nothing has taken the call.
    fn trouble_calling(&self, peer: usize) -> Option<String>;
}

impl Health {
    /// The ranks on other hosts that this one keeps in touch with, whether or not its calls deal with them. Hosts form
    /// a ring and a hypercube, so that a failure reaches all in few steps, around any one that is lost.
    pub(crate) fn overlay(&self) -> impl Iterator<Item = usize> {
        let (count, own, place) = (self.hosts.count(), self.hosts.of(self.rank), self.hosts.local_rank(self.rank));
        let cube = (0..usize::BITS - count.leading_zeros()).map(|bit| own ^ 1 << bit);
        let mut hosts: Vec<_> = cube.chain([(own + 1) % count, (own + count - 1) % count]).collect();
        hosts.sort_unstable();
        hosts.dedup();
        hosts.into_iter().filter(move |&host| host != own && host < count).filter_map(move |host| {
            let members = self.hosts.members(host);
            // A host's second rank stands in for its first, even towards a host that has only one.
            members.get(place).or(members.first().filter(|_| place == 1)).copied()
        })
    }
}
