//! All that the simulator assumes beyond the links' nominal figures. `docs/simulator.md` says where each comes from.

/// The share of its nominal rate that a link inside a host gives to data.
pub const INSIDE_EFFICIENCY: f64 = 0.80;
/// The same for a port to the network.
pub const PORT_EFFICIENCY: f64 = 0.92;
/// What a message takes of each link besides its data: headers, and a gap in seconds.
pub const HEADER_BYTES: f64 = 100.0;
pub const GAP: f64 = 10e-9;
/// The seconds that a core takes for each byte that it sends or receives.
pub const CORE_PER_BYTE: f64 = 0.125e-9;
/// The seconds before a call's first step.
pub const GPU_START: f64 = 4e-6;
pub const CPU_START: f64 = 0.5e-6;
/// From this length on, a message has the latency of a long one.
const LONG_BYTES: f64 = 32768.0;

/// What software adds to a message, in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Software {
    /// To the latency of an empty message, whose flag travels with its data.
    pub short: f64,
    /// To that of a long one, whose flag follows a fence.
    pub long: f64,
    /// To the work of its sender, and of its receiver.
    pub handling: f64,
}

impl Software {
    pub const NVLINK: Self = Self { short: 0.6e-6, long: 3.4e-6, handling: 0.0 };
    pub const PCIE: Self = Self { short: 1e-6, long: 5.7e-6, handling: 0.0 };
    pub const GPU_NETWORK: Self = Self { short: 2.7e-6, long: 14e-6, handling: 0.5e-6 };
    pub const SHARED_MEMORY: Self = Self { short: 0.4e-6, long: 0.4e-6, handling: 0.15e-6 };
    pub const TCP: Self = Self { short: 5e-6, long: 5e-6, handling: 1.5e-6 };

    pub fn latency(self, bytes: f64) -> f64 {
        self.short + (self.long - self.short) * (bytes * (1.0 / LONG_BYTES)).min(1.0)
    }
}
