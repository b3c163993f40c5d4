//! A check that cannot fail proves nothing, so each is shown a fault of its kind.

use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use oxccl::{Calls, Communicator, DataType, Kind};

use super::census::Census;
use super::round::{Round, Trouble};
use super::team::judge;
use super::verdict::{Complaint, Source};
use crate::arena::Arena;
use crate::case::Case;
use crate::harness::Rank;

pub fn each_check_can_fail(rank: &Rank) {
    leftovers_are_found(rank);
    wrong_results_are_found(rank);
    wrong_causes_are_found(rank);
}

fn leftovers_are_found(rank: &Rank) {
    drop(Communicator::threads(2, &rank.config()).unwrap());
    let before = Census::take();
    let assert_finds = |words: &str| {
        let left = before.leftovers(Duration::ZERO);
        assert!(left.iter().any(|thing| thing.starts_with(words)), "{left:?} lacks {words}");
    };
    let (stop, stopped) = mpsc::channel::<()>();
    {
        let _kept = fs::File::create("kept").unwrap();
        assert_finds("descriptor");
        assert_finds("file kept");
        fs::remove_file("kept").unwrap();
        let _pages = Arena::private(&rank.queue, 1);
        assert_finds("anonymous");
        let _comms = Communicator::threads(2, &rank.config()).unwrap();
        assert_finds("mapping of /memfd:oxccl");
    }
    let thread = thread::spawn(move || stopped.recv());
    assert_finds("thread");
    drop(stop);
    thread.join().unwrap().unwrap_err();
    assert_eq!(before.leftovers(Duration::from_secs(3)), [""; 0]);
}

fn wrong_results_are_found(rank: &Rank) {
    let sum = rank.stage(Case::collective(Kind::AllReduce, DataType::U32, 1, 100));
    sum.run(&rank.join()).unwrap();
    assert_eq!(judge(&sum, true), Ok(()));
    // SAFETY: each buffer has 400 bytes, and the call has ended.
    unsafe { *sum.raw().output.add(399) ^= 1 };
    assert!(judge(&sum, true).is_err() && judge(&sum, false).is_ok());
    // SAFETY: as above.
    unsafe { *sum.raw().input.cast_mut() ^= 1 };
    assert!(judge(&sum, false).is_err());
}

fn wrong_causes_are_found(rank: &Rank) {
    let comms = Communicator::threads(2, &rank.config()).unwrap();
    comms[1].abort();
    let error = &comms[0].barrier().unwrap_err();
    let is_accepted = |trouble, victim, seconds: Option<u64>| {
        let round = Round { trouble, saboteur: victim, victims: vec![victim], ..Round::new(0) };
        let delay = seconds.map(Duration::from_secs);
        Complaint { error, rank: 0, members: &[0, 1, 2], delay, source: Source::Split }.judge(&round).is_ok()
    };
    assert!(is_accepted(Trouble::Abort, 1, Some(0)));
    assert!(!is_accepted(Trouble::Abort, 2, Some(0)), "another rank");
    assert!(!is_accepted(Trouble::Kill, 1, Some(0)), "another cause");
    assert!(!is_accepted(Trouble::Abort, 1, Some(3)), "too late");
    assert!(!is_accepted(Trouble::Abort, 1, None), "too early");
}
