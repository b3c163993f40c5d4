//! Who is at the other end of a Unix socket, on the kernel's word.

use std::fs;
use std::os::fd::{AsFd, AsRawFd};

use crate::net::Socket;

pub(super) const ROOT: u32 = 0;

/// As this process's namespaces see them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Credentials {
    pub uid: Option<u32>,
    pub pid: Option<u32>,
}

/// Which users this process can tell apart.
#[derive(Clone, Copy)]
pub(super) struct Users {
    /// What the kernel reports for all users that the user namespace has no number for, if there are any.
    overflow: Option<u32>,
}

impl Users {
    pub(super) fn here() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        Self::new(&read("/proc/self/uid_map"), &read("/proc/sys/kernel/overflowuid"))
    }

    fn new(map: &str, overflow: &str) -> Self {
        let has_all = map.split_whitespace().eq(["0", "0", "4294967295"]);
        Self { overflow: (!has_all).then(|| overflow.trim().parse().unwrap_or(65534)) }
    }

    fn known(self, uid: u32) -> Option<u32> {
        (Some(uid) != self.overflow).then_some(uid)
    }

    /// Those of whoever connected `socket`, or listened for it.
    pub(super) fn behind(self, socket: &Socket) -> Credentials {
        // Not through rustix, whose type cannot hold the 0 that stands for a process outside this PID namespace.
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let (fd, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
        // SAFETY: the kernel writes at most `len` bytes of integers to `peer`.
        if unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len) } != 0 {
            return Credentials::default();
        }
        Credentials { uid: self.known(peer.uid), pid: u32::try_from(peer.pid).ok().filter(|&pid| pid != 0) }
    }
}

pub(super) fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Whether `caller` may see the jobs of `owner`.
pub(super) fn may_see(caller: Option<u32>, owner: Option<u32>) -> bool {
    caller.zip(owner).is_some_and(|(caller, owner)| caller == owner || caller == ROOT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_owner_and_root_may_see_a_job() {
        let allowed = |caller, owner| may_see(Some(caller), Some(owner));
        assert!(allowed(1000, 1000) && allowed(ROOT, 1000) && !allowed(1001, 1000) && !allowed(1000, ROOT));
        assert!(!may_see(None, None) && !may_see(None, Some(1000)) && !may_see(Some(ROOT), None));
    }

    #[test]
    fn the_overflow_uid_is_a_user_only_where_all_users_have_numbers() {
        assert_eq!(Users::new("         0          0 4294967295\n", "65534\n").known(65534), Some(65534));
        for map in ["0 1000 1\n", "0 100000 65536\n", ""] {
            assert_eq!([0, 65534].map(|uid| Users::new(map, "").known(uid)), [Some(0), None]);
            assert_eq!([7, 65534].map(|uid| Users::new(map, "7\n").known(uid)), [None, Some(65534)]);
        }
    }
}
