//! Why a communicator has failed, in the form that travels to every rank, so that all report the same.

use std::time::Duration;

use oxccl_plan::Kind;
use serde::{Deserialize, Serialize};

use super::bulletin::TEXT_BYTES;
use super::{Departure, Record, Trail};
use crate::Error;
use crate::error::REFUSED;

/// The most ranks that are listed on each side of a mismatch.
pub(super) const MOST_LISTED: usize = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Verdict {
    /// The sender of a send comes first, and otherwise the side with the lowest rank.
    Mismatch {
        sides: [(Record, Vec<usize>); 2],
    },
    Gone {
        rank: usize,
        waiter: usize,
        how: Departure,
        earlier: Option<String>,
    },
    Unresponsive {
        rank: usize,
        waiter: usize,
        after: Duration,
    },
    Timeout {
        trail: Trail,
        after: Duration,
    },
    Unreadable {
        rank: usize,
        reader: usize,
    },
    Launch {
        rank: usize,
    },
    Unreachable {
        rank: usize,
        caller: usize,
        reason: String,
    },
}

impl Verdict {
    /// `None` for nonsense, in a communicator of so many `ranks`.
    pub(super) fn to_error(&self, ranks: usize) -> Option<Error> {
        let among = |named: &[usize]| named.iter().all(|&rank| rank < ranks);
        match self.clone() {
            Self::Gone { earlier: Some(text), .. } | Self::Unreachable { reason: text, .. }
                if text.len() > TEXT_BYTES =>
            {
                None
            }
            Self::Mismatch { sides: [(a, first), (b, second)] } => {
                let is_side =
                    |side: &[usize]| (1..=MOST_LISTED).contains(&side.len()) && side.is_sorted() && among(side);
                mismatch([a, b], Some([first, second]).filter(|sides| sides.iter().all(|side| is_side(side)))?)
            }
            Self::Gone { rank, waiter, how, earlier } => {
                let (aborted, lost) = (how == Departure::Aborted, how == Departure::Lost);
                among(&[rank, waiter]).then_some(Error::Gone { rank, waiter, aborted, lost, earlier })
            }
            Self::Unresponsive { rank, waiter, after } => {
                among(&[rank, waiter]).then_some(Error::Unresponsive { rank, waiter, after })
            }
            Self::Timeout { trail, after } => {
                let first = trail.hops.first().filter(|_| trail.is_sound())?;
                let (rank, waiter, cycle) = (trail.late_rank()?, first.rank, trail.cycle(first.communicator));
                let is_sound = among(&[rank, waiter]) && among(&cycle);
                is_sound.then(|| Error::Timeout { rank, waiter, after, cycle, trail: trail.to_string().into() })
            }
            Self::Unreadable { rank, reader } => among(&[rank, reader]).then_some(Error::Unreadable { rank, reader }),
            Self::Launch { rank } => {
                among(&[rank]).then(|| Error::Cuda(format!("rank {rank} could not launch a call; its log says why")))
            }
            Self::Unreachable { rank, caller, reason } => {
                let error = Error::Unreachable { rank, caller: (caller != rank).then_some(caller), reason };
                among(&[rank, caller]).then_some(error)
            }
        }
    }
}

fn mismatch(records: [Record; 2], ranks: [Vec<usize>; 2]) -> Option<Error> {
    let [a, b] = records;
    let [(first_kind, first), (second_kind, second)] = [a.signature().fields()?, b.signature().fields()?];
    let kind: Kind = if a.is_refused() { second_kind } else { first_kind };
    let (field, values) = match a.is_refused() != b.is_refused() {
        true => ("call", records.map(|record| if record.is_refused() { REFUSED.into() } else { kind.to_string() })),
        false => first.into_iter().zip(second).find(|(a, b)| a != b).map(|((field, a), (_, b))| (field, [a, b]))?,
    };
    let call = kind.is_collective().then_some(a.number().min(b.number()));
    Some(Error::Mismatch { call, kind, field, ranks, values: Box::new(values) })
}
