//! The promises other than the bits of a result.

mod bounds;
mod choices;
mod cold_starts;
mod cuts;
mod cycles;
mod departures;
mod escapes;
mod exits;
mod false_starts;
mod gpu_mismatches;
mod gpu_stalls;
mod gpu_start;
mod graphs;
mod groups;
mod grow;
mod guest;
mod kills;
mod mismatches;
mod order;
mod pauses;
mod pipelines;
mod pulls;
mod records;
mod refusals;
mod scopes;
mod sends;
mod shortcuts;
mod shrink;
mod shrink_losses;
mod stalls;
mod start;
mod stragglers;
mod strangers;
mod surroundings;
mod training;
mod typed;

use oxccl::{Calls, Communicator, DataType, Kind};

use super::Memory;
use super::case::Case;
use super::harness::{Layout, Rank, Test, setting};
use super::staged::Staged;

/// Elements of `f32` that fit in one message.
const SHORT: usize = 25;
/// Elements of `f32` that are lent where they can be, and on the host are more than an edge holds.
const LONG: usize = 100_003;

type Scenario = (&'static str, fn(&Rank));

/// Scenarios with the names of their functions.
macro_rules! scenarios {
    ($($scenario:ident),* $(,)?) => {
        &[$((stringify!($scenario), $scenario as fn(&Rank))),*] as &[super::Scenario]
    };
}
use scenarios;

/// The tests of one binary.
struct List {
    memory: Memory,
    tests: Vec<Test>,
}

impl List {
    /// A test for each scenario and layout. Processes are slow to start on the GPU, so there the scenarios of a
    /// layout share one job, which is named by the `promise` that they have in common.
    fn add(&mut self, promise: &str, layouts: &[Layout], scenarios: &[Scenario]) {
        for &layout in layouts {
            if self.memory == Memory::Host || setting("OXCCL_TEST_APART") == Some(1) {
                self.tests.extend(scenarios.iter().map(|&(name, scenario)| Test::new(name, layout, scenario)));
                continue;
            }
            let scenarios = scenarios.to_vec();
            self.tests.push(Test::new(promise, layout, move |rank| {
                for (name, scenario) in &scenarios {
                    rank.note(name);
                    scenario(rank);
                    rank.meet();
                }
            }));
        }
    }

    /// Tests that apply to host memory only.
    fn add_for_host(&mut self, layouts: &[Layout], scenarios: &[Scenario]) {
        if self.memory == Memory::Host {
            self.add("", layouts, scenarios);
        }
    }

    /// Those of `items` that apply to this binary: all on the GPU, and none on the host.
    fn if_gpu<'i, T>(&self, items: &'i [T]) -> &'i [T] {
        if self.memory == Memory::Gpu { items } else { &[] }
    }
}

pub fn tests(memory: Memory) -> Vec<Test> {
    let mut list = List { memory, tests: Vec::new() };
    typed::add_to(&mut list);
    refusals::add_to(&mut list);
    mismatches::add_to(&mut list);
    departures::add_to(&mut list);
    exits::add_to(&mut list);
    stalls::add_to(&mut list);
    records::add_to(&mut list);
    cycles::add_to(&mut list);
    pauses::add_to(&mut list);
    surroundings::add_to(&mut list);
    pulls::add_to(&mut list);
    strangers::add_to(&mut list);
    kills::add_to(&mut list);
    false_starts::add_to(&mut list);
    escapes::add_to(&mut list);
    cuts::add_to(&mut list);
    stragglers::add_to(&mut list);
    sends::add_to(&mut list);
    groups::add_to(&mut list);
    scopes::add_to(&mut list);
    order::add_to(&mut list);
    start::add_to(&mut list);
    shrink::add_to(&mut list);
    shrink_losses::add_to(&mut list);
    grow::add_to(&mut list);
    guest::add_to(&mut list);
    bounds::add_to(&mut list);
    choices::add_to(&mut list);
    if memory == Memory::Gpu {
        graphs::add_to(&mut list);
        gpu_start::add_to(&mut list);
        gpu_stalls::add_to(&mut list);
        gpu_mismatches::add_to(&mut list);
        shortcuts::add_to(&mut list);
        pipelines::add_to(&mut list);
        cold_starts::add_to(&mut list);
    }
    list.tests
}

fn all_reduce(ranks: usize, count: usize) -> Case {
    Case::collective(Kind::AllReduce, DataType::F32, ranks, count)
}

/// A send between two ranks, to the one that is not `from`.
fn send(from: usize, count: usize) -> Case {
    Case::sends(DataType::F32, 2, count, &[(from, 1 - from)])
}

/// A broadcast from the second of two ranks, in which the first sends nothing and can only wait.
fn broadcast_from_rank_1() -> Case {
    let mut case = Case::collective(Kind::Broadcast, DataType::F32, 2, LONG);
    case.call.root = 1;
    case
}

#[track_caller]
fn assert_works(rank: &Rank, comm: &Communicator) {
    assert_works_on(rank, comm, rank.hosts.clone());
}

/// For a communicator whose ranks are on `hosts`.
#[track_caller]
fn assert_works_on(rank: &Rank, comm: &Communicator, hosts: Vec<usize>) {
    let mut case = all_reduce(comm.size(), 1001).seeded(rank.seed);
    case.call.hosts = hosts;
    Staged::allocate(case, comm.rank(), &rank.queue).assert_runs(comm);
}

/// Starts one call, in a scope or on its stream, and waits for it after `meanwhile`. That is given a way to ask
/// whether the call has ended.
fn start_then(staged: &Staged, comm: &Communicator, meanwhile: impl FnOnce(&dyn Fn() -> bool)) {
    if staged.is_on_gpu() {
        staged.issue(comm).unwrap();
        meanwhile(&|| staged.queue.stream().is_idle().unwrap());
        return staged.queue.drain();
    }
    let ended = oxccl::scope(|scope| {
        // SAFETY: the buffers fit the call, and outlive the scope.
        let request = unsafe { scope.on(comm).raw(&staged.calls()[0]) }?;
        meanwhile(&|| request.is_done().unwrap());
        request.wait()
    });
    ended.unwrap();
}
