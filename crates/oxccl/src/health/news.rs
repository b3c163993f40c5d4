//! What ranks on other hosts must be told, since they do not share the roster.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{Answer, Verdict};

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
    /// The sender has left. Unlike a failure, this is not passed on.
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

    /// Asks for a bulletin, which [`hear_bulletin`](super::Health::hear_bulletin) gets. The connection is kept.
    fn ask(&self, peer: usize);

    /// Asks each of `ranks` over a connection of its own, which is not kept.
    fn inquire(&self, ranks: &[usize], deadline: Instant) -> Vec<Answer>;

    /// What has been tried, if `peer` is being called and nothing has taken the call.
    fn trouble_calling(&self, peer: usize) -> Option<String>;
}
