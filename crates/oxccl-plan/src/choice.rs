//! Picks a call's schedule, from nothing but what all ranks agree on.

use std::fmt;

use crate::{Algorithm, Algorithms, Class, Cost, Inside, Kind, Model, SHORT_MESSAGE_BYTES, Schedule};

/// A schedule that needs sockets to more peers than this is the last resort, however fast.
pub const MOST_PEERS: usize = 32;
/// But an all-to-all with shares of this size does not have them relayed to save sockets.
const LONG_SHARE_BYTES: usize = 8 << 10;
/// The same bits are worth a word when they take this many times as long.
const DEAR: f64 = 1.2;

/// What carries a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// Cores, with shared memory and the network.
    Host,
    /// Kernels that poll on one GPU, and so read each other's memory through its cache.
    OneGpu,
    /// Kernels that poll on several GPUs.
    LinkedGpus,
    /// Streams that wait, where each step, and each filling of the slots, costs a switch between processes.
    WaitingGpu,
}

impl Medium {
    const ALL: [Self; 4] = [Self::Host, Self::OneGpu, Self::LinkedGpus, Self::WaitingGpu];

    /// Whether a second step is worth it for a `kind` of fold of `bytes` over `ranks`. The limits for linked GPUs
    /// are a prediction; the others are set from runs on a Xeon and an H200.
    #[inline]
    const fn slicing_pays(self, kind: Kind, bytes: usize, ranks: usize) -> bool {
        let (between_two, read_in_a_step) = match self {
            // Copied buffers would gain a little from 32 KiB, but lent ones lose much.
            Self::Host if matches!(kind, Kind::AllReduce) => (SHORT_MESSAGE_BYTES, 20 << 10),
            Self::Host => (256 << 10, 20 << 10),
            Self::OneGpu => (4 << 20, 6 << 20),
            Self::LinkedGpus => (2 << 20, 1 << 20),
            // Its one message takes all the slots, so slices would only double the waits.
            Self::WaitingGpu if matches!(kind, Kind::AllReduce) => return false,
            Self::WaitingGpu => (usize::MAX, 14 << 20),
        };
        match ranks {
            0 | 1 => false,
            // Two ranks read as much from each other either way, and only share out the folding.
            2 => bytes > between_two,
            // A rank reads 2S(n-1)/n from its peers, in place of (n-1)S.
            _ => (bytes / ranks).saturating_mul((ranks - 1) * (ranks - 2)) > read_in_a_step,
        }
    }
}

/// How the schedule for a kind of call is found.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rule {
    /// `direct`, sliced from a measured size on.
    Direct,
    Ring,
    Model,
}

/// Chooses for one communicator: first [by rule](Self::by_rule), and otherwise [by the model](Self::by_model).
pub struct Chooser {
    /// Its measured figures may change before the first choice.
    pub model: Model,
    allowed: Algorithms,
    reproducible: bool,
    /// By medium and kind.
    rules: [[Rule; Kind::ALL.len()]; Medium::ALL.len()],
}

/// What the model picked, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    /// The candidates with their predicted seconds: the winner, then the others from the fastest on.
    ranking: Vec<(Schedule, f64)>,
    /// Where keeping the same bits costs over 20%: what would run without that promise, and its seconds.
    pub forgone: Option<(Schedule, f64)>,
}

impl Chooser {
    /// Unless `reproducible`, it may pick schedules that do not keep the same bits.
    pub fn new(model: Model, allowed: Algorithms, reproducible: bool) -> Self {
        let mut chooser = Self { model, allowed, reproducible, rules: [[Rule::Direct; _]; _] };
        let is_sparse = chooser.model.has_sparse_links();
        chooser.rules = Medium::ALL.map(|medium| {
            // Where processes take turns on a GPU, a step costs more than any link.
            let is_plain = match medium {
                Medium::Host => chooser.model.hosts.count() == 1 && chooser.model.inside == Inside::SharedMemory,
                Medium::LinkedGpus => !is_sparse,
                Medium::OneGpu | Medium::WaitingGpu => true,
            };
            std::array::from_fn(|kind| match Kind::ALL[kind] {
                kind if !kind.is_collective() => Rule::Direct,
                kind if chooser.allows_only_ring(kind) => Rule::Ring,
                // By `direct`, the root's own links would carry the data once for each peer.
                Kind::Broadcast if medium == Medium::LinkedGpus && chooser.model.hosts.ranks() > 2 => Rule::Model,
                kind if is_plain && chooser.runnable(kind, medium).contains(&Schedule::Direct) => Rule::Direct,
                _ => Rule::Model,
            })
        });
        chooser
    }

    /// The [candidates](Self::candidates) that `medium` runs. If none of those keeps the same bits, all that it runs.
    fn runnable(&self, kind: Kind, medium: Medium) -> Vec<Schedule> {
        if medium == Medium::Host {
            return self.candidates(kind).collect();
        }
        let runs = |schedule: &Schedule| schedule.runs_in_kernel(kind, self.model.hosts.ranks());
        let named: Vec<_> = self.candidates(kind).filter(runs).collect();
        let all = || Schedule::ALL.iter().copied().filter(runs).collect();
        if named.iter().any(|schedule| schedule.is_pairwise()) { named } else { all() }
    }

    /// The schedules that serve `kind` and that the user allows, or all that serve it if there are none.
    fn candidates(&self, kind: Kind) -> impl Iterator<Item = Schedule> + Clone {
        let serving = Schedule::ALL.iter().copied().filter(move |schedule| schedule.serves(kind));
        let allowed = self.allowed;
        let is_allowed = move |schedule: Schedule| allowed.allows(kind, schedule.algorithm());
        let is_free = !serving.clone().any(is_allowed);
        serving.filter(move |&schedule| is_free || is_allowed(schedule))
    }

    /// Whether calls of `kind` may use `algorithm`.
    pub fn allows(&self, kind: Kind, algorithm: Algorithm) -> bool {
        self.candidates(kind).any(|schedule| schedule.algorithm() == algorithm)
    }

    /// Whether the user has left calls of `kind` nothing but the ring, and so given up the same bits.
    pub fn allows_only_ring(&self, kind: Kind) -> bool {
        self.candidates(kind).eq([Schedule::Ring])
    }

    /// The schedule for a call whose count comes to `bytes`, where no model is needed: in shared memory, between
    /// GPUs whose links `direct` does not crowd, and where the ring is all that is allowed.
    #[inline]
    pub fn by_rule(&self, kind: Kind, bytes: usize, medium: Medium) -> Option<Schedule> {
        let slices =
            || Schedule::DirectSliced.serves(kind) && medium.slicing_pays(kind, bytes, self.model.hosts.ranks());
        match self.rules[medium as usize][kind as usize] {
            Rule::Ring => Some(Schedule::Ring),
            Rule::Model => None,
            Rule::Direct => Some(if slices() { Schedule::DirectSliced } else { Schedule::Direct }),
        }
    }

    /// The schedule with the lowest predicted time, for a call that has none by rule.
    pub fn by_model(&self, class: Class, medium: Medium) -> Choice {
        let keeps_bits = self.reproducible && class.is_sensitive;
        let ranking = self.ranking(class, medium, keeps_bits);
        // The size of an uneven call is a guess, which is no ground for advice.
        // Nor does a user who has named one algorithm, perhaps for its bits, want any.
        let has_choice = Algorithm::ALL.iter().filter(|&&algorithm| self.allows(class.kind, algorithm)).count() > 1;
        let free = (keeps_bits && has_choice && !class.kind.is_uneven()).then(|| self.ranking(class, medium, false)[0]);
        let forgone = free.filter(|&(schedule, time)| !schedule.is_pairwise() && ranking[0].1 > DEAR * time);
        Choice { ranking, forgone }
    }

    fn ranking(&self, class: Class, medium: Medium, keeps_bits: bool) -> Vec<(Schedule, f64)> {
        let Model { ref hosts, nominal, measured, .. } = self.model;
        let mut schedules = self.runnable(class.kind, medium);
        schedules.retain(|&schedule| medium != Medium::Host || self.model.can_carry(schedule, class));
        if schedules.is_empty() {
            schedules.push(Schedule::Direct);
        }
        narrow(&mut schedules, |schedule| !keeps_bits || schedule.is_pairwise());
        // What stands in for algorithms that the kernel lacks must give their bits.
        narrow(&mut schedules, |schedule| schedule.is_pairwise() || self.allows(class.kind, schedule.algorithm()));
        // With one level, a hierarchy is just its pattern across, which has a name of its own.
        narrow(&mut schedules, |schedule| hosts.has_levels() || schedule.algorithm() != Algorithm::Hierarchical);
        let is_long_all_to_all = class.kind == Kind::AllToAll && class.bytes() >= LONG_SHARE_BYTES;
        narrow(&mut schedules, |schedule| {
            medium != Medium::Host || is_long_all_to_all || self.model.network_peers(schedule, class) <= MOST_PEERS
        });

        let fastest_first = |network: Cost| {
            let time = |schedule| match medium {
                Medium::Host => self.model.predict_on(network, schedule, class),
                _ => self.model.predict_in_kernel(schedule, class),
            };
            let mut times: Vec<_> = schedules.iter().map(|&schedule| (schedule, time(schedule))).collect();
            times.sort_by(|a, b| a.1.total_cmp(&b.1));
            times
        };
        let mut ranking = fastest_first(measured);
        if class.is_sensitive {
            // Measurements differ from run to run and results must not, so the nominal figures fix the bits.
            let model = fastest_first(nominal)[0].0;
            let has_its_bits =
                |schedule: Schedule| schedule == model || (schedule.is_pairwise() && model.is_pairwise());
            let winner = ranking.iter().position(|&(schedule, _)| has_its_bits(schedule)).unwrap_or(0);
            ranking[..=winner].rotate_right(1);
        }
        ranking
    }
}

/// Keeps the schedules that are `wanted`, unless there are none.
fn narrow(schedules: &mut Vec<Schedule>, wanted: impl Fn(Schedule) -> bool) {
    if schedules.iter().any(|&schedule| wanted(schedule)) {
        schedules.retain(|&schedule| wanted(schedule));
    }
}

impl Choice {
    /// The winner.
    pub fn schedule(&self) -> Schedule {
        self.ranking[0].0
    }

    /// Its predicted seconds.
    pub fn time(&self) -> f64 {
        self.ranking[0].1
    }
}

/// The winner and the runners-up, with their times.
impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, predicted to take {:.0} µs", self.schedule(), self.time() * 1e6)?;
        let Some(&(_, second)) = self.ranking.get(1) else { return f.write_str(", as the only candidate") };
        for (lead, (schedule, time)) in ["; against", ",", ","].iter().zip(&self.ranking[1..]) {
            write!(f, "{lead} {:.0} µs for {schedule}", time * 1e6)?;
        }
        if second < self.time() {
            f.write_str("; a measurement may not change the order of a fold, but OXCCL_NETWORK may")?;
        }
        Ok(())
    }
}
