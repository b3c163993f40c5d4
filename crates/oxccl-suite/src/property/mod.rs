//! Every call, type, operator and algorithm gives the reference's bits, and touches nothing else.

mod cases;
mod choice;
mod coverage;
mod hosts;
mod pass;
mod switches;

pub use cases::Generator;
pub use choice::Choice;
use oxccl::{Algorithm, GpuWait, Isa};
use oxccl_plan::Schedule;
use pass::Extent::{All, Nothing, OneIn};
use pass::Pass;
use pass::Who::{Everybody, Nobody, OddRanks};
pub use pass::{Form, issue};
pub use switches::Path;

use super::Memory;
use super::harness::Layout::{self, Mixed, Processes, Threads};
use super::harness::Test;

const DIRECT: Pass = Pass {
    choice: Choice::Named(Algorithm::Direct),
    zero_copy: Everybody,
    shared: Nobody,
    gpu_wait: None,
    simd: &[],
    graphs: false,
    sweep: All,
    switches: All,
    extra: None,
};
const RING: Pass = Pass { choice: Choice::Named(Algorithm::Ring), ..DIRECT };

impl Pass {
    /// One in so many of the small cases, and of those around the switches.
    fn sampled(self, sweep: usize, switches: usize) -> Self {
        Self { sweep: OneIn(sweep), switches: OneIn(switches), ..self }
    }

    fn with_largest(self) -> Self {
        Self { extra: Some(Generator::largest), ..self }
    }
}

/// A test in which the same ranks run one pass after another.
fn test(name: &str, layout: Layout, passes: &[Pass]) -> Test {
    let passes = passes.to_vec();
    Test::new(name, layout, move |rank| passes.iter().enumerate().for_each(|(number, pass)| pass.run(rank, number)))
}

/// A name for a test of the property, under some condition.
fn matches(condition: &str) -> String {
    format!("results_match_the_reference::{condition}")
}

pub fn tests(memory: Memory) -> Vec<Test> {
    match memory {
        Memory::Host => [on_host(), hosts::on_host()].concat(),
        Memory::Gpu => [on_gpu(), hosts::on_gpu()].concat(),
    }
}

fn on_host() -> Vec<Test> {
    let mut tests = vec![test(&matches("direct_and_ring"), Threads(1), &[DIRECT.with_largest(), RING])];
    for ranks in [2, 3, 4, 5, 8] {
        for layout in [Processes(ranks), Threads(ranks)] {
            let size = |pass: Pass| if ranks <= 3 { pass.with_largest() } else { pass };
            tests.push(test(&matches("direct"), layout, &[size(DIRECT)]));
            tests.push(test(&matches("ring"), layout, &[size(RING)]));
        }
    }
    let both = |pass: Pass| [pass, Pass { choice: RING.choice, ..pass }];
    let few = Pass { sweep: OneIn(4), switches: Nothing, ..DIRECT };
    tests.push(test(&matches("direct_and_ring"), Processes(17), &both(few)));
    tests.push(test(&matches("direct_and_ring"), Mixed(&[11, 11, 11]), &both(Pass { sweep: OneIn(16), ..few })));

    let lending = Pass { sweep: OneIn(4), ..DIRECT };
    tests.extend([
        test(&matches("shared_buffers"), Processes(2), &both(Pass { shared: Everybody, ..lending }.with_largest())),
        test(&matches("shared_buffers"), Processes(4), &both(Pass { shared: Everybody, ..lending })),
        test(&matches("some_shared_buffers"), Processes(3), &both(Pass { shared: OddRanks, ..lending })),
        test(&matches("some_shared_buffers"), Mixed(&[2, 1, 2]), &both(Pass { shared: OddRanks, ..lending })),
        test(&matches("no_zero_copy"), Threads(3), &both(Pass { zero_copy: Nobody, shared: OddRanks, ..lending })),
        test(&matches("no_zero_copy"), Processes(2), &[Pass { zero_copy: Nobody, ..lending }]),
        test(&matches("some_zero_copy"), Threads(4), &both(Pass { zero_copy: OddRanks, ..lending })),
    ]);

    for simd in Isa::available().chunks(1) {
        let passes = [Pass { simd, ..DIRECT }.with_largest(), Pass { simd, ..RING }.sampled(2, 4)];
        tests.push(test(&matches(simd[0].name()), Processes(3), &passes));
    }
    let mixed = Pass { simd: Isa::available(), switches: OneIn(4), ..DIRECT };
    tests.push(test(&matches("mixed_instruction_sets"), Processes(4), &both(mixed)));
    tests
}

/// Starting a process on the GPU is slow, so each job has several passes.
fn on_gpu() -> Vec<Test> {
    let smoke = "smoke_results_match_the_reference";
    let mut tests = vec![
        test(smoke, Threads(1), &[DIRECT.sampled(4, 8)]),
        test(smoke, Threads(2), &[DIRECT.sampled(10, 8)]),
        test(&matches("direct_and_graphs"), Threads(1), &[DIRECT.with_largest(), graphs(DIRECT.sampled(16, 16))]),
    ];
    for ranks in [2, 3, 4, 8] {
        let staged = |pass| Pass { zero_copy: Nobody, sweep: OneIn(16), ..pass };
        // In one job, these would outlast its usual deadline with 8 threads.
        tests.push(test(&matches("direct"), Threads(ranks), &[DIRECT.with_largest(), staged(DIRECT).with_largest()]));
        tests.push(test(&matches("ring"), Threads(ranks), &[RING, staged(RING).with_largest()]));
    }
    for ranks in [2, 3, 4, 8] {
        let sums = Pass { sweep: Nothing, switches: Nothing, extra: Some(Generator::common_sums), ..DIRECT };
        let passes = [sums, graphs(Pass { zero_copy: if ranks == 3 { OddRanks } else { Nobody }, ..sums })];
        tests.push(test(&matches("common_sums"), Threads(ranks), &passes));
        let hops = Pass { extra: Some(Generator::single_hops), ..sums };
        tests.push(test(&matches("single_hops"), Threads(ranks), &[hops, graphs(Pass { zero_copy: Nobody, ..hops })]));
    }
    let forced = |schedule| Pass { choice: Choice::Forced(schedule), ..DIRECT };
    let [butterfly, halving, tree, sliced_tree] =
        [Schedule::Butterfly, Schedule::ButterflySliced, Schedule::Tree, Schedule::TreeSliced].map(forced);
    let staged = |pass| Pass { zero_copy: Nobody, ..pass };
    let sparse = matches("butterfly_and_tree");
    tests.extend([
        test(&sparse, Threads(2), &[butterfly.sampled(8, 8), halving.sampled(8, 8)]),
        test(&sparse, Threads(3), &[butterfly.sampled(4, 8), halving.sampled(4, 8), graphs(tree.sampled(8, 8))]),
        test(&sparse, Threads(4), &[butterfly, halving.with_largest(), graphs(staged(halving).sampled(8, 8))]),
        test(&sparse, Threads(7), &[staged(butterfly).sampled(2, 4), halving.sampled(2, 4), tree.sampled(4, 4)]),
        test(&sparse, Threads(8), &[graphs(butterfly.sampled(4, 8)), staged(halving).sampled(2, 4)]),
        test(&sparse, Threads(9), &[butterfly.sampled(8, 16), staged(sliced_tree).sampled(8, 16)]),
        test(&sparse, Processes(3), &[butterfly.sampled(32, 32), halving.sampled(32, 32)]),
    ]);
    // Here each step of a call costs a switch between processes, and a ring has many steps.
    let registered = Pass { shared: Everybody, extra: Some(Generator::lent_between_processes), ..DIRECT };
    let unregistered = Pass { zero_copy: Nobody, ..RING };
    tests.extend([
        test(&matches("direct_and_ring"), Processes(2), &[DIRECT.with_largest(), RING.sampled(2, 2).with_largest()]),
        test(&matches("direct_and_ring"), Processes(3), &[DIRECT, unregistered.sampled(6, 4)]),
        test(&matches("direct_and_ring"), Processes(4), &[DIRECT.with_largest(), RING.sampled(10, 8)]),
        test(&matches("direct_and_ring"), Processes(8), &[DIRECT.sampled(3, 4).with_largest(), RING.sampled(40, 24)]),
        test(&matches("direct_and_ring"), Mixed(&[2, 2]), &[DIRECT.sampled(8, 4), RING.sampled(32, 16)]),
        test(&matches("direct"), Threads(9), &[DIRECT.sampled(8, 8)]),
        test(&matches("registered"), Processes(2), &[registered.sampled(32, 16)]),
        test(&matches("registered"), Threads(3), &[Pass { shared: OddRanks, ..DIRECT }.sampled(16, 2)]),
        test(&matches("graphs"), Threads(4), &[graphs(DIRECT.sampled(8, 4)), graphs(RING.sampled(32, 16))]),
        test(&matches("graphs"), Processes(2), &[graphs(DIRECT.sampled(12, 6)), graphs(RING.sampled(48, 24))]),
    ]);
    // And here it costs a whole time slice.
    let polling = Pass { gpu_wait: Some(GpuWait::Poll), ..DIRECT };
    for (ranks, shared) in [(2, Everybody), (3, OddRanks)] {
        let ring = Pass { choice: RING.choice, shared, ..polling };
        let passes = [polling.sampled(40, 16), Pass { shared, ..polling }.sampled(100, 6), ring.sampled(100, 16)];
        tests.push(test(&matches("polling"), Processes(ranks), &passes));
    }
    tests
}

fn graphs(pass: Pass) -> Pass {
    Pass { graphs: true, ..pass }
}
