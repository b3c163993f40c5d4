//! A rank's last collectives on streams, by turn, so that the monitor can name the first that no kernel has begun.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::call::Signature;
use crate::health::Record;

/// About as many as the driver queues. A note tells its turn up to a multiple of this.
const PLACES: usize = 1024;

/// One that is read while it is written may be garbled. It is only shown to people, and only if it stays.
pub(super) struct Launches(Box<[[AtomicU64; 3]]>);

impl Launches {
    pub(super) fn new() -> Self {
        Self((0..PLACES).map(|_| Default::default()).collect())
    }

    /// The caller holds the lane's lock.
    pub(super) fn add(&self, turn: u32, Record(Signature { number, count, terms }): Record) {
        let words = &self.0[turn as usize % PLACES];
        words.iter().zip([number, count, terms]).for_each(|(word, value)| word.store(value, Relaxed));
    }

    /// The one that follows call `number`, which took `turn`. A later one if that has been forgotten.
    pub(super) fn after(&self, turn: u32, number: u64) -> Option<Record> {
        let [next, count, terms] = self.0[(turn as usize + 1) % PLACES].each_ref().map(|word| word.load(Relaxed));
        (next > number).then_some(Record(Signature { number: next, count, terms }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_launch_is_found_and_an_old_one_in_its_place_is_not() {
        let (launches, last) = (Launches::new(), 3 * PLACES as u32 + 7);
        // Every other call is in host memory.
        let number = |turn| 2 * u64::from(turn);
        let after = |turn| launches.after(turn, number(turn)).map(Record::number);
        assert_eq!(after(0), None);
        (1..=last).for_each(|turn| launches.add(turn, Record(Signature { number: number(turn), count: 1, terms: 0 })));
        assert_eq!([last - 100, last - 1, last].map(after), [Some(number(last - 99)), Some(number(last)), None]);
    }
}
