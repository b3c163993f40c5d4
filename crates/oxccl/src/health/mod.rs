//! Whether a communicator still works, and if not, why. Every wait, on the host or the GPU, ends
//! when this says that it does not.

mod board;
mod bulletin;
mod cause;
mod diagnosis;
mod failure;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod gpu;
mod inquiry;
mod latest;
mod life;
mod monitor;
mod news;
mod overlay;
mod record;
mod roster;
mod stalls;
mod tally;
mod trail;
mod verdict;
mod whereabouts;
mod witness;

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, Weak};
use std::time::{Duration, Instant};

use board::Board;
use bulletin::{Activity, Portrait};
pub(crate) use bulletin::{Bulletin, Stall};
pub(crate) use cause::Cause;
pub(crate) use gpu::HostCalls;
use inquiry::Heard;
pub(crate) use inquiry::{Answer, Presence, Vigil};
pub(crate) use monitor::{Monitor, ranks_of_process};
pub(crate) use news::{Departure, Herald, News};
use oxccl_plan::Hosts;
pub(crate) use record::Record;
pub(crate) use roster::{GPU_LANES, MAX_GPU_RANKS, Roster, Status};
use tally::Tally;
pub(crate) use trail::{Hop, Trail};
use verdict::Verdict;
pub(crate) use whereabouts::{Home, Whereabouts};
pub(crate) use witness::{Wait, Witness};

use crate::link::Bell;
use crate::log::Log;
use crate::sync::lock;
use crate::{Config, Error};

/// One rank's view of its communicator's health.
pub(crate) struct Health {
    pub rank: usize,
    pub ranks: usize,
    pub hosts: Arc<Hosts>,
    /// The same on all its ranks, and no secret.
    pub communicator: u64,
    /// Tells the threads of a process apart: those with the same seat are one rank in different communicators.
    pub seat: usize,
    pub roster: Roster,
    pub log: Log,
    pub limits: Limits,
    pub tally: Tally,
    pub whereabouts: OnceLock<Whereabouts>,
    calls: AtomicU64,
    /// The highest number seen from a kernel, which counts replays too.
    gpu_calls: AtomicU64,
    /// The number before the first call's.
    numbers_skipped: u64,
    is_recording: AtomicBool,
    published: Once,
    passed_on: Once,
    error: OnceLock<Error>,
    made_at: Instant,
    failed_at: OnceLock<Instant>,
    herald: OnceLock<Weak<dyn Herald>>,
    witnesses: Mutex<Vec<Weak<dyn Witness>>>,
    home: Home,
    portrait: Mutex<Portrait>,
    posting: Mutex<()>,
    /// By rank on another host, and the ranks whose latest bulletin the monitor has yet to look at.
    heard: Mutex<HashMap<usize, Heard>>,
    unread: Mutex<BTreeSet<usize>>,
}

/// The fields of [`Config`] that have these names.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub timeout: Option<Duration>,
    pub peer_timeout: Duration,
    pub warn_after: Duration,
    pub mismatch_poll: Duration,
}

impl Health {
    pub(crate) fn new(communicator: u64, rank: usize, hosts: Arc<Hosts>, roster: Roster, config: &Config) -> Self {
        let (ranks, numbers_skipped) = (hosts.ranks(), config.first_call.saturating_sub(1));
        let activity = Activity { communicator, rank, ranks, ..Activity::default() };
        Self {
            rank,
            ranks,
            hosts,
            communicator,
            seat: config.seat.unwrap_or(0),
            roster,
            log: Log::new(config, rank),
            limits: Limits {
                timeout: config.timeout,
                peer_timeout: config.peer_timeout,
                warn_after: config.warn_after,
                mismatch_poll: config.mismatch_poll,
            },
            tally: Tally::default(),
            whereabouts: OnceLock::new(),
            calls: AtomicU64::new(numbers_skipped),
            gpu_calls: AtomicU64::new(0),
            numbers_skipped,
            is_recording: AtomicBool::new(true),
            published: Once::new(),
            passed_on: Once::new(),
            error: OnceLock::new(),
            made_at: Instant::now(),
            failed_at: OnceLock::new(),
            herald: OnceLock::new(),
            witnesses: Mutex::default(),
            home: Home::own(config),
            portrait: Mutex::new(Portrait { activity, ..Portrait::default() }),
            posting: Mutex::default(),
            heard: Mutex::default(),
            unread: Mutex::default(),
        }
    }

    /// Takes the next collective's number. An executor holds its own lock from here until the call is queued.
    pub(crate) fn next_call(&self) -> u64 {
        self.calls.fetch_add(1, Relaxed) + 1
    }

    /// Gives its number to a collective that will not run.
    pub(crate) fn refuse_call(&self) {
        let number = self.next_call();
        // Otherwise the refusal is only an effect.
        if !self.has_stopped(self.rank) {
            self.record(Record::refused(number));
        }
    }

    /// Notes a call that begins.
    #[inline]
    pub(crate) fn record(&self, call: Record) {
        if self.is_recording.load(Relaxed) {
            self.own_board().records.add(call);
        }
    }

    /// Runs `calls` of start-up's own, which leave no trace: the next call has the first number.
    pub(crate) fn off_the_record<T>(&self, calls: impl FnOnce() -> T) -> T {
        self.is_recording.store(false, Relaxed);
        let outcome = calls();
        self.calls.store(self.numbers_skipped, Relaxed);
        self.tally.clear();
        self.is_recording.store(true, Relaxed);
        outcome
    }

    pub(crate) fn status(&self, rank: usize) -> &Status {
        &self.roster.statuses()[rank]
    }

    pub(crate) fn bell(&self) -> &Bell {
        &self.status(self.rank).bell
    }

    /// Those of all ranks.
    #[inline]
    pub(crate) fn bells(&self) -> impl Iterator<Item = &Bell> {
        self.roster.statuses().iter().map(|status| &*status.bell)
    }

    /// Names who deals with other hosts for this rank.
    pub(crate) fn appoint(&self, herald: Weak<dyn Herald>) {
        self.herald.get_or_init(|| herald);
    }

    pub(crate) fn add_witness(&self, witness: Weak<dyn Witness>) {
        lock(&self.witnesses).push(witness);
    }

    /// Brings the records that only they have up to date, and returns them.
    fn hear_witnesses(&self) -> Vec<Arc<dyn Witness>> {
        let witnesses: Vec<_> = lock(&self.witnesses).iter().filter_map(Weak::upgrade).collect();
        let witnessed = witnesses.iter().flat_map(|witness| witness.records()).collect();
        self.portrait().witnessed = witnessed;
        witnesses
    }

    /// The ranks of this host, this one included.
    fn neighbours(&self) -> &[usize] {
        self.hosts.members(self.hosts.of(self.rank))
    }

    /// Only a rank of this host has one here.
    fn board(&self, rank: usize) -> Option<&Board> {
        let is_near = self.hosts.of(rank) == self.hosts.of(self.rank);
        is_near.then(|| &self.roster.boards()[self.hosts.local_rank(rank)])
    }

    #[inline]
    fn own_board(&self) -> &Board {
        &self.roster.boards()[self.hosts.local_rank(self.rank)]
    }

    fn portrait(&self) -> MutexGuard<'_, Portrait> {
        lock(&self.portrait)
    }

    fn herald(&self) -> Option<Arc<dyn Herald>> {
        self.herald.get()?.upgrade()
    }
}
