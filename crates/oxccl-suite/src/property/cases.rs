//! Seeded lists of cases.

use oxccl_reference::{Counts, DataType, Flavour, Inputs, Kind, Operator};

use super::switches::{self, Path};
use crate::case::Case;
use crate::random::Random;

/// The types whose reference takes the least time for a byte.
const CHEAP: &[DataType] = &[DataType::I64, DataType::U64, DataType::F64];

/// Every call. [`Kind::Send`] stands for sends and their receives.
pub fn kinds() -> impl Iterator<Item = Kind> {
    Kind::ALL.iter().copied().filter(|&kind| kind != Kind::Recv)
}

fn operators(kind: Kind, data_type: DataType) -> Vec<Operator> {
    let applies =
        |operator: &Operator| if kind.reduces() { operator.applies_to(data_type) } else { *operator == Operator::Sum };
    Operator::ALL.iter().copied().filter(applies).collect()
}

pub struct Generator {
    pub path: Path,
    pub ranks: usize,
    pub random: Random,
}

impl Generator {
    /// Every call, type and operator: once in place and once not, once with ordinary data and once with wild.
    pub fn sweep(&mut self) -> Vec<Case> {
        let mut cases = Vec::new();
        for (kind, &data_type) in kinds().flat_map(|kind| DataType::ALL.iter().map(move |data_type| (kind, data_type)))
        {
            for operator in operators(kind, data_type) {
                let mut flavours = [Flavour::Ordinary, Flavour::Wild];
                self.random.shuffle(&mut flavours);
                for (flavour, in_place) in flavours.into_iter().zip([0, u64::MAX]) {
                    let limit = 64 << self.random.below(if self.path == Path::Gpu { 9 } else { 5 });
                    let count = 33 + self.random.below(limit);
                    let mut case = self.case(kind, data_type, count);
                    (case.call.operator, case.call.inputs.flavour, case.in_place) = (operator, flavour, in_place);
                    if self.path == Path::Gpu && kind == Kind::AllReduce {
                        // Ranks whose buffers are whole aligned vectors take the kernel's shortcut.
                        let mut whole = case.clone();
                        whole.call.counts = Counts::Equal(count.next_multiple_of(16) << self.random.below(6));
                        cases.push(whole);
                    }
                    cases.push(case);
                }
            }
        }
        cases
    }

    /// Every root, and counts that leave some ranks or all with nothing to do.
    pub fn corners(&mut self) -> Vec<Case> {
        let mut cases = Vec::new();
        for kind in kinds() {
            for count in [0, 1, self.ranks - 1, self.ranks + 1] {
                let data_type = self.random.pick(DataType::ALL);
                cases.push(self.case(kind, data_type, count));
            }
            for root in (0..self.ranks).filter(|_| kind.has_root()) {
                let (data_type, count) = (self.random.pick(DataType::ALL), 1 + 2 * self.random.below(2000));
                let mut case = self.case(kind, data_type, count);
                case.call.root = root;
                cases.push(case);
            }
        }
        cases
    }

    /// Every call below, at and above every switch, and with many chunks.
    pub fn around_switches(&mut self) -> Vec<Case> {
        let mut cases = Vec::new();
        for kind in kinds().filter(|&kind| kind != Kind::Barrier) {
            for switch in switches::switches(self.path, kind, self.ranks) {
                // Slices are rounded up to 64 bytes, so those of a long call get shorter only this far below.
                let below = if switch > 128 * self.ranks && kind.reduces() { 64 * self.ranks } else { 1 };
                for (bytes, more) in [(switch - below, 0), (switch, 0), (switch, 1)] {
                    let is_slow = self.path != Path::Gpu && bytes * self.ranks > 200 << 10;
                    let data_type = self.random.pick(if is_slow { CHEAP } else { DataType::ALL });
                    cases.push(self.case(kind, data_type, bytes / data_type.size() + more));
                }
            }
            for in_place in [0, u64::MAX] {
                let case = self.large(kind, switches::many_chunks(self.path, kind, self.ranks));
                cases.push(Case { in_place, ..case });
            }
        }
        cases
    }

    /// Folds whose bits show their order, where they round and where they divide. The last ones have several chunks.
    pub fn delicate(&mut self) -> Vec<Case> {
        use {DataType::*, Flavour::*, Operator::*};
        let mut cases = Vec::new();
        let mut add = |kind, (data_type, operator, flavour), count: usize| {
            let mut case = self.case(kind, data_type, count);
            (case.call.operator, case.call.inputs.flavour) = (operator, flavour);
            cases.push(case);
        };
        let folds = [
            (Bf16, Sum, Ordinary),
            (F8E4M3, Avg, Ordinary),
            (F16, Avg, Wild),
            (F32, Sum, Ordinary),
            (I32, Avg, Wild),
            (F8E5M2, Sum, Wild),
        ];
        for kind in kinds().filter(|kind| kind.reduces()) {
            folds.into_iter().for_each(|fold| add(kind, fold, 601));
        }
        add(Kind::AllReduce, (Bf16, Avg, Ordinary), 300_001);
        add(Kind::ReduceScatter, (Bf16, Sum, Ordinary), 70_001);
        cases
    }

    /// The sums that the GPU's kernel pushes in packets or folds in offered buffers, below and above each limit. Half have
    /// all buffers aligned. In the others, some ranks take those ways and some cannot.
    pub fn common_sums(&mut self) -> Vec<Case> {
        let mut cases = Vec::new();
        for bytes in switches::COMMON_SUMS.into_iter().flat_map(|bytes| [bytes, bytes + 16]) {
            for data_type in [DataType::F32, DataType::F16, DataType::Bf16] {
                let mut case = self.case(Kind::AllReduce, data_type, bytes / data_type.size());
                case.call.operator = self.random.pick(&[Operator::Sum, Operator::Sum, Operator::Avg]);
                cases.push(if cases.len() % 2 == 0 { case.aligned() } else { case });
            }
        }
        cases
    }

    /// The other calls that it pushes in packets, and the sends that it runs in straight-line code. As above, half have
    /// all buffers aligned.
    pub fn single_hops(&mut self) -> Vec<Case> {
        let mut cases = Vec::new();
        for kind in kinds().filter(|&kind| kind != Kind::AllReduce && !kind.is_uneven()) {
            let most = switches::packets(self.ranks);
            for bytes in [16, 2 << 10, (6 << 10) + 16, 64 << 10, most, most + 16] {
                let summed = [DataType::F32, DataType::F16, DataType::Bf16];
                let data_type = self.random.pick(if kind.reduces() { &summed } else { DataType::ALL });
                let mut case = self.case(kind, data_type, bytes / data_type.size());
                if kind.reduces() {
                    case.call.operator = self.random.pick(&[Operator::Sum, Operator::Sum, Operator::Avg]);
                }
                cases.extend([case.clone().aligned(), case]);
            }
        }
        cases
    }

    /// A few calls beyond the last switch.
    pub fn largest(&mut self) -> Vec<Case> {
        use Kind::*;
        let calls: &[(Kind, u64)] = match self.path {
            Path::Host | Path::Network => &[(AllReduce, 0), (AllGather, 0), (Broadcast, 0), (Send, 0)],
            Path::Gpu => &[(AllReduce, 0), (AllReduce, !0), (ReduceScatterV, 0), (AllToAll, !0), (Send, 0)],
        };
        let case =
            |&(kind, in_place)| Case { in_place, ..self.large(kind, switches::largest(self.path, kind, self.ranks)) };
        calls.iter().map(case).collect()
    }

    /// Calls that are long enough for processes that share a GPU to lend their buffers.
    pub fn lent_between_processes(&mut self) -> Vec<Case> {
        let case = |kind| Case { in_place: 0, ..self.large(kind, switches::LENT_BETWEEN_PROCESSES) };
        [Kind::AllReduce, Kind::Broadcast, Kind::Send].map(case).into()
    }

    /// Any call, mostly short, and now and then of several chunks.
    pub fn any(&mut self) -> Case {
        let kind = self.random.pick(&Vec::from_iter(kinds()));
        if self.random.one_in(8) {
            let bytes = self.random.below(600 << 10);
            return self.large(kind, bytes);
        }
        let (data_type, limit) = (self.random.pick(DataType::ALL), 2 << self.random.below(13));
        let count = self.random.below(limit);
        self.case(kind, data_type, count)
    }

    /// An odd count of somewhat more than `bytes`.
    fn large(&mut self, kind: Kind, bytes: usize) -> Case {
        let (data_type, extra) = (self.random.pick(CHEAP), 1 + self.random.below(500));
        let mut case = self.case(kind, data_type, (bytes / data_type.size() + extra) | 1);
        case.call.inputs.flavour = Flavour::Ordinary;
        case
    }

    /// A case whose longest share has `count` elements, and in which chance decides the rest.
    fn case(&mut self, kind: Kind, data_type: DataType, count: usize) -> Case {
        let ranks = self.ranks;
        let mut case = match kind {
            Kind::Send => Case::sends(data_type, ranks, count, &self.pairs()),
            _ => Case::collective(kind, data_type, ranks, count),
        };
        let random = &mut self.random;
        let mut shares: Vec<&mut usize> = match &mut case.call.counts {
            Counts::Equal(_) => Vec::new(),
            Counts::PerRank(counts) => counts.iter_mut().collect(),
            Counts::Matrix(counts) => counts.iter_mut().flatten().filter(|share| **share > 0).collect(),
        };
        random.shuffle(&mut shares);
        for share in shares.into_iter().skip(1) {
            *share = if random.one_in(3) { 0 } else { random.below(count + 1) };
        }
        let flavour = random.pick(&[Flavour::Ordinary, Flavour::Wild]);
        let scalars = Inputs { seed: random.bits(), flavour };
        case.call.scalars = (0..ranks).map(|rank| scalars.element(data_type, rank, 0)).collect();
        case.call.inputs = Inputs { seed: random.bits(), flavour };
        case.call.operator = random.pick(&operators(kind, data_type));
        case.call.root = if kind.has_root() { random.below(ranks) } else { 0 };
        let some_ranks = random.bits();
        case.in_place = random.pick(&[0, 0, u64::MAX, some_ranks]);
        case
    }

    /// One send, a shift by some distance, or a send from every rank to every rank. Any may go to the sender itself.
    fn pairs(&mut self) -> Vec<(usize, usize)> {
        let ranks = self.ranks;
        let (first, distance) = (self.random.below(ranks), self.random.below(ranks));
        let shift = |from| (from, (from + distance) % ranks);
        let mut pairs = match self.random.below(3) {
            0 => vec![shift(first)],
            1 => (0..ranks).map(shift).collect(),
            _ => (0..ranks * ranks).map(|pair| (pair / ranks, pair % ranks)).collect(),
        };
        self.random.shuffle(&mut pairs);
        pairs
    }
}
