//! Taking newcomers in. The job's last ranks play them.

use std::time::Duration;

use oxccl::{Calls, Communicator, Config, Error, UniqueId};

use super::shrink::{PEER_TIMEOUT, assert_fails, assert_members, strike_in_start_up};
use super::{List, scenarios};
use crate::harness::Layout::{Hosts, Mixed, Processes, Threads};
use crate::harness::{Fault, Rank};

pub fn add_to(list: &mut List) {
    let everywhere = scenarios![a_communicator_grows_from_one_rank, a_communicator_can_shrink_and_grow_again_and_again];
    list.add("communicators_grow_as_asked", &[Mixed(&[3, 1]), Hosts("abab")], everywhere);
    list.add_for_host(&[Hosts("a b a c")], everywhere);
    list.add_for_host(
        &[Threads(4)],
        scenarios![a_grow_with_bad_arguments_fails_on_every_rank, a_grow_names_a_newcomer_that_does_not_come_or_fit],
    );
    list.add_for_host(
        &[Processes(4), Hosts("a b a c")],
        scenarios![
            a_grow_names_a_newcomer_that_is_killed,
            a_grow_names_a_member_that_is_killed,
            a_grow_names_a_member_that_is_stopped,
            a_split_names_a_member_that_is_stopped
        ],
    );
}

/// A communicator of the job's first `ranks`, for those.
fn join_first(rank: &Rank, ranks: usize, config: &Config) -> Option<Communicator> {
    let id = rank.next_id(config);
    (rank.rank < ranks).then(|| Communicator::join(&id, rank.rank, ranks, config).unwrap())
}

fn a_communicator_grows_from_one_rank(rank: &Rank) {
    let (config, courier) = (rank.config(), rank.join());
    let mut comm = join_first(rank, 1, &config);
    for (maker, ranks) in [(0, 2), (1, 4)] {
        let made = comm.as_ref().filter(|_| rank.rank == maker).map(|comm| comm.unique_id().unwrap());
        let mut bytes = made.map_or([0; _], |id| id.to_bytes());
        courier.broadcast(&mut bytes, maker).unwrap();
        let join = || Communicator::join(&UniqueId::from_bytes(&bytes).unwrap(), rank.rank, ranks, &config);
        if rank.rank < ranks {
            let grown = comm.as_ref().map_or_else(join, |comm| comm.grow(ranks, made.as_ref())).unwrap();
            assert_members(rank, &grown, &(0..ranks).collect::<Vec<_>>());
            if let Some(parent) = comm.replace(grown) {
                assert_members(rank, &parent, &(0..parent.size()).collect::<Vec<_>>());
            }
        }
        rank.meet();
    }
}

/// Each time the first rank leaves, and comes back as the last.
fn a_communicator_can_shrink_and_grow_again_and_again(rank: &Rank) {
    let (config, mut comm, mut members) = (rank.config(), rank.join(), vec![0, 1, 2, 3]);
    for _ in 0..3 {
        let id = rank.next_id(&config);
        comm = match comm.rank() {
            0 => Communicator::join(&id, 3, 4, &config).unwrap(),
            own => comm.shrink(Some(&[0])).unwrap().grow(4, (own > 1).then_some(&id)).unwrap(),
        };
        members.rotate_left(1);
        assert_members(rank, &comm, &members);
    }
}

fn a_grow_with_bad_arguments_fails_on_every_rank(rank: &Rank) {
    let (comm, ids) = (rank.join(), [(); 2].map(|()| rank.next_id(&rank.config())));
    assert_fails(comm.grow(5, None), &[], "no rank passed the unique ID");
    assert_fails(comm.grow(5, ids.get(rank.rank)), &[], "ranks 0 and 1 passed different unique IDs");
    assert_fails(comm.grow(5 + rank.rank / 3, ids.first()), &[], "ranks 0-2 asked for 5 ranks, rank 3 for 6");
    assert_fails(comm.grow(1, ids.first()), &[], "pass the new total");
    assert_fails(comm.grow(usize::MAX, ids.first()), &[], "too many");
    assert_members(rank, &comm, &[0, 1, 2, 3]);
}

fn a_grow_names_a_newcomer_that_does_not_come_or_fit(rank: &Rank) {
    let mut config = rank.config();
    config.timeout = Some(Duration::from_secs(2));
    let comm = join_first(rank, 2, &config);
    let grow = |config: &Config, comes: bool| {
        let id = rank.next_id(config);
        rank.meet();
        match &comm {
            Some(comm) => Some(comm.grow(4, Some(&id))),
            None => comes.then(|| Communicator::join(&id, rank.rank, 4, config)),
        }
    };
    grow(&config, rank.rank != 3).into_iter().for_each(|outcome| assert_fails(outcome, &[3], "did not join"));
    let mut odd = config.clone();
    odd.reproducible = rank.rank != 3;
    assert_fails(grow(&odd, true).unwrap(), &[3], "OXCCL_REPRODUCIBLE");
    assert_members(rank, &grow(&config, true).unwrap().unwrap(), &[0, 1, 2, 3]);
}

/// Ranks 0 and 1 wait for ranks 2 to 4, of which the last never comes, until `victim` is killed.
fn kill_during_a_grow(rank: &Rank, victim: usize) -> Option<Communicator> {
    let config = rank.config();
    let (comm, id) = (join_first(rank, 2, &config), rank.next_id(&config));
    rank.meet();
    if rank.rank == victim {
        // Nothing shows that a rank has joined, so this leaves ample time for it.
        rank.inflict_after(Duration::from_secs(1), Fault::Kill, &[victim]);
    }
    let join = || Communicator::join(&id, rank.rank, 5, &config);
    assert_fails(comm.as_ref().map_or_else(join, |comm| comm.grow(5, Some(&id))), &[victim], "exited");
    comm
}

fn a_grow_names_a_newcomer_that_is_killed(rank: &Rank) {
    let (comm, config) = (kill_during_a_grow(rank, 3), rank.config());
    comm.iter().for_each(|comm| assert_members(rank, comm, &[0, 1]));
    let id = rank.next_id(&config);
    let grown = comm.map_or_else(|| Communicator::join(&id, 2, 3, &config), |comm| comm.grow(3, Some(&id)));
    assert_members(rank, &grown.unwrap(), &[0, 1, 2]);
}

fn a_grow_names_a_member_that_is_killed(rank: &Rank) {
    if let Some(comm) = kill_during_a_grow(rank, 1) {
        assert_members(rank, &comm.shrink(None).unwrap(), &[0]);
    }
}

fn a_grow_names_a_member_that_is_stopped(rank: &Rank) {
    let config = rank.config();
    let ids = [(); 2].map(|()| rank.next_id(&config));
    if rank.rank == 3 {
        return assert_fails(Communicator::join(&ids[1], 3, 4, &config), &[1], "rank 1 has not answered");
    }
    let join = |config: &Config| Communicator::join(&ids[0], rank.rank, 3, config).unwrap();
    let stop = |_: &Communicator| rank.inflict(Fault::Stop, &[1]);
    let (comm, outcome) = strike_in_start_up(rank, 1, join, stop, |comm| comm.grow(4, Some(&ids[1])));
    assert_fails(outcome, &[1], "rank 1 has not answered");
    assert_members(rank, &comm.shrink(None).unwrap(), &[0, 2]);
}

fn a_split_names_a_member_that_is_stopped(rank: &Rank) {
    let join = |config: &Config| rank.try_join(config).unwrap();
    let stop = |_: &Communicator| rank.inflict(Fault::Stop, &[2]);
    let (comm, outcome) = strike_in_start_up(rank, 2, join, stop, |comm| comm.split(Some(0), -(rank.rank as i64)));
    assert!(matches!(outcome, Err(Error::Unresponsive { rank: 2, .. })), "{outcome:?}");
    assert!(rank.since_fault().unwrap() < PEER_TIMEOUT + Duration::from_secs(3));
    assert_members(rank, &comm.shrink(None).unwrap(), &[0, 1, 3]);
}
