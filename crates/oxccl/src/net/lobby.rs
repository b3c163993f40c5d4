//! Where callers wait until they have proved that they hold the secret.
//!
//! Anyone can connect, so nothing here waits for a caller, and both their number and their stay are bounded. A real
//! rank that is turned out calls again.

use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::Errno;

use super::handshake::{ADMITTED, Challenge, GREETING_LEN, Handshake, PROOF_LEN};
use super::socket::is_shortage;
use super::{Claim, Connection, Interests, Key, Listener, Socket};

pub(super) const CAPACITY: usize = 16;
pub(super) const LONGEST_STAY: Duration = Duration::from_secs(2);
/// A caller keeps its place at least this long, before and after it has greeted, or a crowd of real ranks would turn
/// each other out.
const SHORTEST_STAYS: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(250)];

pub(crate) struct Lobby {
    listener: Listener,
    key: Key,
    claim: Claim,
    takes_any_claim: bool,
    /// Oldest first.
    callers: Vec<Caller>,
    /// While this is set, new callers stay in the kernel's queue, where they cost no descriptor.
    pub(crate) paused: bool,
}

struct Caller {
    connection: Connection<()>,
    since: Instant,
    /// `None` until it has greeted.
    challenge: Option<Challenge>,
}

enum Progress {
    Waiting,
    Proved(Claim),
    Rejected,
}

impl Caller {
    fn safe_until(&self) -> Instant {
        self.since + SHORTEST_STAYS[usize::from(self.challenge.is_some())]
    }
}

impl Lobby {
    /// Callers are told `claim`. They must hold `key`, and be ranks of the same wire version and size.
    pub(crate) fn new(listener: Listener, key: Key, claim: Claim) -> Self {
        Self { listener, key, claim, takes_any_claim: false, callers: Vec::new(), paused: false }
    }

    /// Admits all holders of the key, for an owner that checks their claims itself and tells them what is wrong.
    pub(crate) fn for_any_claim(self) -> Self {
        Self { takes_any_claim: true, ..self }
    }

    /// When to call [`Self::serve`].
    pub(crate) fn interests(&self) -> Interests<'_> {
        let is_full = self.callers.len() >= CAPACITY && self.least_deserving().is_none();
        let doors = self.listener.sockets.iter().filter(|_| !is_full && !self.paused);
        let callers = self.callers.iter().map(|caller| &caller.connection.socket);
        let end = |caller: &Caller| if is_full { caller.safe_until() } else { caller.since + LONGEST_STAY };
        Interests::of(callers.chain(doors), PollFlags::IN).until(self.callers.iter().map(end))
    }

    /// Does what can be done without waiting, and adds the callers that prove themselves to `proved`. An error is
    /// this end's own trouble.
    pub(crate) fn serve(&mut self, proved: &mut Vec<(Claim, Socket)>) -> Result<(), Errno> {
        for caller in std::mem::take(&mut self.callers) {
            self.attend(caller, proved)?;
        }
        for door in 0..self.listener.sockets.len() {
            let (is_full, evicted) = (self.callers.len() >= CAPACITY, self.least_deserving());
            if self.paused || (is_full && evicted.is_none()) {
                break;
            }
            match self.listener.sockets[door].accept() {
                Ok(socket) => {
                    if let (true, Some(index)) = (is_full, evicted) {
                        self.callers.remove(index);
                    }
                    let connection = Connection::new(socket);
                    self.attend(Caller { connection, since: Instant::now(), challenge: None }, proved)?;
                }
                // Linux finds a descriptor before it looks for a caller.
                Err(Errno::MFILE | Errno::NFILE) if !self.is_knocked_on(door)? => {}
                // Strangers must not use up the descriptors that ranks need.
                Err(Errno::MFILE | Errno::NFILE) if !self.callers.is_empty() => {
                    self.callers.remove(evicted.unwrap_or(0));
                }
                Err(errno) if is_shortage(errno) => return Err(errno),
                // Nobody is there, or the caller's connection has already broken.
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn is_knocked_on(&self, door: usize) -> Result<bool, Errno> {
        Ok(Interests::of([&self.listener.sockets[door]], PollFlags::IN).wait(Instant::now())? == [true])
    }

    /// Who should make room for a newcomer, if anyone.
    fn least_deserving(&self) -> Option<usize> {
        let now = Instant::now();
        self.callers.iter().position(|caller| caller.safe_until() <= now)
    }

    fn attend(&mut self, mut caller: Caller, proved: &mut Vec<(Claim, Socket)>) -> Result<(), Errno> {
        match self.advance(&mut caller)? {
            Progress::Proved(claim) => {
                // If this fails the rank is gone, which the socket's next user learns.
                let _ = caller.connection.send_bytes(&[ADMITTED], &[], Instant::now());
                proved.push((claim, caller.connection.socket));
            }
            Progress::Waiting if caller.since.elapsed() < LONGEST_STAY => self.callers.push(caller),
            Progress::Waiting | Progress::Rejected => {}
        }
        Ok(())
    }

    fn advance(&self, caller: &mut Caller) -> Result<Progress, Errno> {
        let len = if caller.challenge.is_some() { PROOF_LEN } else { GREETING_LEN };
        let bytes = match caller.connection.try_receive_bytes(len) {
            Ok(Some(bytes)) => bytes,
            Ok(None) => return Ok(Progress::Waiting),
            Err(_) => return Ok(Progress::Rejected),
        };
        if let Some(challenge) = &caller.challenge {
            let is_welcome = |&claim: &Claim| self.takes_any_claim || self.claim.is_matched_by(claim);
            return Ok(challenge.verify(&bytes).filter(is_welcome).map_or(Progress::Rejected, Progress::Proved));
        }
        let Ok(origin) = caller.connection.socket.origin(false) else { return Ok(Progress::Rejected) };
        Ok(match Handshake::new(self.key, self.claim, origin)?.reply(&bytes) {
            Some((reply, challenge)) if caller.connection.send_bytes(&reply, &[], Instant::now()).is_ok() => {
                caller.challenge = Some(challenge);
                Progress::Waiting
            }
            _ => Progress::Rejected,
        })
    }
}
