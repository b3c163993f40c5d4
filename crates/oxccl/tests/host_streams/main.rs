//! Host streams, with ranks as threads.

mod failures;
mod notifies;
mod order;
mod quota;
mod work;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{panic, thread};

use oxccl::{Communicator, Config, Element, HostStream, LogSink, Result, StreamBuffer};

const DEADLINE: Duration = Duration::from_secs(120);
const FOR_EVER: Duration = Duration::MAX;
/// More elements than a send can leave in slots.
const LONG: usize = 1 << 20;

/// The warnings of all ranks.
#[derive(Clone, Default)]
struct Warnings(Arc<Mutex<Vec<String>>>);

impl Warnings {
    fn mention(&self, words: &str) -> bool {
        self.0.lock().unwrap().iter().any(|line| line.contains(words))
    }
}

/// Runs `test` with all ranks of a new communicator, within the deadline.
fn with_ranks(ranks: usize, test: impl FnOnce(Vec<Communicator>, &Warnings) -> Result<()> + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let test = thread::spawn(move || {
        let (_running, warnings, mut config) = (running, Warnings::default(), Config::default());
        let lines = Arc::clone(&warnings.0);
        config.log_sink = Some(LogSink::new(move |_, _, line| lines.lock().unwrap().push(line.into())));
        test(Communicator::threads(ranks, &config).unwrap(), &warnings).unwrap();
    });
    assert_ne!(ended.recv_timeout(DEADLINE), Err(RecvTimeoutError::Timeout), "the test hangs");
    test.join().unwrap_or_else(|panic| panic::resume_unwind(panic));
}

/// Runs `test` on a thread for each rank.
fn on_each_rank(ranks: usize, test: fn(&Communicator) -> Result<()>) {
    with_ranks(ranks, move |ranks, _| {
        thread::scope(|threads| ranks.into_iter().for_each(|comm| _ = threads.spawn(move || test(&comm).unwrap())));
        Ok(())
    });
}

/// Streams with one notify each.
fn streams<const N: usize>(comm: &Communicator) -> [HostStream<'_>; N] {
    comm.add_host_streams(&[1; N]).unwrap().try_into().unwrap()
}

fn buffer<T: Element>(elements: &[T]) -> StreamBuffer<T> {
    elements.to_vec().into()
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "`{message}` lacks `{words}`");
}
