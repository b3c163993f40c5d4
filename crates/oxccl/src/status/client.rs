//! Asking one process. Anyone can listen at a name like ours, so the kernel says whose it is, and replies are bounded.

use std::fmt;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process::Uid;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space, set_thread_res_uid};

use super::credentials::{Credentials, ROOT, Users, may_see, own_uid};
use super::discovery::{self, Door};
use super::protocol::{Fault, Incoming, Outgoing, Reply, Request, VERSION};
use crate::net::{Interests, Socket};

/// A process may be busy with inquiries for other callers.
pub(super) const PATIENCE: Duration = Duration::from_secs(4);
const MAX_INTRODUCTION_LEN: usize = 256 << 10;
const MAX_REPLY_LEN: usize = 16 << 20;
/// All replies of one process together. The largest job needs about half.
const ALLOWANCE: usize = 128 << 20;

/// Why a process gave no answer.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Trouble {
    /// It no longer listens.
    Gone,
    /// It belongs to another user, and was not asked.
    Foreign,
    Stopped,
    Debugged,
    Silent,
    Refused,
    Garbled,
    Version(u16),
    /// The network namespace of this process cannot be entered.
    Walled(u32),
    System(String),
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gone => f.write_str("has hung up"),
            Self::Foreign => f.write_str("belongs to another user"),
            Self::Stopped => f.write_str("is stopped by a signal; `kill -CONT` resumes it"),
            Self::Debugged => f.write_str("is stopped by a debugger"),
            Self::Silent => f.write_str("does not answer"),
            Self::Refused => f.write_str("refuses to answer: it cannot tell that you are its user or root"),
            Self::Garbled => f.write_str("gave an answer that makes no sense"),
            Self::Version(version) => write!(
                f,
                "answers in version {version} of the status format, not {VERSION}; use the command of its release"
            ),
            Self::Walled(pid) => write!(
                f,
                "is in a network namespace that you cannot enter; try `nsenter -t {pid} -U -n --preserve-credentials \
                 oxccl status`, or root"
            ),
            Self::System(cause) => write!(f, "cannot be asked: {cause}"),
        }
    }
}

/// The way to one process.
pub(super) struct Client {
    pub door: Door,
    /// Whoever first listened there. Nobody else is believed.
    pub owner: Credentials,
    users: Users,
    /// Whether root calls as the owner, because the process's user namespace does not know root.
    poses: bool,
    allowance: usize,
}

/// A request that has been sent.
pub(super) struct Question {
    socket: Socket,
    limit: usize,
}

impl Client {
    pub(super) fn new(door: Door, users: Users) -> Self {
        Self { door, owner: Credentials::default(), users, poses: false, allowance: ALLOWANCE }
    }

    pub(super) fn ask(&mut self, request: &Request) -> Result<Question, Trouble> {
        let socket = self.connect()?;
        let owner = self.users.behind(&socket);
        if self.owner.uid.is_some() && owner != self.owner {
            return Err(Trouble::Gone);
        }
        self.admit(owner)?;
        // A request fits in a new socket. A process that has refused us may have hung up, and its reply says so.
        let _ = Outgoing::new(request).push(&socket);
        let limit = if *request == Request::Introduction { MAX_INTRODUCTION_LEN } else { MAX_REPLY_LEN };
        Ok(Question { socket, limit: limit.min(self.allowance) })
    }

    /// Takes the socket to be that of `owner`, and says if it is no use asking.
    pub(super) fn admit(&mut self, owner: Credentials) -> Result<(), Trouble> {
        self.owner = owner;
        if !may_see(Some(own_uid()), owner.uid) {
            return Err(Trouble::Foreign);
        }
        if owner.pid.is_some_and(discovery::is_stopped) { Err(Trouble::Stopped) } else { Ok(()) }
    }

    /// The reply to `question`, which was `request`.
    pub(super) fn hear(&mut self, question: Question, request: &Request, end: Instant) -> Result<Reply, Trouble> {
        let mut incoming = Incoming::default();
        loop {
            return match incoming.pull(&question.socket, question.limit) {
                Ok(Some(Reply::Refused)) if own_uid() == ROOT && self.owner.uid != Some(ROOT) && !self.poses => {
                    self.poses = true;
                    self.ask(request).and_then(|question| self.hear(question, request, end))
                }
                Ok(Some(Reply::Refused)) => Err(Trouble::Refused),
                Ok(Some(reply)) => {
                    self.allowance = self.allowance.saturating_sub(incoming.0.len());
                    Ok(reply)
                }
                Ok(None) if Instant::now() < end => {
                    Interests::of([&question.socket], PollFlags::IN).wait(end).map_err(system)?;
                    continue;
                }
                Ok(None) if self.owner.pid.is_some_and(discovery::is_held_by_debugger) => Err(Trouble::Debugged),
                Ok(None) => Err(Trouble::Silent),
                Err(Fault::Closed) => Err(Trouble::Gone),
                Err(Fault::Garbled) => Err(Trouble::Garbled),
                Err(Fault::Version(version)) => Err(Trouble::Version(version)),
            };
        }
    }

    pub(super) fn call(&mut self, request: &Request) -> Result<Reply, Trouble> {
        let question = self.ask(request)?;
        self.hear(question, request, Instant::now() + PATIENCE)
    }

    fn connect(&self) -> Result<Socket, Trouble> {
        let connect = || {
            if let Some(pid) = self.door.neighbour {
                let namespace = File::open(format!("/proc/{pid}/ns/net")).map_err(|_| Trouble::Gone)?;
                move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
                    .map_err(|_| Trouble::Walled(pid))?;
            }
            if let Some(uid) = self.owner.uid.filter(|_| self.poses) {
                set_thread_res_uid(None, Uid::from_raw(uid), None).map_err(|_| Trouble::Refused)?;
            }
            Socket::connect_to_name(&self.door.name).map_err(|errno| match errno {
                Errno::CONNREFUSED => Trouble::Gone,
                Errno::AGAIN => Trouble::Silent,
                errno => system(errno),
            })
        };
        if self.door.neighbour.is_none() && !self.poses {
            return connect();
        }
        // The namespace and the user are a thread's own, and end with it.
        thread::scope(|scope| {
            let thread = thread::Builder::new().spawn_scoped(scope, connect).map_err(system)?;
            thread.join().unwrap_or(Err(Trouble::Silent))
        })
    }
}

fn system(cause: impl Into<io::Error>) -> Trouble {
    Trouble::System(cause.into().to_string())
}
