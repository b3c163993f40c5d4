//! What executors tell the monitor. It asks them, so that a call which does not wait pays nothing.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::Record;

/// An executor, as the monitor's thread sees it.
pub(crate) trait Witness: Send + Sync {
    /// The call at the head of each busy lane. `None` if that cannot be told just now. Never blocks for long.
    fn waits(&self) -> Option<Vec<Wait>>;

    /// Collectives with their true numbers that [`Health::record`](super::Health::record) has not seen.
    fn records(&self) -> Vec<Record> {
        Vec::new()
    }
}

/// A call that has not ended.
#[derive(Clone, Debug)]
pub(crate) struct Wait {
    pub call: Record,
    /// The ranks that it lacks something from, the likeliest cause first. None if it waits for its own GPU.
    pub peers: Vec<usize>,
    /// Changes whenever the call moves.
    pub progress: u64,
    /// Whether a thread or a stream is held up.
    pub blocks: bool,
}

/// How much a rank has waited for others in its collectives.
#[derive(Default)]
pub(crate) struct Tally(Mutex<Totals>);

#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub waited: Duration,
    pub calls_waited: u64,
    last_call: u64,
}

impl Tally {
    pub(crate) fn add(&self, waited: Duration, call: u64) {
        let mut totals = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        totals.waited += waited;
        totals.calls_waited += u64::from(std::mem::replace(&mut totals.last_call, call) != call);
    }

    pub(super) fn totals(&self) -> Totals {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn clear(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Totals::default();
    }
}
