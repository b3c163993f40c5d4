//! The ranks' processes. Each leads a process group, which its children inherit.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use oxccl::UniqueId;
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, getpid, getppid, getrlimit, kill_process_group,
    set_parent_process_death_signal, setrlimit, waitid,
};
use signal_hook::low_level::signal_name;

use super::Layout;
use super::keeper::Keeper;
use crate::failure::{Failure, Result};

/// Dropping it kills every group. No rank is reaped before that, so no group's ID can pass to a stranger.
pub struct Ranks {
    children: Vec<Child>,
    keeper: Keeper,
    /// The limit that the launcher was given, and that the ranks get.
    descriptors: Rlimit,
}

impl Ranks {
    pub fn new() -> Result<Self> {
        // SAFETY: this installs no handler. If SIGCHLD stayed ignored, the kernel would discard the exit codes.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        // The launcher holds two pipes for each rank. If it may not, making them will say so.
        let descriptors = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });
        Ok(Self { children: Vec::new(), keeper: Keeper::start()?, descriptors })
    }

    /// Starts `rank`, and returns it with its stdout and stderr.
    pub fn start(
        &mut self,
        words: &[OsString],
        id: &UniqueId,
        rank: usize,
        layout: Layout,
    ) -> Result<(Process, OwnedFd, OwnedFd)> {
        let pipe = || io::pipe().map_err(Failure::system("make a pipe"));
        let (stdout, stderr) = (pipe()?, pipe()?);
        // Reading the terminal from outside its foreground group would stop the rank.
        let stdin = if rank == 0 && !io::stdin().is_terminal() { Stdio::inherit() } else { Stdio::null() };
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(stdin).stdout(stdout.1).stderr(stderr.1).process_group(0);
        command.env("OXCCL_ID", id.to_string()).envs(layout.variables(rank));

        let (launcher, descriptors) = (getpid(), self.descriptors);
        let prepare = move || {
            setrlimit(Resource::Nofile, descriptors)?;
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() == Some(launcher) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
        };
        // SAFETY: the closure makes three system calls and allocates nothing.
        unsafe { command.pre_exec(prepare) };

        let child = command.spawn().map_err(|cause| Failure::not_started(&words[0], &cause))?;
        let pid = Pid::from_child(&child);
        self.children.push(child);
        self.keeper.entrust(pid)?;
        Ok((Process(pid), stdout.0.into(), stderr.0.into()))
    }

    /// Asks every process to end, stopped ones too.
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        for child in &self.children {
            // The group may be empty by now.
            let _ = kill_process_group(Pid::from_child(child), signal);
        }
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        self.keeper.dismiss();
        for child in &mut self.children {
            // A rank may have moved to another group.
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// One rank's process.
pub struct Process(Pid);

impl Process {
    /// Waits for its end without reaping it.
    pub fn wait(self) -> Exit {
        let status = retry_on_intr(|| waitid(WaitId::Pid(self.0), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
        let status = status.ok().flatten();
        match status.and_then(|status| status.exit_status()) {
            Some(code) => Exit::Code(code),
            // With no status at all, `Ranks` has killed and reaped it.
            None => Exit::Signal(status.and_then(|status| status.terminating_signal()).unwrap_or(libc::SIGKILL)),
        }
    }
}

/// How a process ended.
#[derive(Clone, Copy)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    pub fn failure(self, rank: usize) -> Option<Failure> {
        let (code, how) = match self {
            Self::Code(0) => return None,
            Self::Code(code) => (code as u8, format!("exited with code {code}")),
            Self::Signal(signal) => {
                let name = signal_name(signal).map_or(String::new(), |name| format!(" ({name})"));
                (Failure::signal(signal).code, format!("was killed by signal {signal}{name}"))
            }
        };
        Some(Failure { code, message: Some(format!("rank {rank} {how}")) })
    }
}
