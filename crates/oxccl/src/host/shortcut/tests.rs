//! The shortcut, with all ranks on one thread, so that each finds just what the test has left for it.
//! The suite holds its results to the reference.

use std::sync::Arc;
use std::time::Duration;

use oxccl_plan::{DataType, Kind, Schedule};

use crate::call::Call;
use crate::host::Ticket;
use crate::link::Patience;
use crate::{Communicator, Config, Error, RawCall};

/// Makes a call in place on `buffer`, as a rank with a core of its own. Gives a ticket if the shortcut has handed over.
///
/// # Safety
///
/// The buffer stays until that ticket has been waited for.
unsafe fn begin(comm: &Communicator, kind: Kind, buffer: &mut [u32]) -> Option<Ticket> {
    let (engine, output) = (&comm.host().engine, buffer.as_mut_ptr().cast::<u8>());
    let raw = RawCall { input: output, output, count: buffer.len(), ..RawCall::new(kind, DataType::U32) };
    let mut call = Call::new(&raw, comm.rank(), comm.size()).unwrap();
    let plan = Arc::new(Schedule::Direct.plan(kind, comm.rank(), &engine.health.hosts, 0));
    // SAFETY: the caller's promise.
    unsafe { engine.lock().lanes.finish_or_push(&mut call, &plan, Some(Patience { crowded: false })) }
}

/// A broadcast from rank 0 that the shortcut must finish, and what the buffer then holds.
fn broadcast(comm: &Communicator, mut buffer: [u32; 25]) -> [u32; 25] {
    // SAFETY: a call that is left over is never driven, since a panic aborts the communicator.
    assert!(unsafe { begin(comm, Kind::Broadcast, &mut buffer) }.is_none());
    buffer
}

fn rings(comm: &Communicator, work: impl FnOnce()) -> bool {
    let bell = comm.host().engine.health.bell();
    let armed = bell.arm();
    work();
    bell.arm() != armed
}

fn ranks(count: usize) -> Vec<Communicator> {
    Communicator::threads(count, &Config { timeout: Some(Duration::from_secs(60)), ..Config::default() }).unwrap()
}

#[test]
fn a_rank_that_lacks_one_of_two_peers_hands_over_and_the_last_rank_finishes() {
    let (ranks, mut buffers) = (ranks(3), [[1], [20], [300]]);
    // SAFETY: the tickets are waited for below.
    let mut begin = |rank: usize| unsafe { begin(&ranks[rank], Kind::AllReduce, &mut buffers[rank]) };
    let mut tickets = vec![begin(0).unwrap()];
    assert!(rings(&ranks[0], || tickets.push(begin(1).unwrap())));
    assert!(rings(&ranks[0], || assert!(begin(2).is_none())));
    ranks.iter().zip(tickets).for_each(|(comm, ticket)| comm.host().wait(ticket).unwrap());
    assert_eq!(buffers, [[321]; 3]);
}

#[test]
fn buffers_that_peers_can_reach_take_the_shortcut_where_the_plan_forbids_lending_them() {
    let (mut first, mut second) = ([1; 4096], [20; 4096]);
    let ranks = ranks(2);
    // SAFETY: the buffers outlive the communicators.
    let tickets =
        unsafe { [begin(&ranks[0], Kind::AllReduce, &mut first), begin(&ranks[1], Kind::AllReduce, &mut second)] };
    let [Some(ticket), None] = tickets else { panic!("only the rank that came first should have handed over") };
    ranks[0].host().wait(ticket).unwrap();
    assert_eq!([first, second], [[21; 4096]; 2]);
}

#[test]
fn a_root_stops_for_its_slowest_reader_and_is_woken_by_it() {
    let (ranks, mut sent, mut next) = (ranks(3), 0, [0; 25]);
    let ticket = loop {
        next.fill(sent);
        // SAFETY: the ticket is waited for below.
        match unsafe { begin(&ranks[0], Kind::Broadcast, &mut next) } {
            Some(ticket) => break ticket,
            None => assert_eq!(broadcast(&ranks[1], [u32::MAX; 25]), [sent; 25]),
        }
        sent += 1;
        assert!(sent < 1000, "the root does not wait for rank 2");
    };
    let catch_up = || (0..sent).for_each(|turn| assert_eq!(broadcast(&ranks[2], [u32::MAX; 25]), [turn; 25]));
    assert!(rings(&ranks[0], catch_up));
    ranks[0].host().wait(ticket).unwrap();
    assert_eq!([1, 2].map(|rank| broadcast(&ranks[rank], [u32::MAX; 25])), [[sent; 25]; 2]);
}

#[test]
fn a_root_wakes_its_readers() {
    let ranks = ranks(2);
    assert!(rings(&ranks[1], || _ = broadcast(&ranks[0], [7; 25])));
}

#[test]
fn a_notice_of_another_count_is_a_mismatch_and_leaves_the_output_alone() {
    for kind in [Kind::Broadcast, Kind::AllReduce] {
        let (mut first, mut second) = ([7; 25], [0; 26]);
        let ranks = ranks(2);
        // SAFETY: the buffers outlive the communicators.
        let ticket = unsafe {
            begin(&ranks[0], kind, &mut first);
            begin(&ranks[1], kind, &mut second).unwrap()
        };
        let outcome = ranks[1].host().wait(ticket);
        assert!(matches!(outcome, Err(Error::Mismatch { field: "count", .. })), "{outcome:?}");
        assert_eq!(second, [0; 26]);
    }
}
