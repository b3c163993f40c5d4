//! Why a call reached nobody.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use rustix::io::Errno;

use super::Claim;
use super::socket::is_shortage;

/// What became of each address. `Display` lists them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unreached {
    pub(super) misses: Vec<(Target, Miss)>,
    /// Whether one refusal stands for all addresses. See [`Dial::heeding_refusals`](super::Dial::heeding_refusals).
    pub(super) heeds_refusal: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Target {
    Name(String),
    Address(SocketAddr),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Miss {
    Silence,
    HungUp,
    Stranger,
    OtherRank(usize),
    /// The listener's claim, and the caller's.
    OtherJob(Claim, Claim),
    System(Errno),
}

impl Target {
    pub(super) fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Name(_) => None,
            Self::Address(address) => Some(address.ip()),
        }
    }
}

impl Miss {
    /// Whether the address answered that the rank does not listen there.
    pub(super) fn is_refusal(self) -> bool {
        matches!(self, Self::System(Errno::CONNREFUSED) | Self::Stranger | Self::OtherRank(_))
    }
}

impl Unreached {
    /// Whether the rank does not listen at these addresses. If it once did, it is gone.
    pub(crate) fn is_refused(&self) -> bool {
        self.heeds_refusal || !self.misses.is_empty() && self.misses.iter().all(|(_, miss)| miss.is_refusal())
    }

    /// Whether the rank may only have been too busy to answer at some address.
    pub(crate) fn is_silent(&self) -> bool {
        self.misses.iter().any(|&(_, miss)| matches!(miss, Miss::Silence | Miss::HungUp))
    }

    /// Whether something answered that lacks the secret.
    pub(crate) fn met_stranger(&self) -> bool {
        self.misses.iter().any(|&(_, miss)| miss == Miss::Stranger)
    }

    /// The cause, if it is that this process could not open a socket.
    pub(crate) fn shortage(&self) -> Option<Errno> {
        self.misses.iter().find_map(|&(_, miss)| match miss {
            Miss::System(errno) if is_shortage(errno) => Some(errno),
            _ => None,
        })
    }
}

impl fmt::Display for Unreached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.misses.is_empty() {
            return f.write_str("it has no address but loopback; check NCCL_SOCKET_IFNAME");
        }
        for (index, (target, miss)) in self.misses.iter().enumerate() {
            f.write_str(if index == 0 { "tried " } else { ", " })?;
            match target {
                Target::Name(_) => f.write_str("its Unix socket")?,
                Target::Address(address) => write!(f, "{address}")?,
            }
            match *miss {
                Miss::Silence => f.write_str(" (no answer)"),
                Miss::HungUp => f.write_str(" (it hung up)"),
                Miss::Stranger => f.write_str(" (what answers there lacks the secret)"),
                Miss::OtherRank(rank) => write!(f, " (rank {rank} answers there)"),
                Miss::OtherJob(theirs, ours) if theirs.version != ours.version => {
                    write!(f, " (it has wire version {}, not {})", theirs.version, ours.version)
                }
                Miss::OtherJob(theirs, ours) => write!(f, " (it expects {} ranks, not {})", theirs.ranks, ours.ranks),
                Miss::System(errno) => write!(f, " ({})", std::io::Error::from(errno).kind()),
            }?;
        }
        Ok(())
    }
}
