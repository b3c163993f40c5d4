//! How a thread waits: it spins briefly, then yields its core, then sleeps on its rank's bell.

use std::time::{Duration, Instant};

use super::Bell;
use super::bell::Armed;

/// Several times what a yield costs. It is short because the peer may be queued behind this thread on its core.
const SPIN: Duration = Duration::from_micros(5);
/// Several times what it costs to be put to sleep and woken.
const YIELD: Duration = Duration::from_micros(500);
/// Reading the clock costs as much as several looks at a flag.
const SPINS_PER_CLOCK: u32 = 32;

/// How the waits of one rank behave.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience {
    /// There are more ranks than cores, so spinning only keeps the awaited one from running.
    pub crowded: bool,
}

/// One wait without progress. The caller looks for news between any two [pauses](Self::pause).
pub(crate) struct Waiting {
    patience: Patience,
    spins: u32,
    since: Option<Instant>,
    waited: Duration,
    armed: Option<Armed>,
}

impl Waiting {
    pub(crate) fn new(patience: Patience) -> Self {
        Self { patience, spins: 0, since: None, waited: Duration::ZERO, armed: None }
    }

    /// Spins once, or returns `false` if it is time to yield.
    #[inline]
    pub(crate) fn spin(&mut self) -> bool {
        if self.patience.crowded || self.waited >= SPIN {
            return false;
        }
        self.spins += 1;
        if self.spins.is_multiple_of(SPINS_PER_CLOCK) {
            self.read_clock();
        }
        std::hint::spin_loop();
        true
    }

    /// Spins until `is_there`, or returns `false` if it is time to yield.
    #[inline]
    pub(crate) fn spin_until(&mut self, mut is_there: impl FnMut() -> bool) -> bool {
        while !is_there() {
            if !self.spin() {
                return false;
            }
        }
        true
    }

    /// Spins or yields once, or returns `false` if it is time to sleep.
    pub(crate) fn linger(&mut self) -> bool {
        if self.spin() {
            return true;
        }
        self.read_clock();
        if self.waited < YIELD {
            std::thread::yield_now();
        }
        self.waited < YIELD
    }

    fn read_clock(&mut self) {
        self.waited = self.since.get_or_insert_with(Instant::now).elapsed();
    }

    pub(crate) fn waited(&self) -> Duration {
        self.waited
    }

    /// Whether the next pause lasts until the bell rings.
    pub(crate) fn is_about_to_sleep(&self) -> bool {
        self.armed.is_some()
    }

    /// Lets some time pass, but no more than `limit`.
    pub(crate) fn pause(&mut self, bell: &Bell, limit: Duration) {
        if !self.linger() {
            match self.armed.take() {
                None => self.armed = Some(bell.arm()),
                Some(armed) => bell.sleep(armed, limit.min(Duration::from_secs(3600))),
            }
        }
    }
}
