//! The calls that have stopped moving, and what the monitor does about them as time goes by.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::monitor::TICK;
use super::trail::Hop;
use super::{Bulletin, Cause, Health, Record, Stall, Trail, Vigil, Wait};

/// Awaited ranks are asked at every tick at first, and later this often.
const ASKING_PERIOD: Duration = Duration::from_millis(250);
/// From now on, a rank that has not answered is said not to.
const SILENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Stalls {
    /// The one that holds the rank up most comes first.
    calls: Vec<Unfinished>,
    /// For each rank that a stalled call waits for, with how long it has been silent.
    vigils: BTreeMap<usize, (Vigil, Duration)>,
    /// A collective that its stream has not got to, and since when. It is only shown: the program's own kernels may
    /// take as long as they like.
    queued: Option<(Record, Duration)>,
}

struct Unfinished {
    wait: Wait,
    /// When it was first seen where it is.
    since: Duration,
    is_reported: bool,
}

impl Stalls {
    pub(super) fn update(&mut self, waits: impl Iterator<Item = Wait>, queued: Option<Record>, now: Duration) {
        let follow = |wait: Wait| {
            let before = self.calls.iter().find(|old| (old.wait.call, old.wait.progress) == (wait.call, wait.progress));
            let (since, is_reported) = before.map_or((now, false), |old| (old.since, old.is_reported));
            Unfinished { wait, since, is_reported }
        };
        self.calls = waits.map(follow).collect();
        self.calls.sort_by_key(|call| (call.since == now, Reverse(call.wait.blocks), call.since));
        // A stream's wait for a peer explains why later calls are queued.
        let queued = queued.filter(|_| self.calls.iter().all(|call| !call.wait.blocks || call.wait.peers.is_empty()));
        self.queued = queued.map(|call| self.queued.filter(|&(old, _)| old == call).unwrap_or((call, now)));
    }

    pub(super) fn awaited(&self) -> impl Iterator<Item = usize> {
        self.vigils.keys().copied()
    }

    /// Asks after the awaited ranks, warns of a long wait, and says if the communicator must fail.
    pub(super) fn examine(&mut self, health: &Health, now: Duration) -> Result<(), Cause> {
        let stalled = || self.calls.iter().filter(|call| call.since < now);
        let awaited: BTreeSet<_> = stalled().flat_map(|call| &call.wait.peers).copied().collect();
        let longest = stalled().map(|call| now - call.since).max().unwrap_or_default();
        self.vigils.retain(|peer, _| awaited.contains(peer));
        for peer in awaited {
            let (vigil, silence) = self.vigils.entry(peer).or_insert_with(|| (Vigil::begin(health, peer, now), now));
            *silence = vigil.keep(health, peer, now, (longest / 16).clamp(TICK, ASKING_PERIOD));
            if *silence >= health.limits.peer_timeout {
                return Err(match health.herald().and_then(|herald| herald.trouble_calling(peer)) {
                    Some(reason) => Cause::Unreachable { peer, reason },
                    None => Cause::Unresponsive { peer, after: health.limits.peer_timeout },
                });
            }
        }
        let mut warnings = Vec::new();
        for at in 0..self.calls.len() {
            let (call, waited) = (&self.calls[at], now - self.calls[at].since);
            if let Some(after) = health.limits.timeout.filter(|&timeout| waited >= timeout) {
                return Err(Cause::Timeout { trail: self.trace(health, &call.wait), after });
            }
            if waited >= health.limits.warn_after && !call.is_reported {
                let (after, trail) = (health.limits.warn_after, self.trace(health, &call.wait));
                warnings.push(format!("no progress for {after:?}: {trail}"));
                self.calls[at].is_reported = true;
            }
        }
        if !warnings.is_empty() {
            health.log.warn_promptly(warnings);
        }
        Ok(())
    }

    /// For the rank's bulletins.
    pub(super) fn summary(&self, health: &Health, now: Duration) -> (Vec<Stall>, Trail) {
        let stall = |Unfinished { wait, since, .. }: &Unfinished| Stall {
            call: wait.call,
            peers: wait.peers.clone(),
            waited: now - *since,
            blocks: wait.blocks,
        };
        let first = self.calls.first().filter(|call| call.since < now);
        let queued =
            self.queued.map(|(call, since)| Stall { call, peers: Vec::new(), waited: now - since, blocks: false });
        let stalls = self.calls.iter().map(stall).chain(queued).collect();
        (stalls, first.map(|call| self.trace(health, &call.wait)).unwrap_or_default())
    }

    /// Follows `wait` to the awaited rank that is most likely its cause.
    fn trace(&self, health: &Health, wait: &Wait) -> Trail {
        let is_silent = |peer| self.vigils.get(&peer).is_some_and(|&(_, silence)| silence >= SILENCE);
        let is_in_call = |bulletin: &Bulletin| {
            let mut stalls = bulletin.activities.iter().take(1).flat_map(|own| &own.stalls);
            stalls.any(|stall| stall.call == wait.call && !stall.peers.is_empty())
        };
        let suspects = wait.peers.iter().map(|&peer| (peer, health.bulletin_of(peer)));
        let likeliest = suspects.min_by_key(|(peer, told)| (!is_silent(*peer), told.as_ref().is_some_and(is_in_call)));
        let (peer, bulletin) = likeliest.unwrap_or((health.rank, None));
        let hop =
            Hop { communicator: health.communicator, rank: health.rank, call: wait.call, peer, blocks: wait.blocks };
        match bulletin {
            Some(bulletin) if !is_silent(peer) => {
                Trail::through(hop, &bulletin.trail).unwrap_or_else(|| Trail::ending(hop, bulletin.describe_idleness()))
            }
            _ => Trail::ending(hop, "does not answer, so it may be stopped or cut off".into()),
        }
    }
}
