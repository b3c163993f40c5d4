//! How a port gets its queue pair. Both ends do the same, a step each time that the port is used, while TCP carries
//! its messages. So nobody ever waits for set-up, and an end whose peer makes no call just stays with TCP.
//!
//! Each end offers a queue pair, connects it to the other's, and once that is connected too, writes a probe. When both
//! probes have been delivered, both ends send over RDMA. If either end fails, both go on to the next pair of adapters.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use oxccl_verbs::Result;

use super::adapters::{Adapters, Card, pairs};
use super::mailbox::{Letter, Mailbox, Stage};
use super::pulse::Tolerance;
use super::ring::{COMPACT_BYTES, EAGER_RING_BYTES, ROOMY_BYTES};
use super::wire::{Inlet, Wire};
use crate::background;
use crate::health::Health;
use crate::link::{Port, Traffic};
use crate::net::Switchboard;

/// Ports get roomy rings until this much is registered, and compact ones from then on.
pub(super) const ROOMY_BUDGET: usize = 13 << 20;
/// With this much registered, and so much more for each peer, further ports stay with TCP.
const BUDGET: usize = 20 << 20;
const BUDGET_PER_PEER: usize = 256 << 10;
/// A device takes a minute to give up by default, and another pair of adapters may work.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// One end's progress.
#[derive(Default)]
pub(super) struct SetUp {
    attempt: u8,
    stage: Stage,
    /// There from [`Stage::Offered`] to [`Stage::Proved`].
    wire: Option<Wire>,
    /// Connecting can block for seconds, while the kernel looks for a neighbour that is not there.
    connecting: Option<Connecting>,
    probed_at: Option<Instant>,
    last_failure: Option<String>,
    is_established: bool,
}

impl SetUp {
    /// The wire, once the peer may be sending on it.
    pub(super) fn proved(&mut self) -> Option<&mut Wire> {
        self.wire.as_mut().filter(|_| self.stage == Stage::Proved)
    }

    /// Whether this end may send on the wire, which then stays for good.
    pub(super) fn is_established(&self) -> bool {
        self.is_established
    }

    pub(super) fn established(&mut self) -> Option<&mut Wire> {
        self.wire.as_mut().filter(|_| self.is_established)
    }

    pub(super) fn is_undecided(&self) -> bool {
        !self.is_established && self.stage != Stage::Declined
    }
}

/// What the set-up of all of a rank's ports shares.
pub(super) struct Fitter {
    pub health: Arc<Health>,
    pub switchboard: Arc<Switchboard>,
    pub adapters: Adapters,
    cards: Vec<Card>,
    pub tolerance: Tolerance,
    mailboxes: HashMap<usize, Mailbox>,
    pub registered: usize,
    /// Those of attempts that were given up, which no call should wait for.
    abandoned: Vec<Connecting>,
    has_warned: bool,
}

/// Connects a queue pair, and is waited for when dropped, so that it never outlives the link.
struct Connecting(Option<JoinHandle<Result<()>>>);

impl Connecting {
    /// The outcome, once there is one.
    fn outcome(&mut self) -> Option<Result<(), String>> {
        let joined = self.0.take_if(|thread| thread.is_finished())?.join();
        Some(joined.map_err(|_| "connecting panicked".into()).and_then(|done| done.map_err(|error| error.to_string())))
    }
}

impl Drop for Connecting {
    fn drop(&mut self) {
        drop(self.0.take().map(JoinHandle::join));
    }
}

impl Fitter {
    pub(super) fn new(
        health: Arc<Health>,
        switchboard: Arc<Switchboard>,
        (adapters, cards): (Adapters, Vec<Card>),
        tolerance: Tolerance,
    ) -> Self {
        let (mailboxes, registered, abandoned, has_warned) = Default::default();
        Self { health, switchboard, adapters, cards, tolerance, mailboxes, registered, abandoned, has_warned }
    }

    /// Takes the steps that can be taken now.
    #[inline]
    pub(super) fn advance(&mut self, port: Port, end: &mut SetUp) {
        if end.is_undecided() {
            self.take_steps(port, end);
        }
    }

    #[cold]
    fn take_steps(&mut self, port: Port, end: &mut SetUp) {
        if self.cards[port.peer].addresses.is_empty() {
            end.stage = Stage::Declined;
            return;
        }
        let mailbox = self.mailboxes.entry(port.peer).or_default();
        if !mailbox.connect(&self.switchboard, port.peer) {
            return;
        }
        let (theirs, before) = (mailbox.latest(port), (end.attempt, end.stage));
        if theirs.stage == Stage::Declined {
            self.decline(end);
        } else if end.stage == Stage::Unused || theirs.attempt > end.attempt {
            self.offer(port, end, theirs.attempt);
        } else if let Err(failure) = self.step(port, end, theirs) {
            self.health.log.info(format_args!("{} failed: {failure}", self.describe(port, end.attempt)));
            end.last_failure = Some(failure);
            self.offer(port, end, end.attempt + 1);
        }
        if before != (end.attempt, end.stage) {
            let letter = Letter { attempt: end.attempt, stage: end.stage, offer: end.wire.as_ref().map(Wire::offer) };
            self.mailboxes[&port.peer].send(port, letter);
        }
    }

    /// This rank's adapter and the peer's, for an attempt.
    fn pair(&self, port: Port, attempt: u8) -> Option<[usize; 2]> {
        let rank = self.health.rank;
        let [lower, higher] = [rank.min(port.peer), rank.max(port.peer)].map(|rank| &self.cards[rank]);
        let wanted = [lower, higher].map(|card| card.wanted[port.stripe].into());
        let [low, high] = *pairs(&lower.addresses, &higher.addresses, wanted).get(attempt as usize)?;
        Some(if rank < port.peer { [low, high] } else { [high, low] })
    }

    fn describe(&self, port: Port, attempt: u8) -> String {
        let path = self.pair(port, attempt).map(|[ours, theirs]| {
            format!(" from {} to ({})", self.adapters.ports[ours].name, self.cards[port.peer].addresses[theirs])
        });
        format!("RDMA with rank {} on channel {}{}", port.peer, port.channel(), path.unwrap_or_default())
    }

    fn offer(&mut self, port: Port, end: &mut SetUp, attempt: u8) {
        let failure = end.last_failure.take();
        self.decline(end);
        let Some([ours, _]) = self.pair(port, attempt) else {
            let reason = failure.unwrap_or_else(|| "no two of their ports are of one kind".into());
            return self.warn(port, format_args!("{reason}; check NCCL_IB_HCA and NCCL_IB_GID_INDEX"));
        };
        let ring_bytes = match (port.traffic, port.stripe) {
            _ if self.registered + 2 * ROOMY_BYTES <= ROOMY_BUDGET => ROOMY_BYTES,
            (Traffic::PointToPoint, 0) => EAGER_RING_BYTES,
            _ => COMPACT_BYTES,
        };
        if self.registered + 2 * ring_bytes > BUDGET + BUDGET_PER_PEER * self.mailboxes.len() {
            return self.health.log.info(format_args!("no memory is left for {}", self.describe(port, attempt)));
        }
        let adapter = &self.adapters.ports[ours];
        match Wire::new(&adapter.channel, adapter.address, ring_bytes) {
            Ok(wire) => {
                self.registered += 2 * ring_bytes;
                *end = SetUp { attempt, stage: Stage::Offered, wire: Some(wire), ..SetUp::default() };
            }
            Err(error) => self.warn(port, error),
        }
    }

    fn decline(&mut self, end: &mut SetUp) {
        self.registered -= end.wire.as_ref().map_or(0, |wire| 2 * wire.ring_bytes());
        self.abandoned.extend(end.connecting.take());
        *end = SetUp { stage: Stage::Declined, ..SetUp::default() };
    }

    fn warn(&mut self, port: Port, reason: impl std::fmt::Display) {
        let news = format!("cannot use RDMA with rank {}, so using TCP: {reason}", port.peer);
        // A probe also fails if the job has ended meanwhile.
        match self.health.is_gone(port.peer) || std::mem::replace(&mut self.has_warned, true) {
            true => self.health.log.info(news),
            false => self.health.log.warn(news),
        }
    }

    fn step(&self, port: Port, end: &mut SetUp, theirs: Letter) -> Result<(), String> {
        let (Some(wire), Some(offer), true) = (&mut end.wire, theirs.offer, theirs.attempt == end.attempt) else {
            return Ok(());
        };
        match (end.stage, end.probed_at) {
            (Stage::Offered, _) if end.connecting.is_none() => {
                wire.accept(&offer);
                let (pair, timeout) = (Arc::clone(wire.pair()), self.tolerance.exponent);
                let thread = background::spawn("oxccl-rdma", move || pair.connect(&offer.endpoint, timeout));
                end.connecting =
                    Some(Connecting(Some(thread.map_err(|error| format!("cannot start a thread: {error}"))?)));
            }
            (Stage::Offered, _) => {
                if let Some(outcome) = end.connecting.as_mut().and_then(Connecting::outcome) {
                    outcome?;
                    end.stage = Stage::Connected;
                }
            }
            (Stage::Connected, None) if theirs.stage >= Stage::Connected => {
                wire.probe();
                end.probed_at = Some(Instant::now());
            }
            (Stage::Connected, Some(probed_at)) => {
                let is_late = probed_at.elapsed() > PROBE_TIMEOUT;
                wire.poll();
                match &wire.fault {
                    Some(fault) => return Err(fault.to_string()),
                    None if wire.is_delivered() => end.stage = Stage::Proved,
                    None if is_late => return Err(format!("a probe had no answer in {PROBE_TIMEOUT:?}")),
                    None => {}
                }
            }
            // A frame can overtake the letter that announced it.
            (Stage::Proved, _) if theirs.stage == Stage::Proved || wire.oldest().is_some() => {
                end.is_established = true;
                self.health.log.info(format_args!("{} is up", self.describe(port, end.attempt)));
            }
            _ => {}
        }
        Ok(())
    }
}
