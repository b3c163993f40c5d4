//! One process of a job, as the runner sees it.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, PipeReader};
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::Sender;
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::container;
use super::fault::Order;

/// Starts a line in which a rank says what it is doing. Only each rank's last one is shown.
pub const NOTE: &str = "@rank ";

pub enum Event {
    Ordered(Order),
    /// The output of the process with this index has ended.
    Ended(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    Stopped,
    Killed,
    /// It has been waited for, so its ID may be another's.
    Reaped,
}

pub struct Process {
    pub ranks: Range<usize>,
    pub state: State,
    child: Child,
    output: JoinHandle<String>,
}

impl Process {
    pub fn start(mut command: Command, ranks: Range<usize>, index: usize, events: Sender<Event>) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        let child = container::spawn(&mut command).expect("the test binary can start itself");
        let output = thread::spawn(move || {
            let output = collect(reader, &events);
            let _ = events.send(Event::Ended(index));
            output
        });
        Self { ranks, state: State::Running, child, output }
    }

    pub fn label(&self) -> String {
        let (first, last) = (self.ranks.start, self.ranks.end - 1);
        if first == last { format!("rank {first}") } else { format!("ranks {first}-{last}") }
    }

    /// Sends the signal that brings `state` about.
    pub fn make(&mut self, state: State) {
        if let State::Running | State::Stopped = self.state {
            let signal = match state {
                State::Running => Signal::CONT,
                State::Stopped => Signal::STOP,
                State::Killed | State::Reaped => Signal::KILL,
            };
            kill_process(Pid::from_child(&self.child), signal).unwrap();
            self.state = state;
        }
    }

    /// Waits until the last signal has reached all threads.
    pub fn settle(&self) {
        let change = match self.state {
            State::Running | State::Reaped => return,
            State::Stopped => WaitIdOptions::STOPPED | WaitIdOptions::EXITED,
            State::Killed => WaitIdOptions::EXITED,
        };
        waitid(WaitId::Pid(Pid::from_child(&self.child)), change | WaitIdOptions::NOWAIT).unwrap();
    }

    /// Waits for its end, which is an error unless it succeeded or was killed on purpose.
    pub fn reap(&mut self) -> Result<(), ExitStatus> {
        let status = self.child.wait().unwrap();
        let was_killed = std::mem::replace(&mut self.state, State::Reaped) == State::Killed;
        if status.success() || (was_killed && status.signal() == Some(libc::SIGKILL)) { Ok(()) } else { Err(status) }
    }

    pub fn into_output(mut self) -> (ExitStatus, String) {
        (self.child.wait().unwrap(), self.output.join().unwrap())
    }
}

/// A process's output, followed by the last note of each of its ranks.
fn collect(output: PipeReader, events: &Sender<Event>) -> String {
    let (mut text, mut notes) = (String::new(), BTreeMap::new());
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).into_owned() + "\n";
        if let Some(order) = Order::parse(&line) {
            text += &format!("{:?} for ranks {:?} in {:?}\n", order.fault, order.victims, order.delay);
            let _ = events.send(Event::Ordered(order));
            continue;
        }
        match line.strip_prefix(NOTE).and_then(|note| note.split(':').next()?.parse::<usize>().ok()) {
            Some(rank) => drop(notes.insert(rank, line)),
            None => text += &line,
        }
    }
    text.extend(notes.into_values());
    text
}
