//! Non-blocking sockets, TCP or Unix with abstract names, which forked children do not keep.
//!
//! A child that kept one would hide its parent's death from the other end, or hold on to a name or a port.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use rustix::event::PollFlags;
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use super::Interests;
use crate::memory::{ForkGuard, ForkHooks};
use crate::sync::lock;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const BACKLOG: i32 = 4096;

/// Must not be used in a forked child, except to drop it.
pub(crate) struct Socket {
    fd: ManuallyDrop<OwnedFd>,
    owner: ForkGuard,
}

impl Socket {
    pub(crate) fn listen_at_name(name: &str) -> Result<Self> {
        let socket = Self::unconnected(AddressFamily::UNIX)?;
        net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        net::listen(&socket, BACKLOG)?;
        Ok(socket)
    }

    pub(crate) fn connect_to_name(name: &str) -> Result<Self> {
        let (socket, name) =
            (Self::unconnected(AddressFamily::UNIX)?, SocketAddrUnix::new_abstract_name(name.as_bytes())?);
        // The kernel picks a free name, which is the caller's origin.
        net::bind(&socket, &SocketAddrUnix::new_unnamed())?;
        retry_on_intr(|| net::connect(&socket, &name))?;
        Ok(socket)
    }

    /// Whether this thread can reach a listener at the abstract `name`, which then finds a caller that has hung up.
    pub(crate) fn is_listening(name: &str) -> bool {
        matches!(Self::connect_to_name(name), Ok(_) | Err(Errno::AGAIN))
    }

    /// At IPv6's unspecified address, it takes IPv4 too. The sockets that it accepts inherit `TCP_NODELAY`.
    pub(super) fn listen(address: SocketAddr) -> Result<Self> {
        let socket = Self::for_tcp(address)?;
        if address.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        net::bind(&socket, &address)?;
        net::listen(&socket, BACKLOG)?;
        Ok(socket)
    }

    /// Only begins to connect. The socket becomes writable once [`Self::is_connected`] has the outcome.
    pub(super) fn connect(address: SocketAddr) -> Result<Self> {
        let socket = Self::for_tcp(address)?;
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => Ok(socket),
            Err(errno) => Err(errno),
        }
    }

    pub(super) fn is_connected(&self) -> Result<bool> {
        if Interests::of([self], PollFlags::OUT).wait(Instant::now())? != [true] {
            return Ok(false);
        }
        sockopt::socket_error(self)??;
        // TCP connects a socket to itself if the kernel happens to give it the very port that it calls.
        if net::getpeername(self)? == Some(net::getsockname(self)?) { Err(Errno::CONNREFUSED) } else { Ok(true) }
    }

    pub(crate) fn accept(&self) -> Result<Self> {
        Self::open(|| retry_on_intr(|| net::accept_with(self, FLAGS)))
    }

    /// The name of the calling end of a Unix socket, as this end sees it. No other socket has it meanwhile, so the two
    /// ends agree only if nobody stands between them. Empty for TCP, whose addresses routers may rewrite.
    pub(super) fn origin(&self, is_caller: bool) -> Result<Vec<u8>> {
        let own = net::getsockname(self)?;
        if own.address_family() != AddressFamily::UNIX {
            return Ok(Vec::new());
        }
        let caller = if is_caller { Some(own) } else { net::getpeername(self)? };
        let caller = caller.and_then(|address| SocketAddrUnix::try_from(address).ok());
        Ok([b"unix", caller.as_ref().and_then(SocketAddrUnix::abstract_name).unwrap_or_default()].concat())
    }

    /// This end's, for TCP.
    pub(super) fn address(&self) -> Result<SocketAddr> {
        net::getsockname(self)?.try_into()
    }

    /// Two ends of a Unix socket.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn pair() -> (Self, Self) {
        let name = format!("oxccl-test-{}", u128::from_le_bytes(super::random().unwrap()));
        let listener = Self::listen_at_name(&name).unwrap();
        (Self::connect_to_name(&name).unwrap(), listener.accept().unwrap())
    }

    fn for_tcp(address: SocketAddr) -> Result<Self> {
        let socket = Self::unconnected(if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET })?;
        sockopt::set_tcp_nodelay(&socket, true)?;
        // Or a connection that has ended, at either end, would keep listeners from its port for a minute.
        sockopt::set_socket_reuseaddr(&socket, true)?;
        Ok(socket)
    }

    fn unconnected(family: AddressFamily) -> Result<Self> {
        Self::open(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))
    }

    fn open(open: impl FnOnce() -> Result<OwnedFd>) -> Result<Self> {
        static HOOKS: ForkHooks = ForkHooks::new(Some(before_fork), Some(after_fork), Some(close_inherited));
        HOOKS.install();
        let owner = ForkGuard::new();
        let mut all = lock_open();
        let fd = open()?;
        all.insert(fd.as_raw_fd());
        Ok(Self { fd: ManuallyDrop::new(fd), owner })
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if !self.owner.forked() {
            let mut all = lock_open();
            all.remove(&self.fd.as_raw_fd());
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.fd) };
        }
    }
}

/// Whether this process or its host is short of descriptors or memory, which says nothing of a peer or the network.
pub(super) fn is_shortage(errno: Errno) -> bool {
    matches!(errno, Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS)
}

type OpenSockets = MutexGuard<'static, BTreeSet<RawFd>>;

/// Held while a socket is opened or closed and across a fork, so a child's list matches its descriptors exactly.
fn lock_open() -> OpenSockets {
    static OPEN: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());
    lock(&OPEN)
}

thread_local! {
    /// Has no destructor, so that it is still there for a thread that forks as it exits.
    static HELD_FOR_FORK: Cell<Option<ManuallyDrop<OpenSockets>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    HELD_FOR_FORK.set(Some(HELD_FOR_FORK.take().unwrap_or_else(|| ManuallyDrop::new(lock_open()))));
}

extern "C" fn after_fork() {
    drop(HELD_FOR_FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn close_inherited() {
    let Some(mut all) = HELD_FOR_FORK.take().map(ManuallyDrop::into_inner) else { return };
    for &fd in all.iter() {
        // SAFETY: the descriptor is open, and the `Socket` that owned it neither uses nor closes it in a child.
        unsafe { rustix::io::close(fd) };
    }
    // Leaked, because the application's allocator may not be ready for use in a child yet.
    std::mem::forget(std::mem::take(&mut *all));
}
