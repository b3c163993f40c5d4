//! Why a task is stuck. A task itself looks only at the one peer that it waits for, which may be merely
//! late while another has left or made a different call. A short wait skips this look at the others.
//! After a call with a root, the same look finds calls that differed without making anyone wait.

use std::collections::HashSet;

use oxccl_plan::{Kind, Step};

use super::chunk::Chunk;
use super::task::Task;
use super::wiring::Wiring;
use crate::Result;
use crate::call::Signature;
use crate::health::{Cause, Wait};
use crate::job::Lane;
use crate::link::{Port, Traffic};

impl Task {
    /// Fails the communicator if this task cannot end well, however long it waits.
    #[cold]
    pub(super) fn examine(&self, wiring: &mut Wiring) -> Result<()> {
        // A peer may have left because its own, different call was over. Its message says more.
        let gone = self.gone_peer(wiring);
        self.check_messages(wiring)?;
        gone.map_or(Ok(()), |peer| Err(wiring.health.fail(Cause::Gone { peer })))
    }

    /// For the monitor, which does not know yet whether a thread waits for the task.
    pub(super) fn wait(&self, wiring: &mut Wiring, turn: u64) -> Wait {
        let mut peers = Vec::new();
        for (chunk, mut bundles) in self.work_left() {
            peers.extend(bundles.find_map(|bundle| chunk.awaited_peers(bundle, wiring)).into_iter().flatten());
        }
        peers.extend(self.unsettled(wiring));
        let mut is_listed = HashSet::new();
        peers.retain(|&peer| is_listed.insert(peer));
        Wait { call: self.record(), peers, progress: turn << 32 ^ self.moves, blocks: self.job.window.is_some() }
    }

    /// A peer that has left without doing what the rest of the current chunks need of it. Each edge is looked at
    /// after its peer's flag, when it holds all that the peer did before it left.
    fn gone_peer(&self, wiring: &mut Wiring) -> Option<usize> {
        for (chunk, bundles) in self.work_left() {
            let needed = bundles.enumerate().find_map(|(later, bundle)| chunk.lacks_peer(bundle, later == 0, wiring));
            if needed.is_some() {
                return needed;
            }
        }
        let peer = self.unsettled(wiring).filter(|&peer| wiring.health.is_gone(peer))?;
        // The last bytes may have reached a peer on the network since they were last pushed.
        if wiring.routes.progress() {
            wiring.owe_ring(wiring.health.rank);
        }
        (self.unsettled(wiring) == Some(peer)).then_some(peer)
    }

    /// Checks the signatures of the messages that have arrived.
    fn check_messages(&self, wiring: &mut Wiring) -> Result<()> {
        for (chunk, mut bundles) in self.work_left() {
            let Some((step, expected)) = bundles.find_map(|b| Some((&b[0], chunk.find_parts(b, wiring)?))) else {
                continue;
            };
            for peer in step.senders() {
                if let Some(found) =
                    wiring.routes.with(peer, |link| link.peek(chunk.port(peer))).filter(|&found| found != expected)
                {
                    return Err(wiring.health.fail(Cause::Mismatch { peer, expected, found }));
                }
            }
        }
        if self.job.lane() == Lane::Collectives {
            wiring.check_strays(self.signature)?;
        }
        Ok(())
    }
}

impl Wiring {
    /// Fails the communicator if a peer has sent, for the `own` call or an earlier one, what no step may ever read.
    /// A peer that is ahead by whole calls is normal.
    #[cold]
    fn check_strays(&mut self, own: Signature) -> Result<()> {
        let (stripes, rank) = (self.first_stripes(), self.health.rank);
        let ports = |peer| stripes.iter().map(move |&stripe| Port { peer, traffic: Traffic::Collective, stripe });
        for port @ Port { peer, .. } in (0..self.health.ranks).filter(|&peer| peer != rank).flat_map(ports) {
            let Some(found) = self.routes.with(peer, |link| link.peek(port)) else { continue };
            let expected = own.compared_with(found);
            if found.number <= expected.number && found != expected {
                return Err(self.health.fail(Cause::Mismatch { peer, expected, found }));
            }
        }
        Ok(())
    }

    /// Notes that a collective of this `kind` has ended. Ranks that disagree on a root can all succeed, and on one host
    /// later calls may pass their messages by. Those have all arrived once a call has heard from every rank.
    #[inline]
    pub(super) fn note_end(&mut self, kind: Kind, signature: Signature) {
        if kind.has_root() {
            self.unchecked = self.routes.network.is_none().then_some(signature);
        } else if let Some(rooted) = self.unchecked.take() {
            // This call's own result is right, and the next one finds the failure.
            let _ = self.check_strays(rooted);
        }
    }
}

impl Chunk<'_> {
    /// Whether its data is where the host can see it.
    fn is_entered(&self) -> bool {
        self.task.job.window.is_none() || self.areas.is_some()
    }

    /// The peers that the stripe's current `bundle` lacks a message from or room at, unless it has no work here.
    fn awaited_peers(&self, bundle: &[Step], wiring: &mut Wiring) -> Option<Vec<usize>> {
        let signature = self.find_parts(bundle, wiring)?;
        if !self.is_entered() {
            return Some(Vec::new());
        }
        let is_there = |peer, wiring: &mut Wiring| match wiring.routes.is_near(peer) {
            true => wiring.routes.shared.is_at_hand(self.port(peer)),
            false => self.has_message(bundle, signature, peer, wiring),
        };
        let mut peers: Vec<_> = bundle[0].senders().filter(|&peer| !is_there(peer, wiring)).collect();
        peers.extend(bundle[0].receivers.iter().filter(|&&peer| !self.has_room(peer, wiring)));
        Some(peers)
    }

    /// A peer of `bundle` that has left it without a message or without room. Only the stripe's `current` bundle
    /// knows what the next message should be, and so can tell if that was cut short.
    fn lacks_peer(&self, bundle: &[Step], current: bool, wiring: &mut Wiring) -> Option<usize> {
        let signature = self.find_parts(bundle, wiring)?;
        let sender = bundle[0].senders().find(|&peer| {
            wiring.health.is_gone(peer)
                && wiring.routes.with(peer, |link| link.is_drained(self.port(peer)))
                && match current && self.is_entered() {
                    true => !self.has_message(bundle, signature, peer, wiring),
                    false => wiring.routes.with(peer, |link| link.peek(self.port(peer))).is_none(),
                }
        });
        let is_full = |&peer: &usize| wiring.health.is_gone(peer) && !self.has_room(peer, wiring);
        sender.or_else(|| bundle[0].receivers.iter().copied().find(is_full))
    }
}
