//! A communicator of some of a job's ranks, on which random calls are made and held to the reference.

use std::sync::Arc;

use oxccl::{Communicator, Result};
use oxccl_reference::Order;

use crate::arena::Arena;
use crate::case::Case;
use crate::harness::Rank;
use crate::property::{Choice, Form, Generator, Path, issue};
use crate::queue::Queue;
use crate::random::Random;
use crate::staged::{MARGIN, Staged};

pub struct Team {
    pub comm: Communicator,
    /// The job's number for each of its ranks.
    pub members: Vec<usize>,
    hosts: Vec<usize>,
    choice: Choice,
}

impl Team {
    pub fn new(rank: &Rank, comm: Communicator, members: Vec<usize>, choice: Choice) -> Self {
        assert_eq!((comm.size(), members[comm.rank()]), (members.len(), rank.rank));
        Self { comm, hosts: members.iter().map(|&member| rank.hosts[member]).collect(), members, choice }
    }

    /// Into one or two communicators, each in a random order.
    pub fn split(&self, rank: &Rank, mut random: Random) -> Result<Self> {
        let wishes: Vec<_> = self.members.iter().map(|_| (random.below(2) as u32, random.below(3) as i64)).collect();
        let (color, key) = wishes[self.comm.rank()];
        let comm = self.comm.split(Some(color), key)?.unwrap();
        let mut mates: Vec<usize> = (0..wishes.len()).filter(|&mate| wishes[mate].0 == color).collect();
        mates.sort_by_key(|&mate| wishes[mate].1);
        Ok(Self::new(rank, comm, mates.iter().map(|&mate| self.members[mate]).collect(), self.choice))
    }

    pub fn generator(&self, random: Random) -> Generator {
        Generator { path: Path::Host, ranks: self.members.len(), random }
    }

    /// A few random calls.
    pub fn step(&self, rank: &Rank, random: Random) -> Result<()> {
        let mut generator = self.generator(random);
        let cases = (0..=generator.random.below(3)).map(|_| generator.any()).collect();
        self.run(rank, cases, generator.random)
    }

    /// Each rank makes the calls in a way of its own. Whatever is reported as a success must be right.
    pub fn run(&self, rank: &Rank, cases: Vec<Case>, mut random: Random) -> Result<()> {
        let mut own = Random::new(random.bits(), self.comm.rank());
        let form = own.pick(&[Form::Plain, Form::Plain, Form::Grouped, Form::Scoped]);
        let list: Vec<String> = cases.iter().map(Case::to_string).collect();
        rank.note(format_args!("among {:?}, {form:?}: {}", self.members, list.join("; ")));
        let staged: Vec<Staged> = cases.into_iter().map(|case| self.stage(case, own.one_in(3))).collect();
        let batch = if form == Form::Plain { 1 } else { staged.len().max(1) };
        staged.chunks(batch).try_for_each(|batch| {
            let outcome = issue(&self.comm, form, batch);
            batch.iter().try_for_each(|staged| judge(staged, outcome.is_ok())).unwrap();
            outcome
        })
    }

    pub fn stage(&self, mut case: Case, is_shared: bool) -> Staged {
        case.call.hosts.clone_from(&self.hosts);
        if !self.choice.keeps_the_promise() {
            case.make_order_free();
        }
        let allocate = if is_shared { Arena::shareable } else { Arena::private };
        let arenas = [(); 2].map(|()| allocate(&Queue::Host, case.buffer_bytes(self.comm.rank()) + MARGIN));
        Staged::new(case, self.comm.rank(), &Queue::Host, Arc::new(arenas))
    }
}

/// A call that failed may leave anything in its output, but nothing outside it.
pub fn judge(staged: &Staged, has_succeeded: bool) -> Result<(), String> {
    if has_succeeded { staged.judge(Order::Pairwise) } else { staged.output().map(drop) }
}
