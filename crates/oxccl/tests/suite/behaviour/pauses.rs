//! Processes that are stopped and continued.

use std::time::Duration;

use super::{LONG, List, all_reduce, scenarios};
use crate::suite::harness::Layout::{Hosts, Processes};
use crate::suite::harness::{Fault, Rank};

pub fn add_to(list: &mut List) {
    list.add_for_host(&[Processes(3), Hosts("a a b")], scenarios![a_short_pause_is_harmless]);
}

fn a_short_pause_is_harmless(rank: &Rank) {
    let (comm, staged) = (rank.join(), rank.stage(all_reduce(rank.ranks, LONG)));
    for victims in [&[0][..], &[2], &[0, 1, 2]] {
        if rank.rank == 1 {
            rank.inflict_after(Duration::from_millis(1), Fault::Pause(Duration::from_millis(100)), victims);
        }
        (0..20).for_each(|_| staged.assert_runs(&comm));
    }
}
