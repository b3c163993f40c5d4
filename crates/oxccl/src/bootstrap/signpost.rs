//! The thread in a unique ID's maker that points callers to rank 0, which may be anywhere.
//!
//! Rank 0 calls to say where it listens, and stays on the line. The thread ends when it hangs up. Everyone else is
//! answered and dropped at once, and asks again if rank 0 has not called yet.

use std::thread;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::id::UniqueId;
use super::message::Contact;
use crate::net::{Claim, Connection, Dial, Endpoint, Interests, Key, Listener, Lobby, Vantage, Wire};
use crate::{Error, Result, background};

/// What the signpost gives as its rank.
const SIGNPOST: usize = u32::MAX as usize;
/// How long it rests when its process is out of descriptors.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(100);

/// This changes only with the ID's format, so that a rank of another wire version still finds rank 0 and is named.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Sign {
    NotYet,
    /// From rank 0, and to those who ask.
    RootIsAt(Contact),
    /// To both of two ranks 0.
    Twice,
}

impl Wire for Sign {}

/// The word in a caller's claim.
#[derive(Clone, Copy)]
pub(super) enum Errand {
    Ask,
    Tell,
}

pub(super) struct Signpost {
    pub(super) lobby: Lobby,
    pub(super) root: Option<Connection<Sign>>,
    pub(super) contact: Option<Contact>,
}

pub(super) fn dial(id: &UniqueId, endpoint: &Endpoint, errand: Errand) -> Dial {
    let endpoint = endpoint.clone().seen_from(&Vantage::here());
    Dial::new(&endpoint, key(id), Claim::new(0, 0, errand as u64), SIGNPOST).for_any_claim()
}

pub(super) fn start(id: &UniqueId, listener: Listener, timeout: Duration) -> Result<()> {
    let lobby = Lobby::new(listener, key(id), Claim::new(SIGNPOST, 0, 0)).for_any_claim();
    let signpost = Signpost { lobby, root: None, contact: None };
    background::spawn("oxccl-signpost", move || signpost.run(timeout)).map_err(Error::system("start a thread"))?;
    Ok(())
}

fn key(id: &UniqueId) -> Key {
    Key(id.key("oxccl 1 signpost"))
}

impl Signpost {
    /// Rank 0 has `timeout` to call, and then as long again for the roll call: its host may vanish without hanging up.
    fn run(mut self, timeout: Duration) {
        let mut deadline = Instant::now() + timeout;
        while Instant::now() < deadline {
            let was_called = self.root.is_some();
            match self.turn() {
                Ok(true) if !was_called && self.root.is_some() => deadline = Instant::now() + timeout,
                Ok(true) => {}
                Ok(false) => return,
                Err(_) => thread::sleep(SHORTAGE_PAUSE),
            }
        }
    }

    /// Says whether to go on.
    pub(super) fn turn(&mut self) -> Result<bool, Errno> {
        let root = Interests::of(self.root.as_ref().map(|root| &root.socket), PollFlags::IN);
        root.and(self.lobby.interests()).wait(Instant::now() + Duration::from_secs(1))?;
        match self.root.as_mut().map(Connection::try_receive) {
            Some(Ok(Some((Sign::RootIsAt(contact), _)))) => self.contact = Some(contact),
            Some(Ok(Some(_)) | Err(_)) => return Ok(false),
            Some(Ok(None)) | None => {}
        }
        let mut proved = Vec::new();
        let outcome = self.lobby.serve(&mut proved);
        for (claim, socket) in proved {
            let caller = Connection::new(socket);
            // A caller that misses its answer asks again.
            let tell = |connection: &Connection<Sign>, sign| _ = connection.send(&sign, &[], Instant::now());
            match (claim.word == Errand::Tell as u64, &self.root) {
                (true, None) => self.root = Some(caller),
                (true, Some(root)) => [root, &caller].into_iter().for_each(|root| tell(root, Sign::Twice)),
                (false, _) => tell(&caller, self.contact.clone().map_or(Sign::NotYet, Sign::RootIsAt)),
            }
        }
        outcome.map(|()| true)
    }
}
