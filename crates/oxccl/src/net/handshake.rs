//! Proving to each other that both ends hold the secret. No socket is touched here.
//!
//! 1. The caller greets: its claim and a fresh nonce.
//! 2. The listener replies in kind, and adds its proof.
//! 3. The caller sends its proof.
//! 4. The listener admits it with one byte. Until then, it may turn the caller out.
//!
//! A proof is a keyed hash of the prover's role and both greetings, so it cannot be replayed or reflected, and it
//! vouches for the claims. It also covers the caller's [origin](super::Socket::origin), so nobody can relay a
//! handshake to or from a Unix socket and then keep the descriptors that pass. What follows the handshake is neither
//! signed nor encrypted.
//!
//! These messages must stay the same in every wire version: they are how versions learn that they differ.

use rustix::io::{Errno, retry_on_intr};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::Error;

/// Must change with anything that ranks send each other, over sockets or in shared memory.
const WIRE_VERSION: u64 = 8;

const MAGIC: &[u8; 8] = b"oxccl-hi";
pub(super) const GREETING_LEN: usize = 64;
pub(super) const PROOF_LEN: usize = blake3::OUT_LEN;
pub(super) const REPLY_LEN: usize = GREETING_LEN + PROOF_LEN;
pub(super) const ADMITTED: u8 = 1;

const CALLER: u8 = 1;
const LISTENER: u8 = 2;

/// What both ends must hold.
#[derive(Clone, Copy)]
pub(crate) struct Key(pub(crate) [u8; 32]);

/// What one end says about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub(crate) version: u64,
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
    /// Whatever else the protocol needs proved, such as the channel that a connection is for.
    pub(crate) word: u64,
}

impl Claim {
    /// In this wire version.
    pub(crate) fn new(rank: usize, ranks: usize, word: u64) -> Self {
        Self { version: WIRE_VERSION, rank, ranks, word }
    }

    /// Whether `other` is a rank of the same wire version and size.
    pub(super) fn is_matched_by(self, other: Self) -> bool {
        (other.version, other.ranks) == (self.version, self.ranks) && other.rank < self.ranks
    }

    fn read(greeting: &[u8]) -> Option<Self> {
        let (&[magic, version, rank, ranks, word, _, _, _], []) = greeting.as_chunks::<8>() else { return None };
        let number = |bytes| usize::try_from(u64::from_le_bytes(bytes)).ok();
        let [version, word] = [version, word].map(u64::from_le_bytes);
        let claim = Self { version, rank: number(rank)?, ranks: number(ranks)?, word };
        (magic == *MAGIC).then_some(claim)
    }
}

/// One end of one connection.
pub(super) struct Handshake {
    key: Key,
    greeting: Vec<u8>,
    origin: Vec<u8>,
}

/// What the listener has asked of a caller.
pub(super) struct Challenge {
    claim: Claim,
    expected: blake3::Hash,
}

impl Handshake {
    /// For one connection only.
    pub(super) fn new(key: Key, claim: Claim, origin: Vec<u8>) -> Result<Self, Errno> {
        let numbers = [claim.version, claim.rank as u64, claim.ranks as u64, claim.word].map(u64::to_le_bytes);
        let nonce: [u8; 24] = draw()?;
        Ok(Self { key, greeting: [MAGIC, numbers.as_flattened(), &nonce].concat(), origin })
    }

    /// Step 1.
    pub(super) fn greeting(&self) -> &[u8] {
        &self.greeting
    }

    /// Step 2: the listener's reply, or `None` if `greeting` is junk.
    pub(super) fn reply(&self, greeting: &[u8]) -> Option<(Vec<u8>, Challenge)> {
        let claim = Claim::read(greeting)?;
        let proof = |role| self.proof(role, greeting, &self.greeting);
        let reply = [self.greeting(), proof(LISTENER).as_bytes()].concat();
        Some((reply, Challenge { claim, expected: proof(CALLER) }))
    }

    /// Step 3: the caller's proof and the listener's claim, or `None` if `reply` proves nothing.
    pub(super) fn answer(&self, reply: &[u8]) -> Option<([u8; PROOF_LEN], Claim)> {
        let (greeting, given) = reply.split_at_checked(GREETING_LEN)?;
        let claim = Claim::read(greeting)?;
        let proof = |role| self.proof(role, &self.greeting, greeting);
        // Comparing a `Hash` takes constant time.
        (proof(LISTENER) == *given).then(|| (proof(CALLER).into(), claim))
    }

    fn proof(&self, role: u8, caller: &[u8], listener: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(&self.key.0, &[&[role], caller, listener, &self.origin].concat())
    }
}

impl Challenge {
    /// The caller's claim, if `proof` is right.
    pub(super) fn verify(&self, proof: &[u8]) -> Option<Claim> {
        (self.expected == *proof).then_some(self.claim)
    }
}

/// Bytes fit for a secret.
pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    draw().map_err(Error::system("draw random numbers"))
}

fn draw<const N: usize>() -> Result<[u8; N], Errno> {
    let mut bytes = [0; N];
    let mut filled = 0;
    while filled < N {
        filled += retry_on_intr(|| getrandom(&mut bytes[filled..], GetRandomFlags::empty()))?;
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(rank: usize) -> Claim {
        Claim::new(rank, 9, 77)
    }

    fn key() -> Key {
        Key(random().unwrap())
    }

    fn ends(key: Key) -> (Handshake, Handshake) {
        [0, 5].map(|rank| Handshake::new(key, claim(rank), Vec::new()).unwrap()).into()
    }

    #[test]
    fn holders_of_the_secret_learn_each_others_claims_without_sending_it() {
        let key = key();
        let (listener, caller) = ends(key);
        let (reply, challenge) = listener.reply(caller.greeting()).unwrap();
        let (proof, listener_claim) = caller.answer(&reply).unwrap();
        assert_eq!((listener_claim, challenge.verify(&proof)), (claim(0), Some(claim(5))));

        let sent = [caller.greeting(), &reply, &proof].concat();
        assert!(sent.windows(32).all(|window| *window != key.0));
    }

    #[test]
    fn another_secret_convinces_neither_end() {
        let ((listener, _), (_, caller)) = (ends(key()), ends(key()));
        let (reply, challenge) = listener.reply(caller.greeting()).unwrap();
        assert_eq!(caller.answer(&reply), None);
        assert_eq!(challenge.verify(caller.proof(CALLER, caller.greeting(), listener.greeting()).as_bytes()), None);
    }

    #[test]
    fn a_proof_cannot_be_reflected_or_replayed() {
        let key = key();
        let (listener, caller) = ends(key);
        let (reply, challenge) = listener.reply(caller.greeting()).unwrap();
        assert_eq!(challenge.verify(&reply[GREETING_LEN..]), None);

        let (proof, _) = caller.answer(&reply).unwrap();
        let (_, later) = ends(key).0.reply(caller.greeting()).unwrap();
        assert_eq!(later.verify(&proof), None);
        assert_eq!(ends(key).1.answer(&reply), None);
    }

    #[test]
    fn any_changed_or_missing_byte_is_noticed() {
        let (listener, caller) = ends(key());
        let flip = |bytes: &[u8], at: usize| [&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat();
        for at in 0..GREETING_LEN {
            assert!(listener.reply(&caller.greeting()[..at]).is_none());
            assert_eq!(listener.reply(&flip(caller.greeting(), at)).and_then(|(reply, _)| caller.answer(&reply)), None);
        }
        let (reply, _) = listener.reply(caller.greeting()).unwrap();
        for at in 0..REPLY_LEN {
            assert_eq!((caller.answer(&reply[..at]), caller.answer(&flip(&reply, at))), (None, None));
        }
    }
}
