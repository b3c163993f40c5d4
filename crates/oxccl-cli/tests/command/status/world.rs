//! A host of a test's own, in namespaces, so that the command meets only the test's jobs, and none outlives it.

use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use serde_json::Value;

use super::scripts;
use crate::running::{Ended, OXCCL, Running, piped, start, text};

const INSIDE: &str = "OXCCL_TEST_INSIDE";
const SCRIPT: &str = "OXCCL_TEST_SCRIPT";
const DEADLINE: Duration = Duration::from_secs(60);

/// Runs the calling test again, on its own host, where it does `body`. The ranks that it starts are that test too.
pub fn on_own_host(body: impl FnOnce()) {
    if let Ok(script) = env::var(SCRIPT) {
        scripts::play(&script);
    }
    if env::var_os(INSIDE).is_some() {
        assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
        return body();
    }
    let unshare = || {
        let mut command = piped("unshare");
        command.args(["--net", "--pid", "--mount-proc", "--kill-child"]).args((!is_root()).then_some("-Ur"));
        command
    };
    if !unshare().args(["ip", "link"]).output().is_ok_and(|output| output.status.success()) {
        return skip("it needs `unshare`, `ip`, and root or user namespaces");
    }
    let ended = start(unshare().arg(env::current_exe().unwrap()).args(this_test()).env(INSIDE, "1")).end();
    let output = String::from_utf8_lossy(&ended.stdout);
    assert!(ended.code == Some(0) && output.contains("1 passed"), "{output}{}", ended.stderr);
}

/// The same, for a test that starts processes as other users.
pub fn on_own_host_with_users(body: impl FnOnce()) {
    let has_users =
        || piped("setpriv").args(["--reuid=1001", "unshare", "-Ur", "true"]).status().is_ok_and(|s| s.success());
    if env::var_os(INSIDE).is_none() && !(is_root() && has_users()) {
        return skip("it needs root, `setpriv` and user namespaces");
    }
    on_own_host(body);
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn skip(reason: &str) {
    // Past the test harness, which would swallow it.
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", this_test()[0]);
}

fn this_test() -> [String; 3] {
    [thread::current().name().unwrap(), "--exact", "--nocapture"].map(String::from)
}

/// `program`, started through the words of `wrapper`. Another user may have no way to it but a descriptor.
fn wrapped(wrapper: &str, program: &str) -> Command {
    let mut command = piped("env");
    command.args(wrapper.split_whitespace()).arg("/proc/self/fd/0").stdin(File::open(program).unwrap());
    command
}

pub fn as_user(uid: u32) -> String {
    format!("setpriv --reuid={uid} --regid={uid} --clear-groups")
}

/// Processes that play a script. They are killed when this is dropped.
pub struct Job(pub Vec<Running>);

impl Job {
    pub fn start(script: &str, ranks: usize) -> Self {
        Self::start_through(script, &vec![""; ranks])
    }

    /// Starts a rank through each of `wrappers`, which may begin by setting variables.
    pub fn start_through(script: &str, wrappers: &[impl AsRef<str>]) -> Self {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(20_000);
        let root = format!("127.0.0.1:{}", NEXT_PORT.fetch_add(1, Ordering::Relaxed));
        let start_rank = |(rank, wrapper): (usize, &str)| {
            let mut command = wrapped(wrapper, env::current_exe().unwrap().to_str().unwrap());
            command.args(this_test()).env(SCRIPT, script).env("OXCCL_ROOT", &root).env("OXCCL_SECRET", "sesame");
            start(command.env("OXCCL_RANK", rank.to_string()).env("OXCCL_SIZE", wrappers.len().to_string()))
        };
        Self::when_ready(wrappers.iter().map(AsRef::as_ref).enumerate().map(start_rank).collect(), 1)
    }

    /// One `oxccl run`, started through `wrapper`, whose ranks get a `spare` argument.
    pub fn launch(wrapper: &str, script: &str, ranks: usize, spare: &str) -> Self {
        let mut command = wrapped(wrapper, OXCCL);
        // The launcher gives its standard input to rank 0 alone.
        let program = File::open(env::current_exe().unwrap()).unwrap();
        let program = rustix::io::dup(program).unwrap();
        let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&program));
        command.args(["run", "-n", &ranks.to_string(), &path]).args(this_test()).args(["--skip", spare]);
        Self::when_ready(vec![start(command.env(SCRIPT, script))], ranks)
    }

    fn when_ready(processes: Vec<Running>, ranks_each: usize) -> Self {
        for process in processes.iter().flat_map(|process| std::iter::repeat_n(process, ranks_each)) {
            while !process.line().contains(scripts::READY) {}
        }
        Self(processes)
    }

    pub fn pid(&self, index: usize) -> u32 {
        self.0[index].child.id()
    }
}

/// What `oxccl status` does with `words`.
pub fn status(words: &str) -> Ended {
    status_through("", words)
}

pub fn status_through(wrapper: &str, words: &str) -> Ended {
    start(wrapped(wrapper, OXCCL).arg("status").args(words.split_whitespace())).end()
}

pub fn jobs(ended: &Ended) -> Vec<Value> {
    text(ended).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Asks until the only job `is_there`.
#[track_caller]
pub fn await_job(words: &str, is_there: impl Fn(&Value) -> bool) -> Value {
    let end = Instant::now() + DEADLINE;
    loop {
        let ended = status(&format!("--json {words}"));
        match &jobs(&ended)[..] {
            [job] if is_there(job) => return job.clone(),
            _ => assert!(Instant::now() < end, "{}{}", text(&ended), ended.stderr),
        }
        thread::sleep(Duration::from_millis(100));
    }
}

/// Checks the exit code, and that some line holds each of `parts`, however it is spaced.
#[track_caller]
pub fn assert_shows(ended: &Ended, code: i32, parts: &[&str]) {
    let all = format!("{}{}", text(ended), ended.stderr);
    let lines: Vec<_> = all.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for part in parts {
        assert!(lines.iter().any(|line| line.contains(part)), "no `{part}` in:\n{all}");
    }
    assert_eq!(ended.code, Some(code), "{all}");
}
