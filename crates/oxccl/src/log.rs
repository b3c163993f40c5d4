//! The log. Warnings reach stderr with no set-up.

use std::fmt::{self, Display};
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::{Config, background};

/// How long a warning may hold up the thread that has it.
const LONGEST_WRITE: Duration = Duration::from_millis(400);

/// How much is logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum LogLevel {
    /// Failures, and promises that a setting gives up.
    Warn,
    /// Also what start-up found and chose.
    Info,
    /// Also every call.
    Trace,
}

/// Takes a log's lines in place of stderr.
///
/// ```
/// let mut config = oxccl::Config::default();
/// config.log_sink = Some(oxccl::LogSink::new(|level, rank, line| println!("{level:?} on rank {rank}: {line}")));
/// ```
#[derive(Clone)]
pub struct LogSink(Arc<Sink>);

type Sink = dyn Fn(LogLevel, usize, &str) + Send + Sync;

impl LogSink {
    /// `sink` gets each line's level, rank and text. It is called on any thread, also from inside the
    /// library's calls, so it must not use the communicator.
    pub fn new(sink: impl Fn(LogLevel, usize, &str) + Send + Sync + 'static) -> Self {
        Self(Arc::new(sink))
    }
}

impl fmt::Debug for LogSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LogSink")
    }
}

/// One rank's log.
#[derive(Clone)]
pub(crate) struct Log {
    level: LogLevel,
    /// `None` for a complaint that is no rank's.
    rank: Option<usize>,
    file: Option<Arc<File>>,
    sink: Option<LogSink>,
}

impl Log {
    pub(crate) fn new(config: &Config, rank: usize) -> Self {
        Self::open(config, Some(rank))
    }

    pub(crate) fn open(config: &Config, rank: Option<usize>) -> Self {
        let mut log = Self { level: config.log_level, rank, file: None, sink: config.log_sink.clone() };
        if let Some(pattern) = &config.log_file {
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            let path = pattern.to_string_lossy().replace("%p", &std::process::id().to_string()).replace("%h", &host);
            match OpenOptions::new().create(true).append(true).open(&path) {
                Ok(file) => log.file = Some(Arc::new(file)),
                Err(cause) => log.warn(format_args!("cannot open the log file {path}, so using stderr: {cause}")),
            }
        }
        log
    }

    pub(crate) fn warn(&self, message: impl Display) {
        self.write(LogLevel::Warn, "warning: ", &message);
    }

    /// For a thread that others depend on. The sink or stderr may be locked by the very call that waits for it, so
    /// another thread writes, and is left behind if it is slow.
    pub(crate) fn warn_promptly(&self, lines: Vec<String>) {
        let (log, copy, (writing, written)) = (self.clone(), lines.clone(), mpsc::channel::<()>());
        let write = move || {
            copy.iter().for_each(|line| log.warn(line));
            drop(writing);
        };
        match background::spawn("oxccl-log", write) {
            Ok(_) if written.recv_timeout(LONGEST_WRITE) == Err(RecvTimeoutError::Timeout) => {}
            Ok(thread) => drop(thread.join()),
            Err(_) => lines.iter().for_each(|line| self.warn(line)),
        }
    }

    pub(crate) fn info(&self, message: impl Display) {
        if self.level >= LogLevel::Info {
            self.write(LogLevel::Info, "", &message);
        }
    }

    #[inline]
    pub(crate) fn trace(&self, message: impl Display) {
        if self.level >= LogLevel::Trace {
            self.write(LogLevel::Trace, "", &message);
        }
    }

    /// One write per line, so that ranks do not interleave. A log that cannot be written fails no call.
    fn write(&self, level: LogLevel, label: &str, message: &dyn Display) {
        let rank = self.rank.map_or(String::new(), |rank| format!(" rank {rank}"));
        let line = format!("oxccl{rank}: {label}{message}\n");
        if let Some(mut file) = self.file.as_deref() {
            let _ = file.write_all(line.as_bytes());
        }
        if let Some(LogSink(sink)) = &self.sink {
            // Unwinding from here could leave peers reading the buffers of a call that has ended.
            let _ = panic::catch_unwind(AssertUnwindSafe(|| sink(level, self.rank.unwrap_or(0), &message.to_string())));
        } else if level == LogLevel::Warn || self.file.is_none() {
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }
}
