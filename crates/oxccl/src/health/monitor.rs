//! A thread for each rank that shows its peers that it is running, and looks into its calls when they stall.
//!
//! It never calls CUDA, and lives as long as the communicator, also after a failure.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::latest::Latest;
use super::stalls::Stalls;
use super::{Departure, Health};
use crate::memory::PerProcess;
use crate::sync::lock;
use crate::{Error, Result, background, status};

pub(super) const TICK: Duration = Duration::from_millis(50);
/// The most that a tick adds to the monitor's clock. The rest was a pause of this process, and perhaps of the whole job,
/// which no peer is to be blamed for.
const LONGEST_TICK: Duration = Duration::from_millis(250);
/// How often a rank that makes calls compares them with its neighbours', and posts a bulletin that nobody asked for.
const HEARTBEAT: Duration = Duration::from_millis(500);

/// Ends its thread when dropped.
pub(crate) struct Monitor {
    health: Arc<Health>,
    thread: Option<(Sender<()>, JoinHandle<()>)>,
    _status: Option<Arc<status::Server>>,
}

fn register() -> &'static Mutex<Vec<Weak<Health>>> {
    static RANKS: PerProcess<Mutex<Vec<Weak<Health>>>> = PerProcess::new();
    RANKS.get_or_insert_with(Mutex::default)
}

/// Those that have a monitor, the oldest first.
pub(crate) fn ranks_of_process() -> Vec<Arc<Health>> {
    lock(register()).iter().filter_map(Weak::upgrade).collect()
}

impl Monitor {
    /// Once this returns, the ranks of this host will notice if this process ends. A rank that is alone gets no thread.
    pub(crate) fn start(health: &Arc<Health>) -> Result<Self> {
        let mut monitor = Self { health: Arc::clone(health), thread: None, _status: None };
        if health.ranks == 1 {
            return Ok(monitor);
        }
        let (own, (stop, stopped), (ready, is_ready)) = (Arc::clone(health), mpsc::channel(), mpsc::channel::<()>());
        let thread = background::spawn("oxccl-monitor", move || {
            own.own_board().life.hold(|is_watched| {
                if !is_watched {
                    own.log.info("this kernel has no robust futexes, so a killed rank will pass for a stopped one");
                }
                let mut watch = Watch::new(&own);
                own.post_bulletin();
                drop(ready);
                while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    watch.tick();
                }
            });
        });
        monitor.thread = Some((stop, thread.map_err(Error::system("start the monitor's thread"))?));
        lock(register()).push(Arc::downgrade(health));
        monitor._status = status::Server::share(&health.log);
        let _ = is_ready.recv();
        Ok(monitor)
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            lock(register()).retain(|other| other.as_ptr() != Arc::as_ptr(&self.health));
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// The thread's own state. Times are by its clock.
struct Watch<'a> {
    health: &'a Health,
    last_tick: Instant,
    now: Duration,
    stalls: Stalls,
    latest: Latest,
    /// When that last changed.
    active_at: Duration,
    last_heartbeat: Duration,
    was_stalled: bool,
}

impl<'a> Watch<'a> {
    fn new(health: &'a Health) -> Self {
        let (now, stalls, latest, active_at, last_heartbeat, was_stalled) = Default::default();
        Self { health, last_tick: Instant::now(), now, stalls, latest, active_at, last_heartbeat, was_stalled }
    }

    fn tick(&mut self) {
        let (health, board) = (self.health, self.health.own_board());
        let before = std::mem::replace(&mut self.last_tick, Instant::now());
        self.now += (self.last_tick - before).min(LONGEST_TICK);
        board.beats.fetch_add(1, Relaxed);
        // A peer can be stopped or killed between its message and its ring, or in the middle of that.
        health.bell().shake();
        for &rank in health.neighbours() {
            if !health.is_gone(rank) && health.ending(rank).is_some() {
                health.mark_gone(rank, Departure::Lost);
            }
        }

        let witnesses = health.hear_witnesses();
        self.note_calls();
        let is_heartbeat = self.now - self.last_heartbeat >= HEARTBEAT;
        // A kernel can wake nobody, so this is also where its report is found.
        if health.check().is_err() {
            self.stalls = Stalls::default();
        } else if let Some(cause) = health.find_mismatch(self.peers_to_compare(is_heartbeat)) {
            health.fail(cause);
        } else if let Some(waits) = witnesses.iter().map(|witness| witness.waits()).collect::<Option<Vec<_>>>() {
            let queued = witnesses.iter().find_map(|witness| witness.queued());
            self.stalls.update(waits.into_iter().flatten(), queued, self.now);
            if let Err(cause) = self.stalls.examine(health, self.now) {
                health.fail(cause);
            }
        }

        let is_stalled = self.portray();
        let was_stalled = std::mem::replace(&mut self.was_stalled, is_stalled);
        if (board.wanted.swap(0, Relaxed) != 0) | is_heartbeat | (is_stalled != was_stalled) {
            health.post_bulletin();
        }
        if is_heartbeat {
            self.last_heartbeat = self.now;
        }
    }

    fn note_calls(&mut self) {
        let records = &self.health.own_board().records;
        // What else kernels have begun was recorded when it was launched.
        let replay = self.health.portrait().witnessed.last().copied().filter(|call| !call.is_comparable());
        let transfer_count = records.transfer_count();
        let transfer = (records.transfers().pop(), transfer_count);
        let latest = Latest { collective: records.collectives().pop(), replay, transfer };
        if let Some(last) = latest.news(&std::mem::replace(&mut self.latest, latest)) {
            self.active_at = self.now;
            self.health.portrait().activity.last = Some(last);
        }
    }

    /// Those whose records may be news. Of two neighbours, the later to make a call finds that the other's differed.
    fn peers_to_compare(&self, is_heartbeat: bool) -> Vec<usize> {
        let health = self.health;
        let mut peers = Vec::from_iter(std::mem::take(&mut *lock(&health.unread)));
        peers.extend(self.stalls.awaited().filter(|&peer| health.board(peer).is_some()));
        if is_heartbeat && self.active_at > self.last_heartbeat {
            let (neighbours, place) = (health.neighbours(), health.hosts.local_rank(health.rank));
            peers.extend([place + 1, place + neighbours.len() - 1].map(|place| neighbours[place % neighbours.len()]));
            health.overlay().for_each(|peer| health.ask(peer));
        }
        peers.retain(|&peer| peer != health.rank);
        peers
    }

    /// Brings what bulletins say up to date, and says whether the rank is stalled.
    fn portray(&self) -> bool {
        let (health, totals) = (self.health, self.health.tally.totals());
        let (stalls, trail) = self.stalls.summary(health, self.now);
        let last_number = self.latest.highest_number();
        let mut portrait = health.portrait();
        let activity = &mut portrait.activity;
        (activity.stalls, activity.idle) = (stalls, self.now - self.active_at);
        activity.calls = last_number.saturating_sub(health.numbers_skipped);
        (activity.waited, activity.waits_seen) = (totals.waited, totals.waits_seen);
        activity.calls_waited = totals.calls_waited.min(activity.calls);
        activity.calls_waited_long = totals.calls_waited_long.min(activity.calls);
        portrait.trail = trail;
        !portrait.trail.hops.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;

    use super::*;
    use crate::{Calls, Communicator, Config};

    #[test]
    fn a_sleeper_gets_its_message_though_a_ringer_stopped_half_way() {
        let config = Config { seat: Some(usize::MAX), ..Config::default() };
        let [receiver, sender] = <[_; 2]>::try_from(Communicator::threads(2, &config).unwrap()).unwrap();
        let health = ranks_of_process().into_iter().find(|it| (it.seat, it.rank) == (usize::MAX, 0)).unwrap();
        let (done, is_done) = mpsc::channel();
        std::thread::spawn(move || done.send(receiver.recv(&mut [0u8], 1)));
        // By now it has long been asleep.
        while health.own_board().beats.load(Relaxed) < 4 {
            std::thread::yield_now();
        }
        // SAFETY: a bell is nothing but this word.
        let word = unsafe { &*std::ptr::from_ref(health.bell()).cast::<AtomicU32>() };
        word.fetch_add(word.load(Relaxed) & 1, Relaxed);
        sender.send(&[1u8], 0).unwrap();
        is_done.recv_timeout(Duration::from_secs(30)).unwrap().unwrap();
    }
}
