//! The soak: random jobs, random calls and random faults. `scripts/soak` runs it.
//!
//! A round is a test, and all of it but the timing follows from its seed.

mod census;
mod discord;
mod proofs;
mod round;
mod run;
mod team;
mod verdict;

use round::Round;

use super::Memory;
use super::harness::{Layout, Test, setting};

pub fn tests(memory: Memory) -> Vec<Test> {
    let (Memory::Host, Some(rounds)) = (memory, setting::<u64>("OXCCL_TEST_ROUNDS")) else { return Vec::new() };
    let first: u64 = setting("OXCCL_TEST_SEED").unwrap_or(1);
    let test = |seed| {
        let round = Round::new(seed);
        Test::new(&format!("soak::seed_{seed}::{:?}", round.trouble), round.layout, move |rank| run::run(rank, &round))
    };
    let proof = Test::new("each_check_of_a_round_can_fail", Layout::Threads(1), proofs::each_check_can_fail);
    (0..rounds).map(|index| test(first.wrapping_add(index))).chain([proof]).collect()
}
