//! What a split or a grow makes of the errors of its start-up.

use std::sync::{Arc, Once};
use std::time::Duration;

use super::*;
use crate::Config;
use crate::health::{Wait, Witness};

fn threads(ranks: usize) -> Vec<Communicator> {
    Communicator::threads(ranks, &Config::default()).unwrap()
}

fn fail(parent: &Communicator, members: &[usize], ranks: usize, error: Error) -> Error {
    parent.beget(parent.parts.lineage.next_turn(), members, ranks, |_| Err(error)).unwrap_err()
}

fn unresponsive(rank: usize) -> Error {
    Error::Unresponsive { rank, waiter: 1, after: Duration::from_secs(1) }
}

#[test]
fn culprits_are_in_the_parents_numbers_and_the_parent_works() {
    let comms = threads(4);
    let start_up = |ranks: &[usize], reason: &str| Error::StartUp { ranks: ranks.to_vec(), reason: reason.into() };
    let killed = Error::Gone { rank: 4, waiter: 0, aborted: false, lost: true, earlier: None };
    for (members, ranks, error, culprit) in [
        (&[3, 0][..], 2, start_up(&[0, 2, usize::MAX], "rank 0 is late"), 3),
        (&[3, 0], 2, start_up(&[1, 4], &format!("{CANNOT}rank 1 aborted")), 1),
        (&[3, 0], 2, unresponsive(0), 3),
        (&[0, 1, 2, 3], 5, killed, 4),
        (&[0, 1, 2, 3], 5, unresponsive(4), 4),
    ] {
        let error = fail(&comms[0], members, ranks, error);
        assert!(matches!(error, Error::StartUp { .. }) && error.culprits() == [culprit], "{error}");
        assert!(error.to_string().contains(&format!("rank {culprit}")), "{error}");
        assert_eq!(comms[0].check(), Ok(()));
    }
}

/// Holds up the monitor that hears it, so that its rank falls silent.
struct Obstacle {
    reached: Once,
    cleared: Once,
}

impl Witness for Obstacle {
    fn waits(&self) -> Option<Vec<Wait>> {
        self.reached.call_once(|| {});
        self.cleared.wait();
        None
    }
}

#[test]
fn a_member_that_the_new_communicator_finds_stopped_fails_the_parent() {
    let (comms, obstacle) = (threads(3), Arc::new(Obstacle { reached: Once::new(), cleared: Once::new() }));
    comms[2].parts.health.add_witness(Arc::<Obstacle>::downgrade(&obstacle));
    obstacle.reached.wait();
    let error = fail(&comms[0], &[2, 0], 2, unresponsive(0));
    obstacle.cleared.call_once(|| {});
    assert!(matches!(error, Error::Unresponsive { rank: 2, .. }), "{error}");
    assert_eq!(comms[1].check(), Err(error));
}
