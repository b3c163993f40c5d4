//! What `/proc` says of this host's processes, and of the sockets at which they answer.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;

use super::credentials::Credentials;
use super::protocol;

const MAX_COMMAND_LEN: u64 = 4096;
/// Anyone can make sockets with our names.
const MAX_SOCKETS_PER_NAMESPACE: usize = 1 << 14;
/// The flags of a listening socket in `/proc/net/unix`.
const LISTENING: &str = "00010000";

/// A socket that claims to be a process's.
#[derive(Clone, Debug)]
pub(super) struct Door {
    pub name: String,
    pub process: u64,
    pub inode: u64,
    /// A process in its network namespace, unless that is the caller's.
    pub neighbour: Option<u32>,
}

/// Those in this network namespace, and in that of any process that the caller may inspect, `first` first.
pub(super) fn doors(first: Option<u32>) -> io::Result<Vec<Door>> {
    let namespace = |process: &str| fs::metadata(format!("/proc/{process}/ns/net")).map(|file| file.ino()).ok();
    let mut doors = doors_beside("thread-self", None)?;
    let mut seen = BTreeSet::from([namespace("thread-self"), None]);
    for pid in first.into_iter().chain(pids()?) {
        let process = pid.to_string();
        // A process that has just exited leaves its namespace to the next.
        if let namespace = namespace(&process)
            && !seen.contains(&namespace)
            && let Ok(found) = doors_beside(&process, Some(pid))
        {
            seen.insert(namespace);
            doors.extend(found);
        }
    }
    Ok(doors)
}

fn doors_beside(process: &str, neighbour: Option<u32>) -> io::Result<Vec<Door>> {
    let lines = BufReader::new(File::open(format!("/proc/{process}/net/unix"))?).split(b'\n').map_while(Result::ok);
    let names = lines.filter_map(|line| listener_in(str::from_utf8(&line).ok()?)).take(MAX_SOCKETS_PER_NAMESPACE);
    // The table is not read in one go, so a line may come twice.
    let names: BTreeMap<_, _> = names.collect();
    Ok(names.into_iter().map(|(name, (process, inode))| Door { name, process, inode, neighbour }).collect())
}

fn listener_in(line: &str) -> Option<(String, (u64, u64))> {
    let [_, _, _, LISTENING, _, _, inode, path] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let name = path.strip_prefix('@')?;
    Some((name.into(), (protocol::process_of(name)?, inode.parse().ok()?)))
}

fn pids() -> io::Result<impl Iterator<Item = u32>> {
    Ok(fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

/// By inode, who holds each socket of the processes that the caller may inspect. Of several, the lowest pid.
pub(super) fn holders() -> BTreeMap<u64, Credentials> {
    let inode = |file: io::Result<fs::DirEntry>| -> Option<u64> {
        fs::read_link(file.ok()?.path()).ok()?.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    };
    let mut holders = BTreeMap::new();
    for pid in pids().into_iter().flatten() {
        let uid = fs::metadata(format!("/proc/{pid}")).map(|process| process.uid()).ok();
        for inode in fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().filter_map(inode) {
            holders.entry(inode).or_insert(Credentials { uid, pid: Some(pid) });
        }
    }
    holders
}

/// The program and arguments of `process`, a pid or `self`.
pub(super) fn command(process: impl std::fmt::Display) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(format!("/proc/{process}/cmdline"))
        .and_then(|file| file.take(MAX_COMMAND_LEN).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).trim_end_matches('\0').replace('\0', " ")
}

/// The field at `index` after the process's name, which may itself hold spaces and brackets.
fn stat(pid: u32, index: usize) -> Option<String> {
    let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&line).rsplit_once(')')?.1.split_whitespace().nth(index).map(String::from)
}

pub(super) fn parent(pid: u32) -> Option<u32> {
    stat(pid, 1)?.parse().ok().filter(|&parent| parent != 0)
}

/// Whether `pid` is `ancestor` or descends from it.
pub(super) fn is_under(pid: u32, ancestor: u32) -> bool {
    // Pids that are reused while this reads could form a loop.
    std::iter::successors(Some(pid), |&pid| parent(pid)).take(1024).any(|pid| pid == ancestor)
}

pub(super) fn is_alive(pid: u32) -> bool {
    stat(pid, 0).is_some_and(|state| state != "Z" && state != "X")
}

/// Whether a signal has stopped it. A tracer's stop may be over in a moment, so it does not count.
pub(super) fn is_stopped(pid: u32) -> bool {
    stat(pid, 0).is_some_and(|state| state == "T")
}

pub(super) fn is_held_by_debugger(pid: u32) -> bool {
    stat(pid, 0).is_some_and(|state| state == "t")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_abstract_listeners_with_our_names_are_doors() {
        let line = |flags, path| format!("0000000000000000: 00000002 00000000 {flags} 0001 01 20715 {path}");
        let name = protocol::name(0xabc, 1);
        assert_eq!(listener_in(&line(LISTENING, format!("@{name}"))), Some((name.clone(), (0xabc, 20715))));
        assert_eq!(listener_in(&line("00000000", format!("@{name}"))), None);
        for path in [&name, "@oxccl-status-", "@oxccl-status-x-1", "@other", ""] {
            assert_eq!(listener_in(&line(LISTENING, path.into())), None);
        }
    }
}
