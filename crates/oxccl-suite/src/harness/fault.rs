//! Signals for the processes of a job. Ranks order them, and the runner sends them: it is never stopped itself,
//! and knows the processes in whatever namespace they are.

use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::{Rank, wait_until};

/// Starts a line with an [`Order`].
const ORDER: &str = "@order ";

/// What befalls the process of a rank, and so all ranks that are threads of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// `SIGKILL`, which the job does not count as a failure.
    Kill,
    /// `SIGSTOP`. A process that is still stopped when all others have ended is killed.
    Stop,
    /// `SIGCONT`.
    Continue,
    /// `SIGSTOP`, and `SIGCONT` after so long.
    Pause(Duration),
}

pub(super) struct Order {
    pub fault: Fault,
    pub victims: Vec<usize>,
    pub delay: Duration,
    /// The rank that waits until it has been carried out.
    pub waiter: Option<usize>,
}

impl Order {
    fn send(&self) {
        let (kind, length) = match self.fault {
            Fault::Kill => (0, 0),
            Fault::Stop => (1, 0),
            Fault::Continue => (2, 0),
            Fault::Pause(length) => (3, length.as_micros() as usize),
        };
        let head = [kind, length, self.delay.as_micros() as usize, self.waiter.map_or(0, |rank| rank + 1)];
        let words: Vec<String> = head.iter().chain(&self.victims).map(usize::to_string).collect();
        std::io::stderr().write_all(format!("{ORDER}{}\n", words.join(" ")).as_bytes()).unwrap();
    }

    pub fn parse(line: &str) -> Option<Self> {
        let words = line.split_once(ORDER)?.1.split_whitespace();
        let numbers: Vec<usize> = words.map(|word| word.parse().unwrap()).collect();
        let (&[kind, length, delay, waiter], victims) = numbers.split_first_chunk()?;
        let [length, delay] = [length, delay].map(|micros| Duration::from_micros(micros as u64));
        let fault = [Fault::Kill, Fault::Stop, Fault::Continue, Fault::Pause(length)][kind];
        Some(Self { fault, victims: victims.to_vec(), delay, waiter: waiter.checked_sub(1) })
    }
}

impl Rank<'_> {
    /// Returns once the victims are dead, stopped or running again. This rank may be one of them.
    pub fn inflict(&self, fault: Fault, victims: &[usize]) {
        let obeyed = self.board.obeyed(self.rank);
        let before = obeyed.load(SeqCst);
        Order { fault, victims: victims.to_vec(), delay: Duration::ZERO, waiter: Some(self.rank) }.send();
        wait_until(|| obeyed.load(SeqCst) > before);
    }

    /// Returns at once, so that the fault can find this rank in the middle of a call.
    pub fn inflict_after(&self, delay: Duration, fault: Fault, victims: &[usize]) {
        Order { fault, victims: victims.to_vec(), delay, waiter: None }.send();
    }

    /// How long ago a process of the job was last killed or stopped, or a rank called [`Self::mark_fault`].
    pub fn since_fault(&self) -> Option<Duration> {
        self.board.since_fault()
    }

    /// For a fault that is no signal, just before it.
    pub fn mark_fault(&self) {
        self.board.mark_fault();
    }

    /// Waits for all ranks but the `absent`. [`Self::meet`] would wait for those that are stopped.
    pub fn meet_without(&self, absent: &[usize]) {
        let others = (0..self.ranks).filter(|other| *other != self.rank && !absent.contains(other));
        let arrive = |other| (other, self.board.arrivals(self.rank, other).fetch_add(1, SeqCst));
        for (other, earlier) in others.map(arrive).collect::<Vec<_>>() {
            wait_until(|| self.board.arrivals(other, self.rank).load(SeqCst) > earlier);
        }
    }
}
