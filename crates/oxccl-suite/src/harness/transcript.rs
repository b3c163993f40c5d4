//! What a rank logs.

use std::io::Write;
use std::sync::{Arc, Mutex};

use oxccl::{Config, LogSink};

use super::wait_until;

#[derive(Clone, Default)]
pub struct Transcript(Arc<Mutex<Vec<String>>>);

impl Transcript {
    /// Keeps the log of the communicators that are made with `config`. A job that fails still shows it.
    pub fn of(config: &mut Config) -> Self {
        let transcript = Self::default();
        let lines = transcript.0.clone();
        config.log_sink = Some(LogSink::new(move |level, rank, line| {
            let _ = std::io::stderr().write_all(format!("oxccl rank {rank}: {level:?}: {line}\n").as_bytes());
            lines.lock().unwrap().push(line.into());
        }));
        transcript
    }

    pub fn clear(&self) {
        self.0.lock().unwrap().clear();
    }

    /// The entries so far that contain `words`. All contain `""`.
    pub fn with(&self, words: &str) -> Vec<String> {
        self.0.lock().unwrap().iter().filter(|line| line.contains(words)).cloned().collect()
    }

    /// The first entry that contains `words`, once there is one.
    pub fn wait_for(&self, words: &str) -> String {
        wait_until(|| !self.with(words).is_empty());
        self.with(words).swap_remove(0)
    }
}
