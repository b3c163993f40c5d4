//! Which call a rank began last. Nothing orders its collectives, its replays and its sends and receives but when the
//! monitor sees each kind change: replays are numbered apart.

use super::Record;

#[derive(Clone, Copy, Default)]
pub(super) struct Latest {
    pub collective: Option<Record>,
    pub replay: Option<Record>,
    /// With how many there have been.
    pub transfer: (Option<Record>, u64),
}

impl Latest {
    /// The last call, if there has been one since `before`.
    pub(super) fn news(&self, before: &Self) -> Option<Record> {
        let pairs = [(self.collective, before.collective), (self.replay, before.replay)];
        let changed = pairs.into_iter().filter_map(|(new, old)| new.filter(|_| new != old));
        changed.max_by_key(|call| call.number()).or(self.transfer.0.filter(|_| self.transfer != before.transfer))
    }

    pub(super) fn highest_number(&self) -> u64 {
        [self.collective, self.replay].into_iter().flatten().map(Record::number).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::call::Signature;

    #[test]
    fn a_call_is_news_whatever_number_the_other_kind_has_reached() {
        let call = |number| Some(Record(Signature { number, count: 1, terms: 0 }));
        let latest =
            |collective, replay| Latest { collective: call(collective), replay: call(replay), transfer: (None, 0) };
        assert_eq!(latest(900, 6).news(&latest(900, 5)), call(6));
        assert_eq!(latest(6, 900).news(&latest(5, 900)), call(6));
        assert_eq!(latest(6, 900).news(&latest(6, 900)), None);
        let sent = |count| Latest { transfer: (call(0), count), ..latest(6, 900) };
        assert_eq!([1, 2].map(|count| sent(count).news(&sent(1))), [None, call(0)]);
    }
}
