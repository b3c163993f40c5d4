//! What a process holds, so that what it has kept can be told.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use oxccl::SharedBuffer;

use crate::harness::{Rank, wait_until};

/// A thread is listed for a moment after it has been joined.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Census {
    /// Descriptors, threads, mapped files and files on disk.
    things: BTreeSet<String>,
    /// `scripts/soak` keeps the C library from caching stacks, and from allocating anywhere but in `[heap]`.
    anonymous_bytes: u64,
}

impl Census {
    /// Checks that `work`, which all ranks of this process do, leaves nothing behind.
    pub fn around(rank: &Rank, work: impl FnOnce()) {
        // The heap of shared buffers is the process's, and stays.
        drop(SharedBuffer::<u8>::zeroed(1).unwrap());
        let before = rank.on_one_thread(Self::take);
        work();
        let left = rank.on_one_thread(|| before.map(|before| before.leftovers(PATIENCE)));
        assert_eq!(left.flatten().unwrap_or_default(), [""; 0], "left over");
    }

    pub fn take() -> Self {
        let mut things = BTreeSet::new();
        for number in names("/proc/self/fd") {
            // The one that read the list is closed by now.
            let target = fs::read_link(format!("/proc/self/fd/{number}"));
            things.extend(target.map(|target| format!("descriptor {number} of {}", target.display())));
        }
        for id in names("/proc/self/task") {
            let name = fs::read_to_string(format!("/proc/self/task/{id}/comm"));
            things.extend(name.map(|name| format!("thread {id}, {}", name.trim())));
        }
        let mut anonymous_bytes = 0;
        for line in fs::read_to_string("/proc/self/maps").unwrap().lines() {
            let words: Vec<&str> = line.split_whitespace().collect();
            let (start, end) = words[0].split_once('-').unwrap();
            let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).unwrap());
            match words.get(5) {
                None => anonymous_bytes += end - start,
                Some(name) => _ = things.insert(format!("mapping of {name}, inode {}", words[4])),
            }
        }
        // The working directory is the soak's own, and also its home and its place for temporary files.
        things.extend(names(".").into_iter().map(|name| format!("file {name}")));
        let shared = names("/dev/shm").into_iter().filter(|name| name.contains("ccl"));
        things.extend(shared.map(|name| format!("file /dev/shm/{name}")));
        Self { things, anonymous_bytes }
    }

    /// What has come since, and has not gone within `patience`.
    pub fn leftovers(&self, patience: Duration) -> Vec<String> {
        let (start, mut left) = (Instant::now(), Vec::new());
        wait_until(|| {
            let now = Self::take();
            left = now.things.difference(&self.things).cloned().collect();
            if now.anonymous_bytes > self.anonymous_bytes {
                left.push(format!("anonymous mappings of {} bytes", now.anonymous_bytes - self.anonymous_bytes));
            }
            left.is_empty() || start.elapsed() >= patience
        });
        left
    }
}

fn names(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}
