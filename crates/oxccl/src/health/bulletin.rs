//! What a rank says of itself: to the ranks that wait for it, and to anyone who asks after the job.

use std::cmp::Reverse;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::board::BULLETIN_BYTES;
use super::{Departure, Health, Home, Record, Trail, ranks_of_process};
use crate::sync::lock;

const STANCE_BYTES: usize = 1 << 10;
/// Bounds that keep a rank's own activity within a bulletin.
const MOST_STALLS: usize = 8;
const MOST_PEERS: usize = 64;
const MOST_RECORDS: usize = 64;
pub(super) const TEXT_BYTES: usize = 400;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Bulletin {
    pub home: Home,
    pub gpu: Option<String>,
    /// The first is in this communicator. The rest are in the rank's others, those that matter most first.
    pub activities: Vec<Activity>,
    /// Recent collectives.
    pub records: Vec<Record>,
    /// From the wait that holds the rank up, in whichever communicator.
    pub trail: Trail,
    /// The failure of another of its communicators since this one was made, which may be why it leaves.
    pub earlier: Option<String>,
    /// See [`Health::post_stance`].
    pub stance: Vec<u8>,
}

/// What a rank is doing in one communicator, as of its monitor's last tick.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Activity {
    pub communicator: u64,
    pub rank: usize,
    pub ranks: usize,
    /// The last call that it began, and how long ago.
    pub last: Option<Record>,
    pub idle: Duration,
    /// The calls that have not ended, the one that holds it up most first.
    pub stalls: Vec<Stall>,
    /// Its collectives, how long it has waited in them, and in how many.
    pub calls: u64,
    pub waited: Duration,
    pub calls_waited: u64,
    pub waits_seen: u64,
    pub calls_waited_long: u64,
    pub failure: Option<String>,
    pub has_aborted: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Stall {
    pub call: Record,
    pub peers: Vec<usize>,
    /// Since it last moved: zero for a call that is running.
    pub waited: Duration,
    pub blocks: bool,
}

/// What a rank knows of itself, from which it makes its bulletins.
#[derive(Default)]
pub(super) struct Portrait {
    pub gpu: Option<String>,
    pub activity: Activity,
    pub trail: Trail,
    /// What the witnesses know beyond the rank's own records, the oldest first.
    pub witnessed: Vec<Record>,
    pub stance: Vec<u8>,
}

impl Bulletin {
    /// Whether this can be from `rank` of `ranks`.
    pub(crate) fn is_from(&self, rank: usize, ranks: usize) -> bool {
        let is_sound = |activity: &Activity| {
            let is_sound = |stall: &Stall| stall.peers.iter().all(|&peer| peer < activity.ranks);
            activity.rank < activity.ranks && activity.stalls.iter().all(is_sound)
        };
        self.activities.first().is_some_and(|own| (own.rank, own.ranks) == (rank, ranks))
            && self.activities.iter().all(is_sound)
            && self.records.len() <= MOST_RECORDS
            && self.trail.is_sound()
            && encoded_len(self) <= BULLETIN_BYTES
    }

    /// What a rank that waits for nobody is doing, in words that follow its name.
    pub(super) fn describe_idleness(&self) -> String {
        let [own, others @ ..] = &self.activities[..] else { return String::new() };
        let behind_gpu = own.stalls.iter().find(|stall| stall.peers.is_empty() && !stall.waited.is_zero());
        let mut words = match (behind_gpu, own.last) {
            (Some(Stall { call, waited, .. }), _) => {
                format!("has made {call}, which has waited {waited:.1?} for earlier work on its GPU")
            }
            (None, None) => "has made no call".into(),
            (None, Some(last)) => format!("began its last, {last}, {:.1?} ago", own.idle),
        };
        let elsewhere = others.iter().filter_map(|other| Some((other.idle, other.last?, other.communicator)));
        if let Some((idle, last, name)) = elsewhere.min_by_key(|&(idle, ..)| idle) {
            words += &format!(", and in communicator {name:016x} began {last} {idle:.1?} ago");
        }
        words
    }
}

impl Health {
    /// Names this rank's GPU in its bulletins.
    pub(crate) fn set_gpu(&self, description: String) {
        self.portrait().gpu = Some(shorten(&description));
    }

    /// Adds up to 1 KiB to this rank's bulletins, in place of the last stance. This works after a failure too.
    pub(crate) fn post_stance(&self, mut stance: Vec<u8>) {
        stance.truncate(STANCE_BYTES);
        self.portrait().stance = stance;
        self.post_bulletin();
    }

    /// Puts a fresh bulletin on this rank's board.
    pub(super) fn post_bulletin(&self) {
        let _only_writer = lock(&self.posting);
        self.own_board().bulletin.write(&self.bulletin());
    }

    pub(crate) fn bulletin(&self) -> Bulletin {
        let glance = |health: &Health| {
            let portrait = health.portrait();
            let mut activity = Activity { failure: health.failure_in_words(), ..portrait.activity.clone() };
            activity.has_aborted = health.departure(health.rank) == Some(Departure::Aborted);
            activity.stalls.truncate(MOST_STALLS);
            activity.stalls.iter_mut().for_each(|stall| stall.peers.truncate(MOST_PEERS));
            (activity, portrait.trail.clone())
        };
        let (own, own_trail) = glance(self);
        let kin = self.kin();
        let failures = kin.iter().filter_map(|other| Some((*other.failed_at.get()?, other.failure_in_words()?)));
        let earlier = failures.filter(|&(time, _)| time > self.made_at).min().map(|(_, words)| words);
        let mut others: Vec<_> = kin.iter().map(|other| glance(other)).collect();
        others.sort_by_key(|(other, trail)| (Reverse(hold(trail)), other.failure.is_none(), other.idle));
        let elsewhere = others.first().map(|(_, trail)| trail).filter(|trail| hold(trail) > hold(&own_trail));

        let (trail, records) = (elsewhere.cloned().unwrap_or(own_trail), self.own_records());
        let records = records[records.len().saturating_sub(MOST_RECORDS)..].to_vec();
        let (gpu, stance) = {
            let portrait = self.portrait();
            (portrait.gpu.clone(), portrait.stance.clone())
        };
        let home = self.home.clone();
        let mut bulletin = Bulletin { home, gpu, activities: vec![own], records, trail, earlier, stance };
        // The count of activities may grow by a byte.
        let mut len = encoded_len(&bulletin) + 1;
        let fits = |other: &Activity| {
            len += encoded_len(other);
            len <= BULLETIN_BYTES
        };
        bulletin.activities.extend(others.into_iter().map(|(other, _)| other).take_while(fits));
        bulletin
    }

    /// This rank in its other communicators.
    pub(super) fn kin(&self) -> Vec<std::sync::Arc<Self>> {
        let mut ranks = ranks_of_process();
        ranks.retain(|other| other.seat == self.seat && other.communicator != self.communicator);
        ranks
    }

    /// This rank's recent collectives, the oldest first.
    pub(super) fn own_records(&self) -> Vec<Record> {
        let mut records = self.own_board().records.collectives();
        records.extend(&self.portrait().witnessed);
        records.sort_by_key(|record| record.number());
        records.dedup();
        records
    }
}

/// How firmly a trail's first wait holds its rank.
fn hold(trail: &Trail) -> Option<bool> {
    trail.hops.first().map(|hop| hop.blocks)
}

fn encoded_len(value: &impl Serialize) -> usize {
    postcard::to_stdvec(value).map_or(usize::MAX / 2, |bytes| bytes.len())
}

/// As much of `text` as is passed between ranks.
pub(super) fn shorten(text: &str) -> String {
    text[..text.floor_char_boundary(TEXT_BYTES)].into()
}
