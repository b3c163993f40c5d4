//! The store that torchrun's agent serves, in the protocol that it has had since torch 2.2.
//!
//! The store outlives a restart of the ranks, with the keys of those before. The restart count cannot tell them apart:
//! each agent keeps its own, and a change of members does not raise it. So every other rank draws a ticket that
//! nobody has had, and rank 0 answers tickets until all ranks have confirmed its ID.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::thread;
use std::time::Duration;

use super::connection::Connection;
use super::{Deadline, failed};
use crate::error::name_ranks;
use crate::{Error, Result};

/// How long rank 0 sleeps between looks. The store cannot wait for one of several keys.
const PAUSE: Duration = Duration::from_millis(10);
/// How long one of the store's addresses may take to answer before the next is tried.
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_VALUE_BYTES: u64 = 4096;
/// Several times the ranks of the largest job. Anyone who reaches the store can raise its counters.
const MAX_TICKETS: u64 = 1 << 18;

const MAGIC: u32 = 0x3c85_f7ce;

/// A request is this byte and its arguments. Numbers are in the host's order, and strings follow a 64-bit length.
#[derive(Clone, Copy)]
enum Query {
    Validate = 0,
    Set = 1,
    Get = 3,
    Add = 4,
    Check = 5,
    Wait = 6,
}

/// Gives every process what rank 0 offers.
pub(super) fn share(
    address: &str,
    rank: usize,
    size: usize,
    offer: Option<&str>,
    deadline: Deadline,
) -> Result<String> {
    let store = Store::connect(address, deadline)
        .map_err(|cause| failed(format_args!("cannot reach torchrun's store at {address}: {cause}")))?;
    let explain = |cause: io::Error| match cause.kind() {
        io::ErrorKind::TimedOut if rank == 0 => deadline.missed(format_args!("torchrun's store at {address}")),
        io::ErrorKind::TimedOut => deadline.missed(format_args!("rank 0 to come to torchrun's store at {address}")),
        _ => failed(format_args!(
            "cannot use torchrun's store at {address}: {cause}; before torch 2.2, set OXCCL_ROOT and OXCCL_SECRET"
        )),
    };
    let Some(offer) = offer else { return ask(&store, rank).map_err(explain) };
    match answer(store, size, offer).map_err(explain)? {
        missing if missing.is_empty() => Ok(offer.into()),
        missing => {
            let (timeout, who) = (deadline.timeout, name_ranks(&missing));
            let reason = format!("{who} did not come within {timeout:?}; raise OXCCL_TIMEOUT if that is too soon");
            Err(Error::StartUp { ranks: missing, reason })
        }
    }
}

pub(super) fn ask(store: &Store, rank: usize) -> io::Result<String> {
    let ticket = store.add("asked", 1)?;
    let answer = store.get(&format!("answer/{ticket}"))?;
    let (round, offer) = answer.split_once(' ').ok_or_else(|| io::Error::other("its answer is not rank 0's"))?;
    // Unlike a set, this has a reply, so it is done before the connection closes.
    store.add(&format!("confirmed/{round}/{rank}"), 1)?;
    Ok(offer.into())
}

/// Returns the ranks that did not come in time.
pub(super) fn answer(mut store: Store, size: usize, offer: &str) -> io::Result<Vec<usize>> {
    let deadline = store.deadline;
    // The waiting is done here. This leaves time to learn who is missing.
    store.deadline.timeout = deadline.timeout.saturating_add(DIAL_TIMEOUT);
    let round = store.add("rounds", 1)?;
    let has_confirmed = |rank| store.has(&format!("confirmed/{round}/{rank}"));
    let (mut answered, mut next) = (store.add("answered", 0)?, 1);
    while next < size && !deadline.left().is_zero() {
        let asked = store.add("asked", 0)?;
        let unanswered = asked.checked_sub(answered).filter(|count| count.unsigned_abs() <= MAX_TICKETS);
        let unanswered = unanswered.ok_or_else(|| io::Error::other("something else has changed its counters"))?;
        for ticket in (1..=unanswered).map(|place| answered + place) {
            store.set(&format!("answer/{ticket}"), &format!("{round} {offer}"))?;
        }
        answered = store.add("answered", unanswered)?;
        while next < size && has_confirmed(next)? {
            next += 1;
        }
        if next < size {
            thread::sleep(PAUSE);
        }
    }
    (next..size).filter_map(|rank| has_confirmed(rank).map(|has| (!has).then_some(rank)).transpose()).collect()
}

pub(super) struct Store {
    pub(super) connection: Connection,
    pub(super) deadline: Deadline,
}

impl Store {
    /// The agent listens before it starts any rank, so a refusal is final.
    fn connect(address: &str, deadline: Deadline) -> io::Result<Self> {
        let mut stream = Err(io::Error::other("its host has no address"));
        let targets: Vec<_> = address.to_socket_addrs()?.collect();
        // Each address gets a short try first, so that one that swallows packets does not use up all the time.
        for patience in [DIAL_TIMEOUT, Duration::MAX] {
            for target in &targets {
                stream =
                    stream.or_else(|_| TcpStream::connect_timeout(target, patience.min(deadline.left()).max(PAUSE)));
            }
        }
        let stream = stream?;
        stream.set_nodelay(true)?;
        let store = Self { connection: Connection(stream.into()), deadline };
        store.send(Query::Validate, &[&MAGIC.to_ne_bytes()]).map(|()| store)
    }

    fn set(&self, name: &str, value: &str) -> io::Result<()> {
        self.send(Query::Set, &[&key(name), &string(value)])
    }

    /// Returns the sum. A new counter starts at 0.
    fn add(&self, name: &str, amount: i64) -> io::Result<i64> {
        self.send(Query::Add, &[&key(name), &amount.to_ne_bytes()])?;
        self.connection.receive(self.deadline).map(i64::from_ne_bytes)
    }

    fn has(&self, name: &str) -> io::Result<bool> {
        self.send(Query::Check, &[&1u64.to_ne_bytes(), &key(name)])?;
        Ok(self.connection.receive(self.deadline)? == [0])
    }

    /// Waits until it is set.
    fn get(&self, name: &str) -> io::Result<String> {
        self.send(Query::Wait, &[&1u64.to_ne_bytes(), &key(name)])?;
        self.connection.receive::<1>(self.deadline)?;
        self.send(Query::Get, &[&key(name)])?;
        let len = u64::from_ne_bytes(self.connection.receive(self.deadline)?);
        if len > MAX_VALUE_BYTES {
            return Err(io::Error::other("its answer is too long to be rank 0's"));
        }
        let mut value = vec![0; len as usize];
        self.connection.fill(&mut value, self.deadline)?;
        Ok(String::from_utf8_lossy(&value).into_owned())
    }

    fn send(&self, query: Query, arguments: &[&[u8]]) -> io::Result<()> {
        self.connection.send(&[&[query as u8][..], &arguments.concat()].concat(), self.deadline)
    }
}

/// Torch's own clients put the slash in front of every key.
fn key(name: &str) -> Vec<u8> {
    string(&format!("/oxccl/{name}"))
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_ne_bytes(), text.as_bytes()].concat()
}
