//! A rank's recent calls. Comparing them shows a mismatch between ranks that never send each other a message.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use oxccl_plan::Kind;
use serde::{Deserialize, Serialize};

use crate::call::{Call, Signature};

const COLLECTIVES: usize = 32;
const REFUSALS: usize = 8;
const TRANSFERS: usize = 4;

/// The call took a number, and was refused.
const REFUSED: u64 = 1 << 56;
/// The call's number is not to be relied on, as graphs have been captured.
const CAPTURED: u64 = 1 << 57;

/// A call's signature, with flags in the top byte of its terms. A send or a receive has its own kind, and its peer in
/// place of a root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record(pub Signature);

impl Record {
    #[inline]
    pub(crate) fn new(call: &Call, signature: Signature) -> Self {
        match call.kind.is_collective() {
            true => Self(signature),
            false => Self::transfer(call.kind, call.peer, signature),
        }
    }

    /// A send or a receive.
    #[inline]
    pub(crate) fn transfer(kind: Kind, peer: usize, signature: Signature) -> Self {
        Self(Signature { terms: signature.terms & 0xFF00 | kind as u64 | (peer as u64) << 24, ..signature })
    }

    pub(crate) fn refused(number: u64) -> Self {
        Self(Signature { number, count: 0, terms: REFUSED })
    }

    /// The same call, never to be compared.
    pub(crate) fn captured(self) -> Self {
        Self(Signature { terms: self.0.terms | CAPTURED, ..self.0 })
    }

    /// A collective's. Sends and receives have 0, and so has a collective that waits to get its number.
    pub(crate) fn number(self) -> u64 {
        self.0.number
    }

    pub(crate) fn is_refused(self) -> bool {
        self.0.terms & REFUSED != 0
    }

    /// Whether ranks that agree have the same record under this number.
    pub(super) fn is_comparable(self) -> bool {
        self.0.number != 0 && self.0.terms & CAPTURED == 0
    }

    /// Without the flags.
    pub(crate) fn signature(self) -> Signature {
        Signature { terms: self.0.terms & (REFUSED - 1), ..self.0 }
    }
}

/// The first collective that two ranks made differently, as each made it.
pub(super) fn disagreement(ours: &[Record], theirs: &[Record]) -> Option<(Record, Record)> {
    let pairs = ours.iter().filter(|a| a.is_comparable()).flat_map(|&a| theirs.iter().map(move |&b| (a, b)));
    pairs.filter(|&(a, b)| a.number() == b.number() && b.is_comparable() && a != b).min_by_key(|(a, _)| a.number())
}

/// As in `call 7 (all_reduce of 1024 f32, sum)` or `send of 8 u8 to rank 1`.
impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.number() == 0 { "a call".into() } else { format!("call {}", self.number()) };
        let Some((kind, [_, _, data_type, count, operator, other, memory])) = self.signature().fields() else {
            return f.write_str("an unknown call");
        };
        let [data_type, count, operator, other, memory] = [data_type, count, operator, other, memory].map(|(_, v)| v);
        let mut what = match kind {
            _ if self.is_refused() => return write!(f, "{name} (refused)"),
            Kind::Send => return write!(f, "send of {count} {data_type} to rank {other}"),
            Kind::Recv => return write!(f, "recv of {count} {data_type} from rank {other}"),
            Kind::Barrier => kind.to_string(),
            _ if kind.is_uneven() => format!("{kind} of {data_type}"),
            _ => format!("{kind} of {count} {data_type}"),
        };
        let root = format!("root {other}");
        for (applies, detail) in [(kind.reduces(), &operator), (kind.has_root(), &root), (memory != "host", &memory)] {
            what.extend(applies.then(|| format!(", {detail}")));
        }
        write!(f, "{name} ({what})")
    }
}

/// The records of one rank, in shared memory.
#[repr(C)]
pub(super) struct Records {
    /// By number.
    collectives: [Entry; COLLECTIVES],
    /// Apart, since a thread that is refused does not wait for the executor, which may be adding an earlier call.
    refusals: [Entry; REFUSALS],
    /// In turn.
    transfers: [Entry; TRANSFERS],
    transfer_count: AtomicU64,
}

#[repr(C)]
struct Entry {
    /// 0 while the rest changes.
    key: AtomicU64,
    count: AtomicU64,
    terms: AtomicU64,
}

impl Entry {
    #[inline]
    fn write(&self, key: u64, Record(signature): Record) {
        self.key.store(0, Relaxed);
        // Pairs with the fence in `read`.
        fence(Release);
        self.count.store(signature.count, Relaxed);
        self.terms.store(signature.terms, Relaxed);
        // Pairs with the first load in `read`.
        self.key.store(key, Release);
    }

    fn read(&self) -> Option<Signature> {
        let number = self.key.load(Acquire);
        let signature = Signature { number, count: self.count.load(Relaxed), terms: self.terms.load(Relaxed) };
        fence(Acquire);
        (number != 0 && self.key.load(Relaxed) == number).then_some(signature)
    }
}

impl Records {
    /// One thread at a time adds collectives. Sends and receives that race may garble each other's entry, which is
    /// only ever shown to people.
    #[inline]
    pub(super) fn add(&self, record: Record) {
        match record.number() {
            0 => {
                let key = self.transfer_count.load(Relaxed).wrapping_add(1);
                self.transfer_count.store(key, Relaxed);
                self.transfers[key as usize % TRANSFERS].write(key, record);
            }
            number if record.is_refused() => self.refusals[number as usize % REFUSALS].write(number, record),
            number => self.collectives[number as usize % COLLECTIVES].write(number, record),
        }
    }

    /// The oldest first.
    pub(super) fn collectives(&self) -> Vec<Record> {
        in_order(self.collectives.iter().chain(&self.refusals)).map(Record).collect()
    }

    /// The oldest first.
    pub(super) fn transfers(&self) -> Vec<Record> {
        in_order(self.transfers.iter()).map(|signature| Record(Signature { number: 0, ..signature })).collect()
    }

    pub(super) fn transfer_count(&self) -> u64 {
        self.transfer_count.load(Relaxed)
    }
}

fn in_order<'a>(entries: impl Iterator<Item = &'a Entry>) -> impl Iterator<Item = Signature> {
    let mut signatures: Vec<_> = entries.filter_map(Entry::read).collect();
    signatures.sort_unstable_by_key(|signature| signature.number);
    signatures.into_iter()
}
