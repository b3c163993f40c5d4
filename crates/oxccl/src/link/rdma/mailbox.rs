//! The socket on which two ranks tell each other how far each has got in setting up their queue pairs.

use std::sync::Arc;

use rustix::net::{RecvFlags, SendFlags, recv, send};
use serde::{Deserialize, Serialize};

use super::ring::{COMPACT_BYTES, EAGER_RING_BYTES, ROOMY_BYTES};
use super::wire::Offer;
use crate::link::Port;
use crate::net::{Socket, Switchboard};

/// Every letter is padded to this.
pub(super) const LETTER_BYTES: usize = 96;

/// How far one end of a port has got with one pair of adapters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Stage {
    #[default]
    Unused,
    /// It has a queue pair.
    Offered,
    /// That takes writes.
    Connected,
    /// Its probe was delivered, and it looks for messages in its ring.
    Proved,
    /// It stays with TCP for good.
    Declined,
}

/// The whole state of one end, so only the latest letter counts.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Letter {
    /// Which pair of adapters is being tried.
    pub attempt: u8,
    pub stage: Stage,
    pub offer: Option<Offer>,
}

#[derive(Default)]
pub(super) struct Mailbox {
    pub socket: Option<Arc<Socket>>,
    partial: Vec<u8>,
    /// By channel.
    latest: [Letter; Port::CHANNELS],
}

impl Mailbox {
    /// Whether letters can be sent. Has the socket connected otherwise.
    pub(super) fn connect(&mut self, switchboard: &Switchboard, peer: usize) -> bool {
        if self.socket.is_none() {
            self.socket = switchboard.socket(Port::for_set_up(peer), true);
        }
        self.socket.is_some()
    }

    /// The socket carries a few short letters in its life, so they always fit. If it is broken, so are the peer's others.
    pub(super) fn send(&self, port: Port, letter: Letter) {
        let mut bytes = [0; LETTER_BYTES];
        if let (Some(socket), Ok(_)) = (&self.socket, postcard::to_slice(&(port.channel(), letter), &mut bytes)) {
            let _ = send(socket, &bytes, SendFlags::NOSIGNAL);
        }
    }

    /// The last that the peer has said of `port`.
    pub(super) fn latest(&mut self, port: Port) -> Letter {
        let mut bytes = [0; LETTER_BYTES];
        while let Some(socket) = &self.socket
            && let Ok((read @ 1.., _)) = recv(socket, &mut bytes[self.partial.len()..], RecvFlags::empty())
        {
            self.partial.extend(&bytes[self.partial.len()..][..read]);
            if self.partial.len() == LETTER_BYTES {
                let is_sound =
                    |offer: Offer| [COMPACT_BYTES, EAGER_RING_BYTES, ROOMY_BYTES].contains(&offer.ring_bytes);
                if let Ok((channel @ ..Port::CHANNELS, letter)) = postcard::from_bytes::<(usize, Letter)>(&self.partial)
                    && letter.offer.is_none_or(is_sound)
                {
                    self.latest[channel] = letter;
                }
                self.partial.clear();
            }
        }
        self.latest[port.channel()]
    }
}
