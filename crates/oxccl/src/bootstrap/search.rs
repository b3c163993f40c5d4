//! Finding rank 0, which may not have started yet.
//!
//! Its Unix socket is tried before every step over TCP, up to the proof. Rank 0 opens that one first, so the ranks of a
//! single host do not end up on TCP, which carries no descriptors.

use std::task::Poll;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::Errno;

use super::message::{Contact, Failure};
use super::signpost::{self, Errand, Sign};
use super::venue::{NO_ADDRESS, Venue};
use super::watch::INTERVAL;
use super::{DEFAULT_TIMEOUT, Terms};
use crate::net::{Connection, Dial, Fault, Interests, Listener, Reached, Socket, Unreached, Vantage};

/// How long a rank that knows it is out of range looks for rank 0, only to tell the others.
const OUT_OF_RANGE_TIMEOUT: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
/// Between calls over TCP.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(250)];
/// Large jobs pause for longer, so that all ranks together call no more often than this.
const CALL_INTERVAL: Duration = Duration::from_micros(500);
/// A name is resolved afresh after so long without a connection: it may have pointed to a host that is gone.
const STALE_AFTER: Duration = Duration::from_secs(3);

pub(super) enum Found {
    /// This is rank 0, and holds the name.
    Vacancy(Listener),
    Root(Reached),
}

/// The way to rank 0 over TCP.
struct Approach<'a> {
    terms: &'a Terms<'a>,
    venue: Venue,
    leg: Leg,
    /// Why the last try at each came to nothing.
    missed_root: Option<String>,
    missed_signpost: Option<String>,
}

enum Leg {
    Resting(Instant),
    CallingSignpost(Dial),
    Asking(Connection<Sign>),
    Directed(Contact),
    CallingRoot(Dial, Instant),
}

pub(super) fn find(terms: &Terms) -> Result<Found, Failure> {
    let Terms { id, claim, timeout, start, .. } = *terms;
    let in_range = claim.rank < claim.ranks;
    let deadline = start + if in_range { timeout } else { timeout.min(OUT_OF_RANGE_TIMEOUT) };
    let (name, is_root) = (id.socket_name("root", 0), claim.rank == 0 && in_range);
    let venue = if is_root { Venue::Local } else { id.venue() };
    let mut approach = Approach { terms, venue, leg: Leg::Resting(start), missed_root: None, missed_signpost: None };
    let mut met_impostor = false;
    loop {
        match is_root.then(|| Listener::local(&name)) {
            Some(Ok(listener)) => return Ok(Found::Vacancy(listener)),
            // Either the name is about to be freed, or there is another rank 0, which must be told.
            None | Some(Err(Errno::ADDRINUSE)) => {}
            Some(Err(errno)) => return Err(terms.blame_self(errno)),
        }
        // Rank 0 would take a second proof for a second rank with this number.
        if !matches!(&approach.leg, Leg::CallingRoot(dial, _) if dial.has_proved()) {
            match complete(Dial::local(&name, id.handshake_key(), claim, 0).for_any_claim(), terms, deadline, None)? {
                Ok(reached) => return Ok(Found::Root(reached)),
                Err(unreached) => met_impostor |= unreached.met_stranger(),
            }
        }
        if let Some(reached) = approach.advance()? {
            return Ok(Found::Root(reached));
        }
        terms.watch.check()?;
        if Instant::now() >= deadline {
            return Err(if !in_range {
                Failure::out_of_range(claim)
            } else if met_impostor || is_root {
                Failure::of(0, "cannot listen: another process holds its socket's name; make a new unique ID")
            } else {
                Failure::of(0, format_args!("did not join within {timeout:?}, or has already left; {}", approach.end()))
            });
        }
        // In proportion to the wait so far, so that pausing adds little to it.
        let pause = (start.elapsed() / 8).clamp(SHORTEST_PAUSE, INTERVAL);
        approach.interests().wait(deadline.min(Instant::now() + pause)).map_err(|errno| terms.blame_self(errno))?;
    }
}

/// Sees `dial` through. It is given up at `deadline`, or once `interrupter` has something to read.
pub(super) fn complete(
    mut dial: Dial,
    terms: &Terms,
    deadline: Instant,
    interrupter: Option<&Socket>,
) -> Result<Result<Reached, Unreached>, Failure> {
    loop {
        match dial.advance() {
            Poll::Ready(Err(unreached)) => return terms.check_shortage(&unreached).map(|()| Err(unreached)),
            Poll::Ready(reached) => return Ok(reached),
            Poll::Pending => {}
        }
        let ready = terms.watch.wait(Interests::of(interrupter, PollFlags::IN).and(dial.interests()), deadline)?;
        if Instant::now() >= deadline || (interrupter.is_some() && ready[0]) {
            return Ok(Err(dial.so_far()));
        }
    }
}

impl Approach<'_> {
    fn interests(&self) -> Interests<'_> {
        match &self.leg {
            Leg::Resting(_) if self.venue == Venue::Local => Interests::default(),
            Leg::Resting(until) => Interests::default().until([*until]),
            Leg::Directed(_) => Interests::default().until([Instant::now()]),
            Leg::CallingSignpost(dial) | Leg::CallingRoot(dial, _) => dial.interests(),
            Leg::Asking(connection) => Interests::of([&connection.socket], PollFlags::IN),
        }
    }

    fn advance(&mut self) -> Result<Option<Reached>, Failure> {
        let (Terms { id, claim, .. }, now) = (self.terms, Instant::now());
        let call =
            |endpoint| Leg::CallingRoot(Dial::new(&endpoint, id.handshake_key(), *claim, 0).for_any_claim(), now);
        let is_named = matches!(self.venue, Venue::Address(_));
        self.leg = match &mut self.leg {
            Leg::Resting(until) if now < *until => return Ok(None),
            Leg::Resting(_) => match &self.venue {
                Venue::Local => return Ok(None),
                Venue::Signpost(endpoint) => Leg::CallingSignpost(signpost::dial(id, endpoint, Errand::Ask)),
                Venue::Root(endpoint) => Leg::Directed(Ok(endpoint.clone())),
                Venue::Address(address) => address.resolve().map_or_else(|why| self.miss_root(why), call),
            },
            Leg::CallingSignpost(dial) => match dial.advance() {
                Poll::Pending => return Ok(None),
                Poll::Ready(Ok(reached)) => Leg::Asking(Connection::new(reached.socket)),
                Poll::Ready(Err(unreached)) => self.miss_signpost(no_signpost(&unreached)),
            },
            Leg::Asking(connection) => match connection.try_receive() {
                Ok(None) => return Ok(None),
                Ok(Some((Sign::RootIsAt(contact), _))) => Leg::Directed(contact),
                Err(Fault::System(errno)) => return Err(self.terms.blame_self(errno)),
                Ok(Some(_)) | Err(_) => {
                    self.miss_signpost("it has not called the process that made the unique ID".into())
                }
            },
            Leg::Directed(Ok(endpoint)) => call(endpoint.clone().seen_from(&Vantage::here())),
            Leg::Directed(Err(why)) => return Err(Failure::unreachable(0, claim.rank, why)),
            Leg::CallingRoot(dial, since) => match dial.advance() {
                Poll::Ready(Ok(reached)) => return Ok(Some(reached)),
                // Rank 0 has said that it listens, so unless it has left or is busy, trying again would not help.
                Poll::Ready(Err(unreached)) if !is_named && !unreached.is_refused() && !unreached.is_silent() => {
                    self.terms.check_shortage(&unreached)?;
                    return Err(Failure::unreachable(0, claim.rank, unreached));
                }
                Poll::Pending if !is_named || dial.is_connected() || now < *since + STALE_AFTER => return Ok(None),
                Poll::Pending | Poll::Ready(Err(_)) => {
                    let why = dial.so_far().to_string();
                    self.miss_root(why)
                }
            },
        };
        Ok(None)
    }

    fn miss_root(&mut self, why: String) -> Leg {
        self.missed_root = Some(why);
        self.rest()
    }

    fn miss_signpost(&mut self, why: String) -> Leg {
        self.missed_signpost = Some(why);
        self.rest()
    }

    fn rest(&self) -> Leg {
        let longest = PAUSES[1].max(CALL_INTERVAL * self.terms.claim.ranks as u32);
        Leg::Resting(Instant::now() + (self.terms.start.elapsed() / 4).clamp(PAUSES[0], longest))
    }

    /// What was tried, and what to do.
    fn end(self) -> String {
        let (of_root, of_signpost) = (self.missed_root, self.missed_signpost);
        let why = match self.leg {
            Leg::CallingRoot(dial, _) => of_root.or(Some(dial.so_far().to_string())),
            Leg::CallingSignpost(dial) => of_root.or(of_signpost).or(Some(no_signpost(&dial.so_far()))),
            _ => of_root.or(of_signpost),
        };
        let why = why.or((self.venue == Venue::Local).then(|| NO_ADDRESS.into()));
        let advice = match self.venue {
            Venue::Address(_) => "all ranks need the same secret, and the same address in the same spelling",
            _ => "all ranks need the same unique ID, and under a launcher the same OXCCL_SECRET or none",
        };
        why.map_or(advice.into(), |why| format!("{why}; {advice}"))
    }
}

fn no_signpost(unreached: &Unreached) -> String {
    format!(
        "the process that made the unique ID is out of reach: {unreached}; it must stay until the ranks have met, and \
         the ID expires then, or {DEFAULT_TIMEOUT:?} after it was made unless OXCCL_TIMEOUT is longer"
    )
}
