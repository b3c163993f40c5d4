//! Why the command ends without success: an exit code and at most one line.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub code: u8,
    pub message: Option<String>,
}

impl Failure {
    /// A check has failed, or the work could not be done.
    pub fn new(message: impl Display) -> Self {
        Self { code: 1, message: Some(message.to_string()) }
    }

    /// The same, where the output or another rank has said why.
    pub const QUIET: Self = Self { code: 1, message: None };

    /// What was asked for makes no sense, or none on this host.
    pub fn usage(message: impl Display) -> Self {
        Self { code: 2, ..Self::new(message) }
    }

    /// Ends quietly, with the code that a shell shows for a death by `signal`.
    pub fn signal(signal: i32) -> Self {
        Self { code: 128 + signal as u8, message: None }
    }

    /// For `map_err`: says which `action` the operating system refused.
    pub fn system(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::new(format_args!("cannot {action}: {cause}"))
    }

    /// With the code that a shell gives.
    pub fn not_started(program: &OsStr, cause: &io::Error) -> Self {
        let code = if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
        Self { code, ..Self::new(format_args!("cannot start `{}`: {cause}", program.display())) }
    }

    /// A write has failed. A reader that has had enough, like `head`, needs no telling.
    pub fn output(cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::BrokenPipe => Self::signal(libc::SIGPIPE),
            _ => Self::system("write the output")(cause),
        }
    }

    /// An output was wrong.
    pub fn check(what: impl Display) -> Self {
        Self::new(format_args!("the check failed: {what}"))
    }

    /// Prints the message now, and keeps the code.
    pub fn tell(self) -> Self {
        if let Some(message) = self.message {
            // One write, since other ranks may share stderr. If it is closed, the code still tells.
            let _ = io::stderr().write_all(format!("oxccl: {message}\n").as_bytes());
        }
        Self { message: None, ..self }
    }

    pub fn report(self) -> ExitCode {
        self.tell().code.into()
    }
}

impl From<oxccl::Error> for Failure {
    fn from(error: oxccl::Error) -> Self {
        use oxccl::Error::{InvalidArgument, Refused, Setting};
        match error {
            InvalidArgument { .. } | Refused { .. } | Setting { .. } => Self::usage(error),
            _ => Self::new(error),
        }
    }
}

impl From<oxccl_cuda::Error> for Failure {
    fn from(error: oxccl_cuda::Error) -> Self {
        Self::new(format_args!("CUDA: {error}"))
    }
}
