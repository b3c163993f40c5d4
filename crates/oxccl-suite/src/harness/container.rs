//! Puts each process of a job into namespaces of its own, as `OXCCL_TEST_UNSHARE` says. Needs root.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::{io, ptr};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::setting;

/// The kinds of namespace that no two processes share, by their names in `/proc/self/ns`.
pub fn unshared() -> Vec<String> {
    setting::<String>("OXCCL_TEST_UNSHARE").iter().flat_map(|list| list.split(',')).map(String::from).collect()
}

pub(super) fn spawn(command: &mut Command) -> io::Result<Child> {
    let flag = |kind: &String| match kind.as_str() {
        "pid" => libc::CLONE_NEWPID,
        "ipc" => libc::CLONE_NEWIPC,
        "mnt" => libc::CLONE_NEWNS,
        _ => panic!("OXCCL_TEST_UNSHARE takes pid, ipc and mnt"),
    };
    let flags = unshared().iter().map(flag).fold(0, |all, flag| all | flag);
    if flags & !libc::CLONE_NEWPID != 0 {
        // SAFETY: it makes only system calls.
        unsafe { command.pre_exec(move || move_in(flags & !libc::CLONE_NEWPID)) };
    }
    if flags & libc::CLONE_NEWPID == 0 {
        return command.spawn();
    }
    // Only a child can enter a PID namespace. This thread must then go back, or it could start no threads.
    let own = File::open("/proc/self/ns/pid")?;
    // SAFETY: it changes only where this thread's children are made.
    checked(unsafe { libc::unshare(libc::CLONE_NEWPID) })?;
    let child = command.spawn();
    move_into_link_name_space(own.as_fd(), Some(LinkNameSpaceType::ProcessID))?;
    child
}

/// A mount namespace gets a `/proc` and a `/dev/shm` of its own, as in a container.
fn move_in(flags: libc::c_int) -> io::Result<()> {
    // SAFETY: the strings are constants, and no mount is made before all are private to this process.
    unsafe {
        checked(libc::unshare(flags))?;
        if flags & libc::CLONE_NEWNS != 0 {
            let private = libc::MS_REC | libc::MS_PRIVATE;
            checked(libc::mount(ptr::null(), c"/".as_ptr(), ptr::null(), private, ptr::null()))?;
            for (kind, place) in [(c"proc", c"/proc"), (c"tmpfs", c"/dev/shm")] {
                checked(libc::mount(kind.as_ptr(), place.as_ptr(), kind.as_ptr(), 0, ptr::null()))?;
            }
        }
    }
    Ok(())
}

fn checked(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
