//! Measures the network at start-up, by fitting the model's figures to the times of a few calls.
//!
//! Nothing that a host can read about itself says what lies between it and its peers, or how busy that is.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use oxccl_plan::{Class, Cost, DataType, Kind, MOST_PEERS, Model, Operator, Pattern, Schedule};

use super::Planner;
use crate::bootstrap::{Cancel, Stage};
use crate::call::Call;
use crate::health::{Departure, Health};
use crate::{Error, Op, RawCall, Result, host};

/// The fastest of so many batches counts, since whatever else happens can only slow one down.
const BATCHES: usize = 3;
const SHORT_CALLS: usize = 3;
const LONG_CALL_BYTES: [usize; 5] = [16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20];
/// A call shows the bandwidth once it lasts this long, and several times as long as a short one.
const LONG_ENOUGH: f64 = 2e-3;
const LONGEST_WARM_UP: Duration = Duration::from_millis(500);
const WATCH_PERIOD: Duration = Duration::from_millis(50);

pub(super) struct Survey<'a> {
    pub health: &'a Health,
    pub host: &'a host::Executor,
    pub planner: &'a Planner,
}

impl Survey<'_> {
    /// A collective that gives all ranks the same figures, and leaves the next call to be number 1. The ranks must
    /// meet before they make that.
    pub(super) fn run(&self, timeout: Duration, cancel: Cancel) -> Result<Cost> {
        let (start, (done, outcome)) = (Instant::now(), mpsc::channel());
        let cost = thread::scope(|scope| {
            let measure = move || drop(done.send(self.health.off_the_record(|| self.measure())));
            let thread =
                thread::Builder::new().spawn_scoped(scope, measure).map_err(Error::system("start a thread"))?;
            let cost = loop {
                match outcome.recv_timeout(WATCH_PERIOD) {
                    Ok(cost) => break cost,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(cause) => break Err(Error::System { action: "measure the network", cause: cause.to_string() }),
                }
                let reason = || format!("the network could not be measured within {timeout:?}: a rank does not answer");
                let in_time = start.elapsed() < timeout;
                let late = in_time.then_some(()).ok_or_else(|| Error::StartUp { ranks: Vec::new(), reason: reason() });
                if let Err(error) = cancel(Stage::Exchanging).and(late) {
                    // Leaving ends the thread's call.
                    self.health.leave(Departure::Aborted);
                    break Err(error);
                }
            };
            // The scope alone would wait only for the closure, and leave the thread's stack behind.
            drop(thread.join());
            cost
        })?;
        if self.health.rank == 0 {
            let (latency, each, gbit) = (cost.latency * 1e6, cost.per_message * 1e6, 8e-9 / cost.per_byte);
            let figures = format_args!("{latency:.0} µs for a step, {each:.1} µs for each further message");
            self.health.log.info(format_args!("the network takes {figures}, and carries {gbit:.3} Gbit/s for a host"));
        }
        Ok(cost)
    }

    /// The schedule that runs `across` between the ranks that share no memory.
    fn schedule(&self, across: Pattern) -> Schedule {
        match across {
            _ if self.health.hosts.count() > 1 => Schedule::DirectInside(across),
            Pattern::Direct => Schedule::Direct,
            Pattern::Butterfly => Schedule::Butterfly,
            _ => Schedule::ButterflySliced,
        }
    }

    fn measure(&self) -> Result<Cost> {
        let (model, mut buffer) = (self.planner.model(), vec![0]);
        let [short, crowded, long] =
            [Pattern::Butterfly, Pattern::Direct, Pattern::ButterflySliced].map(|across| self.schedule(across));
        let in_turn = self.time(&mut buffer, short, SHORT_CALLS)?;
        let latency = fit(model, short, 0, in_turn, |latency| Cost { latency, per_message: 0.0, per_byte: 0.0 });
        let mut cost = Cost::of_network(latency, f64::INFINITY);

        // This figure decides only whether to talk to all peers at once, which takes a few to show.
        if (3..=MOST_PEERS).contains(&model.network_peers(crowded, class(0))) {
            let at_once = self.time(&mut buffer, crowded, SHORT_CALLS)?;
            let per_message = fit(model, crowded, 0, at_once, |per_message| Cost { per_message, ..cost });
            cost.per_message = per_message.clamp(cost.per_message / 10.0, latency);
        }
        for bytes in LONG_CALL_BYTES {
            buffer.resize(bytes / size_of::<u64>(), 0);
            let seconds = self.time(&mut buffer, long, 1)?;
            cost.per_byte = fit(model, long, bytes, seconds, |per_byte| Cost { per_byte, ..cost });
            if seconds > LONG_ENOUGH.max(8.0 * in_turn) {
                break;
            }
        }
        Ok(cost)
    }

    /// Gives every rank the greatest of all ranks' `values`.
    fn maximum(&self, values: &mut [u64], schedule: Schedule) -> Result<()> {
        let mut raw = RawCall::new(Kind::AllReduce, DataType::U64);
        (raw.output, raw.count, raw.op) = (values.as_mut_ptr().cast(), values.len(), Op::Max);
        raw.input = raw.output;
        let mut call = Call::new(&raw, self.health.rank, self.health.ranks).map_err(Error::InvalidArgument)?;
        let plan = self.planner.plan_with(&call, schedule);
        // SAFETY: the call's only buffer is `values`, which is borrowed until it has ended.
        unsafe { self.host.run(&mut call, plan) }
    }

    /// The seconds that a [maximum](Self::maximum) of `buffer` takes on the slowest rank.
    fn time(&self, buffer: &mut [u64], schedule: Schedule, calls: usize) -> Result<f64> {
        let greatest = |values: &mut [u64]| self.maximum(values, self.schedule(Pattern::Butterfly));
        // The first call connects, and further ones move the ports to RDMA.
        let (start, mut is_cold) = (Instant::now(), [1]);
        while is_cold != [0] {
            self.maximum(buffer, schedule)?;
            is_cold = [(self.host.is_warming_up() && start.elapsed() < LONGEST_WARM_UP).into()];
            greatest(&mut is_cold)?;
        }
        let mut nanoseconds = [0; BATCHES];
        for batch in &mut nanoseconds {
            let start = Instant::now();
            (0..calls).try_for_each(|_| self.maximum(buffer, schedule))?;
            *batch = start.elapsed().as_nanos() as u64;
        }
        greatest(&mut nanoseconds)?;
        Ok(nanoseconds.into_iter().min().unwrap_or(0) as f64 * 1e-9 / calls as f64)
    }
}

fn class(bytes: usize) -> Class {
    Class::of(Kind::AllReduce, DataType::U64, Operator::Max, bytes)
}

/// The figure for which the `model` predicts the `seconds` that `schedule` took, given how it enters the `cost`.
fn fit(model: &Model, schedule: Schedule, bytes: usize, seconds: f64, cost: impl Fn(f64) -> Cost) -> f64 {
    let predict = |figure| Model { measured: cost(figure), ..model.clone() }.predict(schedule, class(bytes));
    // Halving, since only the basic operations give the same result on every host.
    let (mut low, mut high) = (1e-11, 100.0f64);
    while high > 1.01 * low {
        let middle = (low * high).sqrt();
        if predict(middle) < seconds { low = middle } else { high = middle }
    }
    high
}
