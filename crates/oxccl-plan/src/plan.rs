//! What one rank does for one call, with no counts and no addresses.
//!
//! A call's buffers are cut into *slices*. Where a buffer holds one share per rank, slice `r` is
//! rank `r`'s share, and a buffer that holds a single share holds the slice of its own rank's
//! number. So in every call made in place, input slice `s` and output slice `s` are the same memory.
//! A step may also pass on a slice that neither of its rank's buffers holds.
//!
//! An executor cuts slices into chunks, and runs all phases for one chunk before the next. Messages
//! travel over first-in first-out edges, one for each ordered pair of ranks.
//!
//! A value is *narrow*, in the call's element type, or *wide*: `f32` for `f16`, `bf16` and fp8, and
//! the same as narrow for the other types.

/// How many messages every executor lets an edge hold. A step that forwards keeps the slot it reads
/// while it fills the next, so a ring needs two, and so does a sliced all-reduce.
pub const EDGE_DEPTH: usize = 2;

/// One rank's part in one call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// How many slices the call is cut into: any number for all-reduce, broadcast, reduce and barrier,
    /// and otherwise the number of ranks.
    pub slices: usize,
    /// What to do for each chunk, in order.
    pub phases: Vec<Phase>,
    /// Whether a step may *lend* a slice, leaving the peer to read it where it lies, even when the
    /// call is in place. Out of place, every plan allows it.
    pub lends_in_place: bool,
    /// Whether this is true of every rank: it sends one message, the same to all others, and gets one from each.
    pub is_exchange: bool,
    /// Whether this is true of every rank: it first sends parts of its input, at most one to each peer, and then only
    /// copies or folds into its output what has come and its own part. It folds in rank order.
    pub is_one_hop: bool,
    /// Where a float average divides.
    pub divides: Divides,
    /// What sizes the call's chunks.
    pub needs: Needs,
}

/// Upper bounds over the plans of all ranks in a call, and so the same on every rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Needs {
    /// The most steps whose values travel in one message: at least 1.
    pub bundle: usize,
    /// The most scratch registers.
    pub scratch: usize,
    /// The most distinct peers.
    pub peers: usize,
    /// Whether any value is wide.
    pub wide: bool,
}

/// Where a float average divides by the number of ranks, before it rounds. An integer average always
/// divides in [`Action::Finish`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Divides {
    /// In [`Action::Finish`].
    AtFinish,
    /// In [`Action::CloseHost`].
    AtCloseHost,
    /// [`Source::Input`] reads as the rounded quotient, which is the fold of a host with one rank.
    /// With any operator it must read as that fold, which in fp8 makes an infinity finite.
    OnInput,
}

/// Steps that do not depend on each other. An executor may run them one by one, or wait until all
/// are ready and run them together.
///
/// Adjacent steps chained by [`Step::joins_next`] form a *bundle*: they have the same senders and the
/// same receivers, and their values travel end to end as one message on each edge. A step on its own
/// is a bundle too, and a phase uses each edge for at most one bundle. Uneven calls chain no steps.
pub type Phase = Vec<Step>;

/// The bundles of a `phase`, in order.
#[inline]
pub fn bundles(phase: &[Step]) -> impl Iterator<Item = &[Step]> {
    phase.split_inclusive(|step| !step.joins_next)
}

/// Reads its sources, and writes one value to any of the output, a scratch register and peers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// The slice that the step works on, which gives its length.
    pub slice: usize,
    /// What is read, in the order of the fold.
    pub sources: Vec<Source>,
    /// What is done with it.
    pub action: Action,
    /// Whether the value goes to this rank's output slice.
    pub keep: bool,
    /// The scratch register that gets the value. It holds one chunk of one slice, and may be among the
    /// sources if the width stays the same.
    pub store: Option<usize>,
    /// The peers that get the value.
    pub receivers: Vec<usize>,
    /// Whether the next step of the phase is in the same bundle.
    pub joins_next: bool,
}

/// Where a step reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// This rank's input slice, times its scalar in a pre-multiplied sum.
    Input,
    /// The next value from this peer.
    Peer(usize),
    /// The next value from this peer, which is wide.
    WidePeer(usize),
    /// This scratch register.
    Scratch(usize),
    /// This scratch register, whose value is wide.
    WideScratch(usize),
}

/// What a step makes of its sources. Every fold is pairwise over the sources, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Passes on its only source, which is narrow.
    Copy,
    /// Folds, and rounds to the element type.
    Fold,
    /// Folds, and leaves the value wide. It is never kept.
    Partial,
    /// Ends the fold over a host's ranks, and rounds.
    CloseHost,
    /// The last fold of a value, which rounds.
    Finish,
}

impl Needs {
    /// Those of a plan with no bundles, no scratch and nothing wide.
    pub const fn plain(peers: usize) -> Self {
        Self { bundle: 1, scratch: 0, peers, wide: false }
    }
}

impl Source {
    /// The rank that sends it, if one does.
    pub const fn peer(self) -> Option<usize> {
        match self {
            Self::Peer(peer) | Self::WidePeer(peer) => Some(peer),
            _ => None,
        }
    }

    /// The scratch register that holds it, if one does.
    pub const fn register(self) -> Option<usize> {
        match self {
            Self::Scratch(register) | Self::WideScratch(register) => Some(register),
            _ => None,
        }
    }

    /// Whether its value is wide.
    pub const fn is_wide(self) -> bool {
        matches!(self, Self::WidePeer(_) | Self::WideScratch(_))
    }
}

impl Step {
    /// A step that passes `source` on, so far to nowhere.
    pub fn copy(slice: usize, source: Source) -> Self {
        Self::new(slice, Action::Copy, [source])
    }

    /// A step whose value so far goes nowhere.
    pub fn new(slice: usize, action: Action, sources: impl IntoIterator<Item = Source>) -> Self {
        let sources = sources.into_iter().collect();
        Self { slice, sources, action, keep: false, store: None, receivers: Vec::new(), joins_next: false }
    }

    /// Also writes the value to the output.
    pub fn keep(self) -> Self {
        Self { keep: true, ..self }
    }

    /// Also writes the value to a scratch register.
    pub fn store(self, register: usize) -> Self {
        Self { store: Some(register), ..self }
    }

    /// Also sends the value to `peers`.
    pub fn send(mut self, peers: impl IntoIterator<Item = usize>) -> Self {
        self.receivers.extend(peers);
        self
    }

    /// Shares its messages with the next step.
    pub fn join_next(self) -> Self {
        Self { joins_next: true, ..self }
    }

    /// Whether its value is this rank's input as it is.
    pub fn copies_input(&self) -> bool {
        self.action == Action::Copy && self.sources == [Source::Input]
    }

    /// Whether it stores to the output. In place, a copy of the input is already there.
    #[inline]
    pub fn writes_output(&self, in_place: bool) -> bool {
        self.keep && !(in_place && self.copies_input())
    }

    /// Whether its value is wide.
    pub fn is_wide(&self) -> bool {
        self.action == Action::Partial
    }

    /// The peers that the step reads from.
    pub fn senders(&self) -> impl Iterator<Item = usize> + '_ {
        self.sources.iter().filter_map(|source| source.peer())
    }
}

impl Plan {
    /// Whether a call's buffers may be lent.
    #[inline]
    pub fn lends(&self, in_place: bool) -> bool {
        self.lends_in_place || !in_place
    }

    /// A send to `peer`.
    pub fn send(peer: usize) -> Self {
        Self::single(Step::copy(0, Source::Input).send([peer]))
    }

    /// A receive from `peer`.
    pub fn recv(peer: usize) -> Self {
        Self::single(Step::copy(0, Source::Peer(peer)).keep())
    }

    /// A send to oneself together with its receive.
    pub fn copy() -> Self {
        Self::single(Step::copy(0, Source::Input).keep())
    }

    fn single(step: Step) -> Self {
        Self::plain(1, vec![vec![step]], 1)
    }

    /// A plan that may lend, divides last, and has [plain](Needs::plain) needs.
    pub fn plain(slices: usize, phases: Vec<Phase>, peers: usize) -> Self {
        Self {
            slices,
            phases,
            lends_in_place: true,
            is_exchange: false,
            is_one_hop: false,
            divides: Divides::AtFinish,
            needs: Needs::plain(peers),
        }
    }

    /// All steps, in order.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.phases.iter().flatten()
    }
}
