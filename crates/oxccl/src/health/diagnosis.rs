//! From what one rank has found to the first cause. A peer that has left, or that is awaited in vain, may only have
//! made a different call; and two ranks that differ cannot tell which is the odd one without asking the others.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::bulletin::shorten;
use super::record::disagreement;
use super::verdict::MOST_LISTED;
use super::{Cause, Health, Record, Verdict};

const NAP: Duration = Duration::from_millis(2);
/// How many ranks are asked, where they are on several hosts.
const SAMPLE: usize = 16;
/// How many collectives a failure's log lists.
const LOGGED_CALLS: usize = 8;
/// And how many that kernels have begun, which may be far behind those or numbered apart.
const LOGGED_NOTES: usize = 4;

impl Health {
    /// May take a moment, if ranks disagree.
    pub(super) fn judge(&self, cause: Cause) -> Verdict {
        let waiter = self.rank;
        let (suspect, verdict) = match cause {
            Cause::Mismatch { peer, expected, found } => return self.poll(peer, Record(expected), Record(found)),
            Cause::Launch => return Verdict::Launch { rank: waiter },
            Cause::Unreadable { peer } => return Verdict::Unreadable { rank: peer, reader: waiter },
            Cause::Unreachable { peer, reason } => {
                return Verdict::Unreachable { rank: peer, caller: waiter, reason: shorten(&reason) };
            }
            Cause::Gone { peer } => {
                let how = self.await_departure(peer);
                let earlier = self.bulletin_of(peer).and_then(|bulletin| bulletin.earlier.as_deref().map(shorten));
                (Some(peer), Verdict::Gone { rank: peer, waiter, how, earlier })
            }
            Cause::Unresponsive { peer, after } => (Some(peer), Verdict::Unresponsive { rank: peer, waiter, after }),
            // The monitor has compared the records already.
            Cause::Timeout { trail, after } => (None, Verdict::Timeout { trail, after }),
        };
        self.find_mismatch(suspect).map_or(verdict, |cause| self.judge(cause))
    }

    /// Compares this rank's recent collectives with what is known of those of `peers`.
    pub(super) fn find_mismatch(&self, peers: impl IntoIterator<Item = usize>) -> Option<Cause> {
        let mut own = None;
        peers.into_iter().find_map(|peer| {
            let (ours, theirs) = disagreement(own.get_or_insert_with(|| self.own_records()), &self.records_of(peer))?;
            Some(Cause::Mismatch { peer, expected: ours.0, found: theirs.0 })
        })
    }

    /// Finds the first call on which ranks differ, and who is on which side. `peer` is known to have made `theirs`.
    fn poll(&self, peer: usize, ours: Record, theirs: Record) -> Verdict {
        let mut sides = [(theirs, vec![peer]), (ours, vec![self.rank])];
        let mut number = ours.number().min(theirs.number());
        if number == 0 {
            return Verdict::Mismatch { sides };
        }
        // A sample is spread evenly, or a host whose ranks are all wrong would take itself for the majority.
        let count = if self.hosts.count() == 1 { self.ranks } else { self.ranks.min(SAMPLE) };
        let sample = (0..count).map(|at| (self.rank + at * self.ranks / count) % self.ranks);
        let polled: BTreeSet<_> = sample.chain([peer]).collect();
        let deadline = Instant::now() + self.limits.mismatch_poll;
        let views = loop {
            let (own, views) = (self.own_records(), Vec::from_iter(polled.iter().map(|&r| (r, self.records_of(r)))));
            let differences = views.iter().filter_map(|(_, records)| disagreement(&own, records));
            number = differences.map(|(ours, _)| ours.number()).fold(number, u64::min);
            let is_behind = |records: &[Record]| records.iter().all(|record| record.number() < number);
            let awaited = views.iter().filter(|(rank, records)| is_behind(records) && !self.is_gone(*rank));
            if awaited.map(|&(rank, _)| self.ask(rank)).count() == 0
                || self.has_stopped(self.rank)
                || Instant::now() > deadline
            {
                break views;
            }
            // This may be the monitor's thread.
            self.own_board().beats.fetch_add(1, Relaxed);
            thread::sleep(NAP);
        };
        // Records do not hold the shares of an uneven call, nor all calls that a GPU has replayed.
        sides = largest_two(&views, number).unwrap_or(sides);
        sides.sort_by_key(|(_, ranks)| ranks[0]);
        Verdict::Mismatch { sides }
    }

    /// For the log, if there have been any.
    pub(super) fn recent_calls(&self) -> Option<String> {
        self.hear_witnesses();
        let records = &self.own_board().records;
        let mut calls = Vec::from_iter(records.collectives().into_iter().rev().take(LOGGED_CALLS));
        calls.extend(self.portrait().witnessed.iter().rev().take(LOGGED_NOTES));
        calls.sort_by_key(|call| call.number());
        calls.dedup();
        let calls: Vec<_> = calls.into_iter().chain(records.transfers()).map(|call| call.to_string()).collect();
        (!calls.is_empty()).then(|| calls.join("; "))
    }
}

/// The two largest groups of ranks that made call `number` alike. `views` are in rank order.
fn largest_two(views: &[(usize, Vec<Record>)], number: u64) -> Option<[(Record, Vec<usize>); 2]> {
    let mut groups: Vec<(Record, Vec<usize>)> = Vec::new();
    for (rank, records) in views {
        let Some(&made) = records.iter().find(|record| record.number() == number && record.is_comparable()) else {
            continue;
        };
        match groups.iter_mut().find(|(record, _)| *record == made) {
            Some((_, ranks)) => ranks.extend((ranks.len() < MOST_LISTED).then_some(*rank)),
            None => groups.push((made, vec![*rank])),
        }
    }
    groups.sort_by_key(|(_, ranks)| Reverse(ranks.len()));
    groups.first_chunk().cloned()
}
