//! What containers do to a job's processes. Putting each into namespaces of its own, as `OXCCL_TEST_UNSHARE` says,
//! needs root.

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

/// Makes the calls that reach into other processes fail on this thread, as container runtimes do.
pub fn forbid_access_to_other_processes() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for call in [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev, libc::SYS_ptrace, libc::SYS_pidfd_getfd] {
        steps.push(step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 1));
        steps.push(step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0));
    }
    steps.push(step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the kernel copies the program, and a read of no pieces touches nothing.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program), 0);
        assert_eq!(libc::process_vm_readv(libc::getpid(), std::ptr::null(), 0, std::ptr::null(), 0, 0), -1);
    }
    assert_eq!(io::Error::last_os_error().raw_os_error(), Some(libc::EPERM));
}
