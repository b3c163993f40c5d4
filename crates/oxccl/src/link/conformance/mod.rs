//! One suite for every [`Link`], run on two ranks that one thread drives.

mod cases;
pub(super) mod side;

use std::os::fd::AsFd;
use std::sync::Arc;

use oxccl_plan::{Capacity, Hosts, MAX_STRIPES, NETWORK_MESSAGE_BYTES};

use self::side::Side;
use super::{Link, Neighbour, SharedMemory, Tcp};
use crate::Config;
use crate::health::{Health, Roster};
use crate::net::{Directory, Key, Listener, Switchboard, random};

/// Makes a test of each case for the link that `$pair` sets up.
macro_rules! conforms {
    ($link:ident, $pair:expr $(, #[$mark:meta])?) => {
        conforms!($link, $pair, [$($mark)?];
            messages_of_every_length_and_tenure_arrive_whole_and_in_order,
            an_edge_takes_its_depth_without_the_receiver,
            a_full_edge_holds_up_no_other,
            another_message_is_shown_and_never_reaches_the_destination,
            a_short_send_settles_without_its_receiver_and_outlives_its_sender,
            a_peer_that_left_without_sending_is_drained,
            a_receiver_that_sleeps_is_woken,
            a_recalled_link_leaves_the_destination_alone
        );
    };
    ($link:ident, $pair:expr, $marks:tt; $($case:ident),*) => {
        mod $link {
            use super::*;
            $(conforms!(@test $case, $pair, $marks);)*
        }
    };
    (@test $case:ident, $pair:expr, [$($mark:meta)?]) => {
        #[test]
        $(#[$mark])?
        fn $case() {
            cases::$case($pair);
        }
    };
}

conforms!(shared_memory, in_shared_memory());
conforms!(tcp, on_the_network(|switchboard, health| Box::new(Tcp::new(switchboard, health))));
conforms!(rdma_from_its_start, super::super::rdma::tests::fresh(), #[ignore = "needs an RDMA device"]);
conforms!(rdma, super::super::rdma::tests::established(), #[ignore = "needs an RDMA device"]);

fn health(rank: usize, hosts: Hosts, roster: Roster) -> Arc<Health> {
    Arc::new(Health::new(0, rank, Arc::new(hosts), roster, &Config::default()))
}

fn in_shared_memory() -> [Side; 2] {
    let capacity = Capacity {
        message_bytes: NETWORK_MESSAGE_BYTES,
        long_message_bytes: NETWORK_MESSAGE_BYTES,
        stripes: MAX_STRIPES,
    };
    let (roster, file) = (Roster::create_file(2, 2).unwrap(), SharedMemory::create_file(2, capacity).unwrap());
    [0, 1].map(|rank| {
        let members = vec![(0, Neighbour::SameProcess), (1, Neighbour::SameProcess)];
        let link = Box::new(SharedMemory::new(file.as_fd(), capacity, (rank, 2), members).unwrap());
        let health = health(rank, Hosts::single(2), Roster::new(roster.as_fd(), 2, 2).unwrap());
        Side { link, health, is_near: true }
    })
}

pub(super) fn on_the_network(link: impl Fn(Arc<Switchboard>, &Arc<Health>) -> Box<dyn Link>) -> [Side; 2] {
    let config = Config { interfaces: "=lo".parse().unwrap(), ..Config::default() };
    let (key, opened) = (Key(random().unwrap()), [(); 2].map(|()| Listener::open(&config).unwrap()));
    let endpoints: Vec<_> = opened.iter().map(|(_, endpoint)| endpoint.clone()).collect();
    let mut ranks = 0..;
    opened.map(|(listener, _)| {
        let roster = Roster::new(Roster::create_file(2, 1).unwrap().as_fd(), 2, 1).unwrap();
        let health = health(ranks.next().unwrap(), Hosts::new([0, 1]), roster);
        let directory = Directory { listener, endpoints: endpoints.clone() };
        let link = link(Arc::new(Switchboard::start(directory, key, &health).unwrap()), &health);
        Side { link, health, is_near: false }
    })
}
