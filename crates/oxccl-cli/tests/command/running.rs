//! The command while it runs, watched through events that each have a deadline.

use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

pub const OXCCL: &str = env!("CARGO_BIN_EXE_oxccl");
const DEADLINE: Duration = Duration::from_secs(120);

/// Dropping it kills the command.
pub struct Running {
    pub child: Child,
    stdout: Receiver<Vec<u8>>,
    stderr: Receiver<Vec<u8>>,
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Ended {
    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = text(self).lines().collect();
        lines.sort();
        lines
    }
}

/// The command with `words`, which are split at spaces.
pub fn oxccl(words: &str) -> Command {
    let mut command = piped(OXCCL);
    command.args(words.split_whitespace());
    command
}

pub fn piped(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("NCCL_SOCKET_IFNAME", "=lo").env("NCCL_IB_DISABLE", "1");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn start(command: &mut Command) -> Running {
    let mut child = command.spawn().unwrap();
    Running { stdout: lines(child.stdout.take()), stderr: lines(child.stderr.take()), child }
}

pub fn text(ended: &Ended) -> &str {
    str::from_utf8(&ended.stdout).unwrap()
}

/// The output of a command that must succeed, with nothing on stderr.
#[track_caller]
pub fn printed(command: &mut Command) -> String {
    let Ended { code, stdout, stderr } = start(command).end();
    assert_eq!((code, &*stderr), (Some(0), ""));
    String::from_utf8(stdout).unwrap()
}

/// Checks for bad usage: no output, and one line that holds `cause`.
#[track_caller]
pub fn assert_refused(command: &mut Command, cause: &str) {
    let ended = start(command).end();
    assert!(ended.code == Some(2) && ended.stdout.is_empty(), "{command:?}: {ended:?}");
    assert!(ended.stderr.contains(cause) && ended.stderr.lines().count() == 1, "{command:?}: {ended:?}");
}

fn lines(pipe: Option<impl Read + Send + 'static>) -> Receiver<Vec<u8>> {
    let (lines, inbox) = mpsc::channel();
    thread::spawn(move || {
        let Some(mut pipe) = pipe.map(BufReader::new) else { return };
        let mut line = Vec::new();
        while pipe.read_until(b'\n', &mut line).unwrap() > 0 && lines.send(line.split_off(0)).is_ok() {}
    });
    inbox
}

fn next(lines: &Receiver<Vec<u8>>) -> Option<Vec<u8>> {
    let line = lines.recv_timeout(DEADLINE);
    assert_ne!(line, Err(RecvTimeoutError::Timeout));
    line.ok()
}

impl Running {
    pub fn line(&self) -> String {
        String::from_utf8(next(&self.stdout).expect("one more line")).unwrap()
    }

    /// Reads `lines` lines like `[0] PID PID`, and returns the processes in rank order.
    pub fn announced(&self, lines: usize) -> Vec<Process> {
        let mut lines: Vec<_> = (0..lines).map(|_| self.line()).collect();
        lines.sort();
        lines.iter().flat_map(|line| line.split_whitespace().skip(1)).map(Process::open).collect()
    }

    /// The processes that the command has started, oldest first.
    pub fn children(&self) -> Vec<Process> {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.child.id())).unwrap();
        children.split_whitespace().map(Process::open).collect()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn end(mut self) -> Ended {
        Process::open(&self.child.id().to_string()).await_end();
        let rest = |lines| std::iter::from_fn(|| next(lines)).flatten().collect::<Vec<_>>();
        let (stdout, stderr) = (rest(&self.stdout), String::from_utf8(rest(&self.stderr)).unwrap());
        Ended { code: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// A process that a test has brought about. Dropping it kills it.
pub struct Process(OwnedFd);

impl Process {
    pub fn open(pid: &str) -> Self {
        Self(pidfd_open(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), PidfdFlags::empty()).unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        pidfd_send_signal(&self.0, signal).unwrap();
    }

    pub fn await_end(&self) {
        let deadline = Timespec::try_from(DEADLINE).unwrap();
        assert_eq!(poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&deadline)), Ok(1), "a process lives on");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = pidfd_send_signal(&self.0, Signal::KILL);
    }
}
