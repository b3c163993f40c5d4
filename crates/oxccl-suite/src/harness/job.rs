//! Starts a test's processes, lets them meet, and kills them if one fails or the deadline passes.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use oxccl::UniqueId;
use rustix::io::{FdFlags, fcntl_setfd};

use super::Layout;
use super::board::Board;
use super::fault::{Fault, Order};
use super::process::{Event, NOTE, Process, State};

const ASSIGNMENT: &str = "OXCCL_TEST_ASSIGNMENT";
/// What a process brings to a meeting. Each gets back the bitwise or of all.
pub type Token = [u8; 128];
/// How many communicators a scenario can join.
const IDS: usize = 64;
/// How long the other processes get to tell their side of a failure.
const GRACE: Duration = Duration::from_millis(500);

/// What one process of a job is to do.
pub struct Assignment {
    pub test: String,
    pub own: std::ops::Range<usize>,
    pub ranks: usize,
    pub seed: u64,
    pub board: RawFd,
    pub ids: Vec<UniqueId>,
}

impl Assignment {
    pub fn from_env() -> Option<Self> {
        let text = std::env::var(ASSIGNMENT).ok()?;
        let words: Vec<&str> = text.split(' ').collect();
        let [test, first, end, ranks, seed, board, ids @ ..] = &words[..] else { panic!("{ASSIGNMENT} is damaged") };
        Some(Self {
            test: test.to_string(),
            own: first.parse().unwrap()..end.parse().unwrap(),
            ranks: ranks.parse().unwrap(),
            seed: seed.parse().unwrap(),
            board: board.parse().unwrap(),
            ids: ids.iter().map(|id| id.parse().unwrap()).collect(),
        })
    }
}

pub struct Job {
    processes: Vec<Process>,
    events: Receiver<Event>,
    /// The orders that have not been carried out, and when each is due.
    agenda: Vec<(Instant, Order)>,
    board: Board,
}

impl Job {
    pub fn start(test: &str, layout: Layout, seed: u64) -> Self {
        let (sizes, binary) = (layout.processes(), std::env::current_exe().unwrap());
        let ids = [(); IDS].map(|()| UniqueId::local().unwrap().to_string()).join(" ");
        let ((sender, events), board_file) = (mpsc::channel(), Board::create());
        let (ranks, mut first, board) = (sizes.iter().sum::<usize>(), 0, board_file.as_raw_fd());
        let (mut processes, mut sockets) = (Vec::new(), Vec::new());
        for (index, size) in sizes.iter().enumerate() {
            let (ours, theirs) = UnixStream::pair().unwrap();
            let namespace = layout.namespace(first);
            let mut command = Command::new(if namespace.is_some() { "ip".as_ref() } else { binary.as_os_str() });
            if let Some(namespace) = namespace {
                command.args(["netns", "exec", &namespace]).arg(&binary);
            }
            command.env(ASSIGNMENT, format!("{test} {first} {} {ranks} {seed} {board} {ids}", first + size));
            command.stdin(OwnedFd::from(theirs));
            // SAFETY: one system call, on a descriptor that is open until all processes have started.
            unsafe { command.pre_exec(move || Ok(fcntl_setfd(BorrowedFd::borrow_raw(board), FdFlags::empty())?)) };
            processes.push(Process::start(command, first..first + size, index, sender.clone()));
            sockets.push(ours);
            first += size;
        }
        thread::spawn(move || hold_meetings(sockets));
        Self { processes, events, agenda: Vec::new(), board: Board::map(board_file) }
    }

    /// Waits for the processes, and returns their output: as an error unless all succeeded in time.
    pub fn finish(mut self, deadline: Duration) -> Result<String, String> {
        let (mut end, mut failure) = (Instant::now() + deadline, None);
        while self.has_a_future() {
            self.agenda.sort_by_key(|(due, _)| *due);
            let next = self.agenda.first().map_or(end, |(due, _)| end.min(*due));
            match self.events.recv_timeout(next.saturating_duration_since(Instant::now())) {
                Ok(Event::Ordered(order)) => self.agenda.push((Instant::now() + order.delay, order)),
                Ok(Event::Ended(index)) => {
                    let process = &mut self.processes[index];
                    if let (Err(status), None) = (process.reap(), &failure) {
                        failure = Some(format!("{} ended with {status}", process.label()));
                        end = Instant::now() + GRACE;
                    }
                }
                Err(_) if next < end => {
                    let (_, order) = self.agenda.remove(0);
                    self.carry_out(order);
                }
                Err(_) => {
                    failure.get_or_insert(format!("the job did not end within {deadline:?}"));
                    break;
                }
            }
        }
        self.processes.iter_mut().for_each(|process| process.make(State::Killed));
        let mut report = String::new();
        for process in self.processes {
            let (label, (status, output)) = (process.label(), process.into_output());
            match failure {
                Some(_) => report += &format!("--- {label} ({status})\n{output}"),
                None => report.extend(output.split_inclusive('\n').filter(|line| !line.starts_with(NOTE))),
            }
        }
        match failure {
            Some(failure) => Err(format!("{failure}\n{report}")),
            None => Ok(report),
        }
    }

    /// Whether any process is left, other than those that are stopped for good.
    fn has_a_future(&self) -> bool {
        let is_left = |state| state != State::Reaped && (state != State::Stopped || !self.agenda.is_empty());
        self.processes.iter().any(|process| is_left(process.state))
    }

    fn carry_out(&mut self, order: Order) {
        let state = match order.fault {
            Fault::Kill => State::Killed,
            Fault::Stop | Fault::Pause(_) => State::Stopped,
            Fault::Continue => State::Running,
        };
        if state != State::Running {
            self.board.mark_fault();
        }
        let is_hit = |process: &&mut Process| order.victims.iter().any(|victim| process.ranks.contains(victim));
        let mut hit: Vec<_> = self.processes.iter_mut().filter(is_hit).collect();
        hit.iter_mut().for_each(|process| process.make(state));
        hit.iter().for_each(|process| process.settle());
        if let Fault::Pause(length) = order.fault {
            self.agenda.push((Instant::now() + length, Order { fault: Fault::Continue, ..order }));
        } else if let Some(waiter) = order.waiter {
            self.board.obeyed(waiter).fetch_add(1, SeqCst);
        }
    }
}

/// Answers all processes whenever each has either sent a token or exited.
fn hold_meetings(mut sockets: Vec<UnixStream>) {
    while !sockets.is_empty() {
        let (mut all, mut token): (Token, Token) = ([0; _], [0; _]);
        sockets.retain_mut(|socket| {
            let came = socket.read_exact(&mut token).is_ok();
            all.iter_mut().zip(token).for_each(|(all, byte)| *all |= byte);
            came
        });
        sockets.retain_mut(|socket| socket.write_all(&all).is_ok());
    }
}
