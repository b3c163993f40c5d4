//! Everything that can go wrong.

use std::cmp::min_by_key;
use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use oxccl_plan::Kind;

/// The result of everything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// In a mismatch, the `call` of a side whose call was refused.
pub(crate) const REFUSED: &str = "refused";

/// What happened, and to whom. `Debug` prints the same message as `Display`, so that `main` and `unwrap` show it.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A call was refused. No buffer has changed, and the communicator has not failed.
    #[error("{kind}: {reason}")]
    #[non_exhaustive]
    Refused {
        /// The call.
        kind: Kind,
        /// What is wrong with its arguments.
        reason: String,
    },

    /// Something other than a call was given a bad argument.
    #[error("{0}")]
    #[non_exhaustive]
    InvalidArgument(String),

    /// A setting has a bad value.
    #[error("{name}={value} is not valid: use {expected}")]
    #[non_exhaustive]
    Setting {
        /// The environment variable.
        name: String,
        /// Its value.
        value: String,
        /// The good values.
        expected: String,
    },

    /// The ranks could not form a communicator.
    #[error("start-up failed: {reason}")]
    #[non_exhaustive]
    StartUp {
        /// The ranks at fault, where known.
        ranks: Vec<usize>,
        /// What they did, or failed to do.
        reason: String,
    },

    /// Ranks made calls that do not match. The communicator has failed.
    #[error("{}", describe_mismatch(*call, field, ranks, values, kind))]
    #[non_exhaustive]
    Mismatch {
        /// The collective's number, from 1, or `None` for a send and its receive.
        call: Option<u64>,
        /// The call that the first side made.
        kind: Kind,
        /// What differs: `call number`, `call`, `count`, `type`, `operator`, `root` or `memory`.
        field: &'static str,
        /// The ranks known to be on each side, in ascending order. Neither list is empty.
        ranks: [Vec<usize>; 2],
        /// The value of each side. A `call` is `refused` if it took its number but did not run.
        values: Box<[String; 2]>,
    },

    /// A rank waited on one that has left. The communicator has failed.
    #[error(
        "rank {rank} {}, and rank {waiter} was waiting for it{}",
        describe_departure(*aborted, *lost),
        earlier.as_ref().map_or(String::new(), |earlier| format!("; another of its communicators had failed: {earlier}"))
    )]
    #[non_exhaustive]
    Gone {
        /// The rank that left.
        rank: usize,
        /// The rank that waited.
        waiter: usize,
        /// Whether it left by aborting.
        aborted: bool,
        /// Whether it left without a goodbye, as when its process exits or is killed.
        lost: bool,
        /// The failure of another of its communicators, which may be why it left.
        earlier: Option<String>,
    },

    /// A rank waited on one that gave no sign of life for the whole peer timeout. The communicator has failed.
    #[error(
        "rank {rank} has not answered rank {waiter} for {after:?}, so it is stopped or cut off; raise \
         OXCCL_PEER_TIMEOUT to allow for longer pauses"
    )]
    #[non_exhaustive]
    Unresponsive {
        /// The rank that was silent.
        rank: usize,
        /// The rank that waited.
        waiter: usize,
        /// The peer timeout.
        after: Duration,
    },

    /// A connection that a call needed could not be made. The communicator has failed.
    #[error("rank {rank} cannot be reached{}: {reason}", caller.map_or(String::new(), |caller| format!(" from rank {caller}")))]
    #[non_exhaustive]
    Unreachable {
        /// The rank that was called.
        rank: usize,
        /// The rank that called it, unless it can take no calls at all.
        caller: Option<usize>,
        /// What was tried, where this rank knows.
        reason: String,
    },

    /// A rank waited for longer than its timeout. The communicator has failed.
    #[error("rank {waiter} waited {after:?} {}", describe_timeout(*rank, cycle, trail))]
    #[non_exhaustive]
    Timeout {
        /// The late rank, for which it waited directly or through others.
        rank: usize,
        /// The rank that waited.
        waiter: usize,
        /// The timeout.
        after: Duration,
        /// If ranks wait for each other, those of this communicator that are known to, in ascending order.
        cycle: Vec<usize>,
        /// Who waits for whom, in words.
        trail: Box<str>,
    },

    /// A host stream waited in vain for a record of a notify.
    #[error("host stream {stream} waited {after:?} for its notify {notify}, which no stream recorded in that time")]
    #[non_exhaustive]
    NotifyTimeout {
        /// The stream's index.
        stream: usize,
        /// The notify.
        notify: u16,
        /// The timeout.
        after: Duration,
        /// Whether the communicator has been aborted, because work was queued behind such a wait. If not, it works.
        aborted: bool,
    },

    /// A rank was sent something that makes no sense. The communicator has failed.
    #[error("rank {reader} could not read a message from rank {rank}")]
    #[non_exhaustive]
    Unreadable {
        /// The rank that sent it.
        rank: usize,
        /// The rank that got it.
        reader: usize,
    },

    /// This rank aborted the communicator.
    #[error("the communicator was aborted")]
    Aborted,

    /// CUDA is absent, too old, or refused something.
    #[error("CUDA: {0}")]
    #[non_exhaustive]
    Cuda(String),

    /// The operating system refused something.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    System {
        /// What was tried.
        action: &'static str,
        /// The system's answer.
        cause: String,
    },
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error {
    /// The ranks that this error holds to be at fault, in ascending order.
    ///
    /// Of a mismatch, that is the smaller side. There are none if its sides are equal, or if ranks wait in a cycle.
    pub fn culprits(&self) -> Vec<usize> {
        match self {
            Self::StartUp { ranks, .. } => BTreeSet::from_iter(ranks).into_iter().copied().collect(),
            Self::Mismatch { ranks: [a, b], .. } if a.len() != b.len() => min_by_key(a, b, |side| side.len()).clone(),
            Self::Timeout { cycle, .. } if !cycle.is_empty() => Vec::new(),
            Self::Gone { rank, .. }
            | Self::Unresponsive { rank, .. }
            | Self::Unreachable { rank, .. }
            | Self::Timeout { rank, .. }
            | Self::Unreadable { rank, .. } => vec![*rank],
            _ => Vec::new(),
        }
    }

    /// For `map_err`: says which `action` the operating system refused.
    pub(crate) fn system<E: Into<std::io::Error>>(action: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::System { action, cause: cause.into().to_string() }
    }
}

fn describe_departure(aborted: bool, lost: bool) -> &'static str {
    match (aborted, lost) {
        (true, _) => "aborted",
        (_, true) => "exited or was cut off",
        _ => "closed its communicator",
    }
}

fn describe_timeout(rank: usize, cycle: &[usize], trail: &str) -> String {
    match cycle {
        [] => format!("for rank {rank}: {trail}; raise OXCCL_TIMEOUT if that is only slow"),
        _ => format!("in vain: {trail}; make the calls in the same order on all ranks, or put them in one group"),
    }
}

fn describe_mismatch(
    call: Option<u64>,
    field: &str,
    ranks: &[Vec<usize>; 2],
    values: &[String; 2],
    kind: &Kind,
) -> String {
    let ([a, b], [x, y]) = (ranks.each_ref().map(|ranks| name_ranks(ranks)), values);
    let Some(call) = call else {
        let unit = if field == "count" { " elements" } else { "" };
        return format!("{a} sent {x}{unit}, but the recv of {b} expects {y}{unit}");
    };
    match field {
        "call number" => format!(
            "call {call}: call {x} ({kind}) of {a} met call {y} of {b}; they disagreed on call {call}, or one \
             side skipped it or had it refused"
        ),
        "call" => {
            let did = |value| if value == REFUSED { "had it refused".into() } else { format!("called {value}") };
            format!("call {call}: {a} {}, {b} {}", did(x), did(y))
        }
        "count" => format!("call {call}: {a} passed {x} elements to {kind}, {b} passed {y}"),
        _ => format!("call {call}: {a} passed {field} {x} to {kind}, {b} passed {y}"),
    }
}

/// "rank 3", or "ranks 1-4, 7".
pub(crate) fn name_ranks(ranks: &[usize]) -> String {
    const MAX_RUNS: usize = 16;
    let mut runs = ranks.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(usize::to_string).collect(),
    });
    let shown = runs.by_ref().take(MAX_RUNS).collect::<Vec<_>>().join(", ");
    let more = if runs.next().is_some() { " and more" } else { "" };
    format!("{} {shown}{more}", if ranks.len() == 1 { "rank" } else { "ranks" })
}
