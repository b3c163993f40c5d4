//! Calling a rank: its addresses race, and the first at which it proves itself wins.
//!
//! Connecting proves nothing, since an address may lead to another host that has it too. This end gives its own proof
//! on one connection at a time, so the rank that is called never admits two.
//!
//! Whatever answers may be a stranger, so the unproved connections are bounded in number and in age.

use std::net::IpAddr;
use std::task::Poll;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::Errno;

use super::handshake::{ADMITTED, Handshake, REPLY_LEN};
use super::unreached::{Miss, Target, Unreached};
use super::{Claim, Connection, Endpoint, Fault, Interests, Key, Socket, Vantage};

/// The head start that each address has on the next.
const STAGGER: Duration = Duration::from_millis(150);
/// After being turned out, the pause is this much longer each time.
const BACK_OFF: Duration = Duration::from_millis(5);
/// Something that hangs up this often is no crowded lobby.
const MAX_TURN_OUTS: u32 = 64;
/// The most addresses that are tried, however many a peer or a resolver lists.
pub(super) const MAX_TARGETS: usize = 16;
/// A connection that is unproved for so long is made anew. That also keeps TCP from backing off so far that it would
/// sleep through the end of an outage.
const LONGEST_WAIT: Duration = Duration::from_secs(8);
/// An address that lets so many connections in a row go unanswered has timed out, about when TCP would say so.
const MAX_SILENCES: u32 = 16;
/// How long the other addresses have after a refusal. TCP repeats a lost request after one second.
const AFTER_REFUSAL: Duration = Duration::from_millis(1200);

/// A call in progress. It has no deadline of its own.
pub(crate) struct Dial {
    key: Key,
    claim: Claim,
    wanted: usize,
    attempts: Vec<Attempt>,
    takes_any_claim: bool,
    heeds_refusals: bool,
    /// When a refusal decides the call, unless something has connected.
    gives_up_at: Option<Instant>,
    pub(super) longest_wait: Duration,
}

/// A socket whose ends have proved themselves, with nothing of the handshake left in it.
pub(crate) struct Reached {
    pub(crate) socket: Socket,
    /// The other end's. Its rank is the wanted one.
    pub(crate) claim: Claim,
    /// For [`Endpoint::settle_on`]. `None` for a Unix socket.
    pub(crate) address: Option<IpAddr>,
}

struct Attempt {
    target: Target,
    turn_outs: u32,
    /// Connections in a row that were never taken, and whether one was taken and then not answered.
    silences: u32,
    was_kept_waiting: bool,
    state: State,
}

enum State {
    Due(Instant),
    /// This state and the next are given up at the instant.
    Connecting(Connection<()>, Instant),
    Greeted(Connection<()>, Handshake, Instant),
    Proved(Connection<()>, Claim),
    Missed(Miss),
}

impl Dial {
    /// Calls rank `wanted` at `endpoint`, as `claim`, whose wire version and size it must have. Nothing happens before
    /// the first [`Self::advance`].
    pub(crate) fn new(endpoint: &Endpoint, key: Key, claim: Claim, wanted: usize) -> Self {
        let targets = endpoint.addresses.iter().map(|&address| Target::Address((address, endpoint.port).into()));
        Self::to(targets, key, claim, wanted)
    }

    /// The same at an abstract Unix name.
    pub(crate) fn local(name: &str, key: Key, claim: Claim, wanted: usize) -> Self {
        Self::to([Target::Name(name.into())], key, claim, wanted)
    }

    fn to(targets: impl IntoIterator<Item = Target>, key: Key, claim: Claim, wanted: usize) -> Self {
        let now = Instant::now();
        let attempt = |(target, place)| {
            let state = State::Due(now + STAGGER * place);
            Attempt { target, turn_outs: 0, silences: 0, was_kept_waiting: false, state }
        };
        let attempts = targets.into_iter().take(MAX_TARGETS).zip(0..).map(attempt).collect();
        let (takes_any_claim, heeds_refusals, gives_up_at) = Default::default();
        Self { key, claim, wanted, attempts, takes_any_claim, heeds_refusals, gives_up_at, longest_wait: LONGEST_WAIT }
    }

    /// Leaves it to the owner to check the other end's wire version and size, and to tell everyone if they differ.
    pub(crate) fn for_any_claim(self) -> Self {
        Self { takes_any_claim: true, ..self }
    }

    /// For a rank that is known to have listened, and may have left. One that has is refused at its real address, but a
    /// dead end beside that stays silent. So a refusal by another host decides, if nothing else connects soon.
    pub(super) fn heeding_refusals(self) -> Self {
        Self { heeds_refusals: true, ..self }
    }

    /// Gives no address a head start, for a caller that may give up before the last would have its turn.
    pub(crate) fn at_once(mut self) -> Self {
        let now = Instant::now();
        self.attempts.iter_mut().for_each(|attempt| attempt.state = State::Due(now));
        self
    }

    /// When to call [`Self::advance`].
    pub(crate) fn interests(&self) -> Interests<'_> {
        let of_attempts = self.attempts[self.contenders()].iter().map(|attempt| match &attempt.state {
            State::Due(time) => Interests::default().until([*time]),
            State::Connecting(connection, end) => Interests::of([&connection.socket], PollFlags::OUT).until([*end]),
            State::Greeted(connection, _, end) => Interests::of([&connection.socket], PollFlags::IN).until([*end]),
            State::Proved(connection, _) => Interests::of([&connection.socket], PollFlags::IN),
            State::Missed(_) => Interests::default(),
        });
        of_attempts.fold(Interests::default(), Interests::and).until(self.gives_up_at.filter(|_| !self.has_hope()))
    }

    /// Takes each address one step further, without waiting. Once ready, the dial is spent.
    pub(crate) fn advance(&mut self) -> Poll<Result<Reached, Unreached>> {
        // From before the sockets are looked at, so that a pause of this process is held against nobody.
        let now = Instant::now();
        for index in self.contenders() {
            let state = std::mem::replace(&mut self.attempts[index].state, State::Missed(Miss::Silence));
            let was_live = !matches!(state, State::Missed(_));
            let outcome = match state {
                State::Proved(mut connection, claim) => match connection.try_receive_bytes(1) {
                    Ok(None) => Ok(State::Proved(connection, claim)),
                    Ok(Some(bytes)) if bytes == [ADMITTED] => {
                        let address = self.attempts[index].target.address();
                        self.attempts.clear();
                        return Poll::Ready(Ok(Reached { socket: connection.socket, claim, address }));
                    }
                    Ok(Some(_)) => Err(Fault::Garbled),
                    Err(fault) => Err(fault),
                },
                state => self.step(state, index, now),
            };
            let attempt = &mut self.attempts[index];
            attempt.state = outcome.unwrap_or_else(|fault| attempt.after(fault));
            match attempt.state {
                State::Proved(..) => break,
                State::Missed(miss) if was_live => self.note(index, miss),
                _ => {}
            }
        }
        let is_spent = self.attempts.iter().all(|attempt| matches!(attempt.state, State::Missed(_)));
        let heeds_refusal = self.gives_up_at.is_some_and(|time| is_spent || time <= now) && !self.has_hope();
        match is_spent || heeds_refusal {
            true => Poll::Ready(Err(Unreached { heeds_refusal, ..self.so_far() })),
            false => Poll::Pending,
        }
    }

    /// Whether something has taken the call at any address.
    pub(crate) fn is_connected(&self) -> bool {
        self.attempts.iter().any(|attempt| matches!(attempt.state, State::Greeted(..) | State::Proved(..)))
    }

    /// Whether this end has given its proof, so that it may have been admitted already.
    pub(crate) fn has_proved(&self) -> bool {
        self.attempts.iter().any(|attempt| matches!(attempt.state, State::Proved(..)))
    }

    /// Whether a refusal will decide the call, unless another address answers in time.
    pub(super) fn is_doubtful(&self) -> bool {
        self.gives_up_at.is_some() && !self.has_hope()
    }

    /// For a caller that gives up.
    pub(crate) fn so_far(&self) -> Unreached {
        let miss = |attempt: &Attempt| match attempt.state {
            State::Missed(miss) => miss,
            _ if attempt.turn_outs > 0 => Miss::HungUp,
            _ => Miss::Silence,
        };
        let misses = self.attempts.iter().map(|attempt| (attempt.target.clone(), miss(attempt))).collect();
        Unreached { misses, heeds_refusal: false }
    }

    /// Whether the rank may be alive at an address that has not refused: busy, stopped, or beyond this process's means.
    fn has_hope(&self) -> bool {
        let was_taken = |attempt: &Attempt| match attempt.state {
            State::Missed(miss) => miss == Miss::HungUp,
            _ => attempt.turn_outs > 0 || attempt.was_kept_waiting,
        };
        self.is_connected() || self.attempts.iter().any(was_taken) || self.so_far().shortage().is_some()
    }

    /// All attempts, or the one on which this end has given its proof.
    fn contenders(&self) -> std::ops::Range<usize> {
        let proved = self.attempts.iter().position(|attempt| matches!(attempt.state, State::Proved(..)));
        proved.map_or(0..self.attempts.len(), |index| index..index + 1)
    }

    /// An address has failed, so the next need not wait. After a refusal that counts, none does.
    fn note(&mut self, index: usize, miss: Miss) {
        // Many hosts have a bridge with the same address, and a refusal there is this host's own.
        let is_foreign = |address| !Vantage::here().has(address);
        let counts =
            self.heeds_refusals && miss.is_refusal() && self.attempts[index].target.address().is_some_and(is_foreign);
        let now = Instant::now();
        let is_untried = |attempt: &&mut Attempt| attempt.turn_outs == 0 && matches!(attempt.state, State::Due(_));
        let untried = self.attempts.iter_mut().filter(is_untried).take(if counts { MAX_TARGETS } else { 1 });
        untried.for_each(|next| next.state = State::Due(now));
        self.gives_up_at = self.gives_up_at.or(counts.then_some(now + AFTER_REFUSAL));
    }

    fn step(&mut self, state: State, index: usize, now: Instant) -> Result<State, Fault> {
        let attempt = &mut self.attempts[index];
        Ok(match state {
            State::Due(time) if time <= now => {
                if attempt.silences == 0 {
                    // This address gets its full time, however late it is tried.
                    self.gives_up_at = self.gives_up_at.map(|_| Instant::now() + AFTER_REFUSAL);
                }
                State::Connecting(attempt.connect()?, now + self.longest_wait)
            }
            State::Connecting(connection, end) if connection.socket.is_connected()? => {
                let handshake = Handshake::new(self.key, self.claim, connection.socket.origin(true)?)?;
                connection.send_bytes(handshake.greeting(), &[], now)?;
                attempt.silences = 0;
                State::Greeted(connection, handshake, end)
            }
            State::Connecting(_, end) if end <= now => {
                attempt.silences += 1;
                if attempt.silences < MAX_SILENCES {
                    State::Due(now)
                } else {
                    State::Missed(Miss::System(Errno::TIMEDOUT))
                }
            }
            State::Greeted(mut connection, handshake, end) => {
                let reply = match connection.try_receive_bytes(REPLY_LEN) {
                    Ok(Some(reply)) => reply,
                    // The rank may only be stopped, so this is no reason to give up.
                    Ok(None) if end <= now => {
                        attempt.was_kept_waiting = true;
                        return Ok(State::Due(now));
                    }
                    Ok(None) => return Ok(State::Greeted(connection, handshake, end)),
                    // A lobby says all of its reply or nothing.
                    Err(Fault::Closed) if connection.is_midway() => return Err(Fault::Garbled),
                    Err(fault) => return Err(fault),
                };
                let (proof, claim) = handshake.answer(&reply).ok_or(Fault::Garbled)?;
                if claim.rank != self.wanted {
                    return Ok(State::Missed(Miss::OtherRank(claim.rank)));
                } else if !self.takes_any_claim && !self.claim.is_matched_by(claim) {
                    return Ok(State::Missed(Miss::OtherJob(claim, self.claim)));
                }
                connection.send_bytes(&proof, &[], now)?;
                State::Proved(connection, claim)
            }
            unchanged => unchanged,
        })
    }
}

impl Attempt {
    fn connect(&self) -> Result<Connection<()>, Errno> {
        Ok(Connection::new(match &self.target {
            Target::Name(name) => Socket::connect_to_name(name)?,
            Target::Address(address) => Socket::connect(*address)?,
        }))
    }

    fn after(&mut self, fault: Fault) -> State {
        match fault {
            // `AGAIN` is a Unix socket's full queue.
            Fault::Closed | Fault::Stalled | Fault::System(Errno::AGAIN) if self.turn_outs < MAX_TURN_OUTS => {
                self.turn_outs += 1;
                State::Due(Instant::now() + BACK_OFF * self.turn_outs)
            }
            Fault::Closed | Fault::Stalled => State::Missed(Miss::HungUp),
            Fault::Garbled => State::Missed(Miss::Stranger),
            Fault::CutOff(errno) | Fault::System(errno) => State::Missed(Miss::System(errno)),
        }
    }
}
