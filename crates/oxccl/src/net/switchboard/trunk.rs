//! The connection on which two ranks ask for sockets and pass news.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::health::{Bulletin, News};
use crate::link::Port;
use crate::net::{Connection, Socket, Wire};

/// In a handshake, the channel that stands for a trunk.
pub(super) const TRUNK: usize = Port::CHANNELS;
/// This channel plus a rank asks after that rank, once.
pub(super) const INQUIRY: usize = TRUNK + 1;

#[derive(Serialize, Deserialize)]
pub(super) enum Word {
    /// From the higher rank: connect this channel.
    Want(usize),
    /// From the higher rank: both ranks opened a trunk, and this one is dropped.
    Redundant,
    News(News),
    /// Send a bulletin.
    Ask,
    Bulletin(Box<Bulletin>),
}

impl Wire for Word {
    fn is_sound(&self, files: usize) -> bool {
        files == 0 && !matches!(*self, Self::Want(channel) if channel >= Port::CHANNELS)
    }
}

pub(super) struct Trunk {
    pub peer: usize,
    pub connection: Connection<Word>,
    /// Whether this rank opened it.
    pub is_own: bool,
    /// Whether the peer owes a bulletin.
    pub is_asked: bool,
    /// News that counts only once the peer has shown that it can hear, or has left.
    pub held: Option<News>,
}

impl Trunk {
    pub(super) fn new(peer: usize, socket: Socket, is_own: bool) -> Self {
        Self { peer, connection: Connection::new(socket), is_own, is_asked: false, held: None }
    }

    pub(super) fn ask(&mut self) {
        if !std::mem::replace(&mut self.is_asked, true) {
            self.say(&Word::Ask);
        }
    }

    /// Words always fit, even if the peer reads none: a trunk carries few in its life, but for bulletins, which are
    /// asked for one at a time. If it is broken, reading finds that out.
    pub(super) fn say(&self, word: &Word) {
        let _ = self.connection.send(word, &[], Instant::now());
    }
}
