//! The fuzz targets for what ranks say of themselves, over the network and in the roster.

use std::os::fd::AsFd;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use oxccl_plan::Hosts;

use super::board::Board;
use super::stalls::Stalls;
use super::trail::Hop;
use super::{Answer, Bulletin, Cause, Departure, Health, News, Record, Roster, Stall, Status, Trail, Verdict, Wait};
use crate::call::Signature;
use crate::fuzzing::Input;
use crate::{Config, LogSink};

const CALL: Record = Record(Signature { number: 1, count: 8, terms: 0 });

/// Both ranks of a communicator, which have made one call and have no monitor.
pub(crate) fn pair(ranks: [usize; 2], share_a_host: bool) -> [Arc<Health>; 2] {
    let (hosts, members) = if share_a_host { (Hosts::single(2), 2) } else { (Hosts::new([0, 1]), 1) };
    let files = [(); 2].map(|()| Roster::create_file(2, members).unwrap());
    let log_sink = Some(LogSink::new(|_, _, _| {}));
    let config =
        Config { log_sink, timeout: Some(Duration::from_secs(2)), warn_after: Duration::ZERO, ..Config::default() };
    ranks.map(|rank| {
        let roster = Roster::new(files[hosts.of(rank)].as_fd(), 2, members).unwrap();
        let health = Health::new(7, rank, Arc::new(hosts.clone()), roster, &config);
        health.record(CALL);
        Arc::new(health)
    })
}

/// One with something in every field.
pub(crate) fn bulletin_of(health: &Health) -> Bulletin {
    let (mut bulletin, rank) = (health.bulletin(), health.rank);
    let own = &mut bulletin.activities[0];
    (own.last, own.failure) = (Some(CALL), Some("none".into()));
    own.stalls.push(Stall { call: CALL, peers: vec![1 - rank], waited: Duration::from_secs(1), blocks: true });
    bulletin.activities.extend_from_within(..);
    let hop = |communicator| Hop { communicator, rank, call: CALL, peer: 1 - rank, blocks: true };
    let through = |trail, communicator| Trail::through(hop(communicator), &trail).unwrap();
    bulletin.trail = (1..8).fold(Trail::ending(hop(0), "is idle".into()), through);
    bulletin
}

/// Does all that a rank does with what it knows of a `peer` that it waits for, and says whether that is a bulletin.
pub(crate) fn consult(health: &Health, peer: usize) -> bool {
    let (mut stalls, wait) = (Stalls::default(), Wait { call: CALL, peers: vec![peer], progress: 0, blocks: true });
    let Answer { bulletin, .. } = health.answer_for(peer);
    for told in bulletin.iter() {
        let _ = (
            told.trail.to_string(),
            told.describe_idleness(),
            Vec::from_iter(told.records.iter().map(Record::to_string)),
        );
    }
    stalls.update([wait].into_iter(), None, Duration::ZERO);
    let timeout = stalls.examine(health, Duration::from_secs(2)).unwrap_err();
    let _ = stalls.summary(health, Duration::from_secs(2)).1.to_string();
    // Or a mismatch would wait for the peer to catch up.
    health.hear(peer, News::Left(Departure::Lost));
    let verdicts = [timeout, Cause::Gone { peer }].map(|cause| health.judge(cause).to_error(health.ranks));
    for error in verdicts.into_iter().flatten().chain(health.check().err()) {
        assert!(!error.to_string().is_empty() && error.culprits().iter().all(|&rank| rank < health.ranks), "{error}");
    }
    bulletin.is_some()
}

/// A bulletin and a verdict from another host.
pub(crate) fn bulletins(mut input: Input) -> bool {
    let [health, peer] = pair([0, 1], false);
    if let Ok(bulletin) = postcard::from_bytes(&input.variant_of(&bulletin_of(&peer))) {
        health.hear_bulletin(1, bulletin);
    }
    if let Ok(verdict) = postcard::from_bytes(&draw_verdict(&mut input, &peer)) {
        health.hear(1, News::Failed(verdict));
    }
    consult(&health, 1)
}

fn draw_verdict(input: &mut Input, author: &Health) -> Vec<u8> {
    let other = Record(Signature { count: 9, ..CALL.0 });
    match input.below(3) {
        0 => input.piece().to_vec(),
        1 => input.variant_of(&Verdict::Timeout { trail: bulletin_of(author).trail, after: Duration::ZERO }),
        _ => input.variant_of(&Verdict::Mismatch { sides: [(CALL, vec![0]), (other, vec![1])] }),
    }
}

/// A rank of this host posts anything, and writes anywhere in its board and in both ranks' statuses.
pub(crate) fn roster(mut input: Input) -> bool {
    let [health, peer] = pair([0, 1], true);
    let board = peer.own_board();
    board.bulletin.write(&Raw(input.variant_of(&bulletin_of(&peer))));
    board.verdict.write(&Raw(draw_verdict(&mut input, &peer)));
    peer.roster.failure().store(input.word(0) as u32, Relaxed);
    while !input.is_empty() {
        let (start, len) = match input.below(3) {
            2 => (peer.roster.statuses().as_ptr().cast::<u64>(), 2 * size_of::<Status>()),
            _ => (ptr::from_ref(board).cast(), size_of::<Board>()),
        };
        let at = usize::from(u16::from_le_bytes(input.array())) % (len / 8);
        // SAFETY: the word is in the roster, which is valid with any contents and which no other thread uses.
        unsafe { start.cast_mut().add(at).write_volatile(input.word(1)) };
    }
    consult(&health, 1)
}

/// Is encoded as exactly these bytes.
struct Raw(Vec<u8>);

impl serde::Serialize for Raw {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeTuple;
        let mut tuple = serializer.serialize_tuple(self.0.len())?;
        self.0.iter().try_for_each(|byte| tuple.serialize_element(byte))?;
        tuple.end()
    }
}
