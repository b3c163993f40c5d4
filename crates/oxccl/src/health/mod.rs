//! Whether a communicator still works, and if not, why. Every wait, on the host or the GPU, ends
//! when this says that it does not.

mod board;
mod bulletin;
mod cause;
mod diagnosis;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod gpu;
mod inquiry;
mod life;
mod monitor;
mod news;
mod record;
mod roster;
mod stalls;
mod trail;
mod verdict;
mod whereabouts;
mod witness;

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use board::Board;
use bulletin::Portrait;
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
pub(crate) use trail::Trail;
use verdict::Verdict;
pub(crate) use whereabouts::{Home, Whereabouts};
use witness::Tally;
pub(crate) use witness::{Wait, Witness};

use crate::link::Bell;
use crate::log::Log;
use crate::{Config, Error, Result};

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
    portrait: Mutex<Portrait>,
    posting: Mutex<()>,
    /// By rank on another host, and the ranks whose latest bulletin the monitor has yet to look at.
    heard: Mutex<HashMap<usize, Heard>>,
    unread: Mutex<BTreeSet<usize>>,
}

/// The settings of these names.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub timeout: Option<Duration>,
    pub peer_timeout: Duration,
    pub warn_after: Duration,
    pub mismatch_poll: Duration,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Health {
    pub(crate) fn new(communicator: u64, rank: usize, hosts: Arc<Hosts>, roster: Roster, config: &Config) -> Self {
        let (ranks, numbers_skipped) = (hosts.ranks(), config.first_call.saturating_sub(1));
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
            portrait: Mutex::new(Portrait::new(communicator, rank, ranks, Home::own(config).into_identity())),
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

    /// Whether `rank` has left. If so, all that it sent through shared memory is visible: pairs with [`Self::leave`].
    pub(crate) fn is_gone(&self, rank: usize) -> bool {
        self.status(rank).gone.load(Acquire) != 0
    }

    /// Whether `rank` may have stopped in the middle of a call, and taken its buffers back.
    pub(crate) fn has_stopped(&self, rank: usize) -> bool {
        self.has_failed() || self.is_gone(rank)
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.roster.failure().load(Acquire) != 0
    }

    /// The first cause of failure, if there is one. It is logged when this rank first sees it.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        match self.has_stopped(self.rank) || self.status(self.rank).gpu_report.is_filed() {
            true => Err(self.diagnose()),
            false => Ok(()),
        }
    }

    /// Fails the communicator on every rank, and returns the first cause, which may be an earlier one.
    #[cold]
    pub(crate) fn fail(&self, cause: Cause) -> Error {
        if !self.has_stopped(self.rank) {
            self.publish(&self.judge(cause));
        }
        self.report()
    }

    /// Marks this rank gone, which ends its own waits and those of peers that wait for it.
    pub(crate) fn leave(&self, how: Departure) {
        // A failure must reach the peers before they can blame the departure. No later call will find a mismatch.
        if self.check().is_ok() && how == Departure::Closed {
            let heard = Vec::from_iter(lock(&self.heard).keys().copied());
            let peers = self.neighbours().iter().copied().chain(heard).filter(|&peer| peer != self.rank);
            self.find_mismatch(peers).map(|cause| self.fail(cause));
        }
        self.post_bulletin();
        if self.mark_gone(self.rank, how) {
            self.herald().inspect(|herald| herald.tell(News::Left(how)));
        }
        self.herald().inspect(|herald| herald.flush());
    }

    /// Enters what a `peer` on the network has said, or what became of it, in this host's roster.
    pub(crate) fn hear(&self, peer: usize, news: News) {
        match news {
            News::Left(how) if peer != self.rank => drop(self.mark_gone(peer, how)),
            News::Left(_) => {}
            News::Failed(verdict) => {
                let is_sound = verdict.to_error(self.ranks).is_some();
                self.publish(&if is_sound { verdict } else { Verdict::Unreadable { rank: peer, reader: self.rank } });
                self.report();
            }
        }
    }

    pub(crate) fn departure(&self, rank: usize) -> Option<Departure> {
        Departure::from_code(self.roster.statuses().get(rank)?.gone.load(Relaxed))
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

    /// Says whether that is new.
    fn mark_gone(&self, rank: usize, how: Departure) -> bool {
        let is_new = self.status(rank).gone.compare_exchange(0, how as u32, Release, Relaxed).is_ok();
        self.wake_everyone();
        is_new
    }

    /// Fails the communicator on this host, unless it has failed.
    fn publish(&self, verdict: &Verdict) {
        self.published.call_once(|| {
            self.own_board().verdict.write(verdict);
            // Pairs with the loads of `failure`, after which the verdict is read.
            let _ = self.roster.failure().compare_exchange(0, self.rank as u32 + 1, AcqRel, Acquire);
            self.wake_everyone();
        });
    }

    /// The verdict that counts on this host.
    fn verdict(&self) -> Option<Verdict> {
        let author = (self.roster.failure().load(Acquire) as usize).checked_sub(1)?.min(self.ranks - 1);
        let verdict = self.board(author).and_then(|board| board.verdict.read::<Verdict>());
        let verdict = verdict.filter(|verdict| verdict.to_error(self.ranks).is_some());
        Some(verdict.unwrap_or(Verdict::Unreadable { rank: author, reader: self.rank }))
    }

    #[cold]
    fn diagnose(&self) -> Error {
        // A kernel can only file a report. Whoever first sees it on the host spreads the news.
        let report = &self.status(self.rank).gpu_report;
        match report.is_filed() {
            true => self.fail(report.read(self).unwrap_or(Cause::Unreadable { peer: self.rank })),
            false => self.report(),
        }
    }

    /// The error of a rank that has stopped. The first time, a failure is passed on and logged.
    fn report(&self) -> Error {
        if self.has_failed() {
            let tell = |(herald, verdict): (Arc<dyn Herald>, _)| herald.tell(News::Failed(verdict));
            self.passed_on.call_once(|| _ = self.herald().zip(self.verdict()).map(tell));
        }
        let mut is_new = false;
        let error = self.error.get_or_init(|| {
            let Some(error) = self.verdict().and_then(|verdict| verdict.to_error(self.ranks)) else {
                return Error::Aborted;
            };
            let recent = self.recent_calls().map(|calls| format!("recent calls: {calls}"));
            self.log.warn_promptly([error.to_string()].into_iter().chain(recent).collect());
            self.failed_at.get_or_init(Instant::now);
            is_new = true;
            error
        });
        if is_new {
            // If the process now exits, its peers in those communicators can tell why.
            self.kin().iter().for_each(|other| other.post_bulletin());
        }
        // Outside the cells, which the herald's own thread may be waiting for.
        self.herald().inspect(|herald| herald.flush());
        error.clone()
    }

    /// The first cause, if this rank has seen a failure.
    fn failure_in_words(&self) -> Option<String> {
        match self.error.get()? {
            Error::Aborted => None,
            Error::Gone { earlier: Some(earlier), .. } => Some(bulletin::shorten(earlier)),
            error => Some(bulletin::shorten(&error.to_string())),
        }
    }

    fn wake_everyone(&self) {
        let statuses = self.neighbours().iter().map(|&rank| self.status(rank));
        Bell::ring(statuses.clone().map(|status| &*status.bell));
        if self.ranks <= MAX_GPU_RANKS {
            // A kernel looks at the flags after its bell was cleared and before its stream waits.
            fence(SeqCst);
            let bells = statuses.flat_map(|status| &status.gpu_bells[..1 + 2 * self.ranks]);
            bells.for_each(|bell| bell.store(1, Relaxed));
        }
    }
}
