//! Peer access is proved before it is relied on.

use super::{List, assert_works, scenarios};
use crate::harness::Layout::{Processes, Threads};
use crate::harness::{Rank, Transcript};

pub fn add_to(list: &mut List) {
    list.add("peer_access_is_proved", &[Threads(3), Processes(2)], scenarios![a_mapping_that_drops_writes_is_avoided]);
}

fn a_mapping_that_drops_writes_is_avoided(rank: &Rank) {
    let mut config = rank.config();
    config.loses_peer_writes = rank.rank == 1;
    let log = Transcript::of(&mut config);
    let comm = rank.try_join(&config).unwrap();
    let warnings = log.with("slower path through the host");
    assert_eq!(warnings.len(), usize::from(rank.rank == 0), "{warnings:?}");
    assert!(warnings.iter().all(|warning| warning.contains("rank 1") && warning.contains("IOMMU")), "{warnings:?}");
    assert_works(rank, &comm);
}
