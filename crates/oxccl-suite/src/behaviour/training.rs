//! A loop of checked sums, for faults to land in.

use std::thread;
use std::time::Duration;

use oxccl::{Calls, Communicator, Error, Op, Result};

use super::{LONG, all_reduce};
use crate::harness::Rank;

/// Sums fresh data again and again, until a call fails or a rank says that it `is_done`.
fn train(rank: &Rank, comm: &Communicator, is_done: impl Fn() -> bool) -> Result<()> {
    let mut sum = rank.stage(all_reduce(rank.ranks, LONG));
    for step in 0.. {
        sum.refill(step);
        sum.run(comm).inspect_err(|_| sum.assert_failed_safely())?;
        sum.assert_right();
        let mut done = [u8::from(is_done())];
        comm.all_reduce(&mut done, Op::Max)?;
        if done == [1] {
            break;
        }
    }
    Ok(())
}

/// Trains until a second thread of `saboteur` has done the `deed`, and for a step more.
pub fn train_during(rank: &Rank, comm: &Communicator, saboteur: usize, deed: impl FnOnce() + Send) -> Result<()> {
    train(rank, comm, || true)?;
    thread::scope(|threads| {
        let deed = (rank.rank == saboteur).then(|| threads.spawn(deed));
        train(rank, comm, || deed.as_ref().is_some_and(|deed| deed.is_finished()))
    })?;
    train(rank, comm, || true)
}

/// Trains until it fails, which the `deed` of a second thread is to bring about.
pub fn train_to_failure(rank: &Rank, comm: &Communicator, deed: impl FnOnce() + Send) -> Error {
    train(rank, comm, || true).unwrap();
    rank.meet();
    thread::scope(|threads| {
        threads.spawn(|| {
            // Not a wait for anything: the deed is to find the ranks at work.
            thread::sleep(Duration::from_millis(5));
            deed();
        });
        train(rank, comm, || false).unwrap_err()
    })
}
