//! What can go wrong, from finding the driver to calling it.

use std::fmt;

/// The result of anything that reaches the driver.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A CUDA version, such as 12.1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// The number before the dot.
    pub major: u32,
    /// The number after the dot.
    pub minor: u32,
}

impl Version {
    /// The oldest driver that these bindings accept.
    pub const NEEDED: Self = Self { major: 12, minor: 1 };
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// Why CUDA is unavailable, or why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The driver's library, or a function in it, is missing. Holds the dynamic loader's words.
    #[error("cannot load the CUDA driver: {0}")]
    Load(String),
    /// The driver is older than [`Version::NEEDED`]. Holds the version found.
    #[error("the NVIDIA driver supports CUDA {0}; update it for CUDA {needed} or later", needed = Version::NEEDED)]
    DriverTooOld(Version),
    /// The driver works, but sees no GPU.
    #[error("the CUDA driver found no device; if there is one, check CUDA_VISIBLE_DEVICES")]
    NoDevice,
    /// A driver function failed.
    #[error("{function} failed with {name} ({code}): {text}")]
    Call {
        /// The function's symbol.
        function: &'static str,
        /// The `CUresult`.
        code: i32,
        /// The driver's name for the code.
        name: &'static str,
        /// The driver's description of the code.
        text: &'static str,
    },
    /// An earlier call broke the stream's capture.
    #[error("the stream's capture was invalidated by an earlier call; end it and capture again")]
    CaptureInvalidated,
    /// A request that the bindings could not carry out, such as a copy out of bounds.
    #[error("{0}")]
    Invalid(String),
}
