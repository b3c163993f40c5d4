//! The fuzz target for what a process answers to `oxccl status`.

use oxccl_plan::Kind;

use super::diagnosis::Sightings;
use super::protocol::{Incoming, MAX_REQUEST_LEN, Outgoing, Outline, Reply, Request, Seat, Sighting};
use super::{Call, Rank, RankState, Wait};
use crate::call::Signature;
use crate::fuzzing::{Input, fed};
use crate::health::Record;

/// Replies that start from three ranks in a cycle.
pub(crate) fn replies(mut input: Input) -> bool {
    let mut sightings = Sightings::default();
    sightings.expect(Outline { id: 1, size: input.word(3) as usize, hosts: 1 });
    for rank in 0..3 {
        let sound = Reply::Ranks(vec![sighting(rank)]);
        let body = input.variant_of(&sound);
        // The header ends with the length.
        let mut header = Outgoing::new(&()).bytes;
        header.truncate(header.len() - 4);
        let len = (input.word(body.len() as u64) as u32).to_le_bytes();
        let (socket, _process) = fed(&[&header[..], &len, &body].concat());
        match Incoming::default().pull(&socket, 1 << 20) {
            Ok(Some(Reply::Ranks(found))) => found.into_iter().for_each(|sighting| sightings.add(sighting)),
            Ok(Some(Reply::Introduction(found))) => found.communicators.into_iter().for_each(|it| sightings.expect(it)),
            _ => {}
        }
    }
    let _ = Incoming::default().pull::<Request>(&fed(input.rest()).0, MAX_REQUEST_LEN);
    let job = sightings.into_job(None, Vec::new(), &[(0, 100)].into());
    for communicator in &job.communicators {
        assert!(communicator.ranks.iter().all(|rank| rank.rank < communicator.size));
        assert!(communicator.stragglers.iter().all(|&rank| communicator.rank(rank).is_some()));
    }
    !job.cycle.is_empty()
}

fn sighting(rank: usize) -> Sighting {
    let call = Call { number: Some(1), text: "call 1".into() };
    let wait = Wait { call: call.clone(), peers: vec![(rank + 1) % 3], waiting: 2 * Wait::NOTABLE, blocks: true };
    let own = Rank { rank, state: RankState::Waiting, last_call: Some(call), waits: vec![wait], ..Rank::default() };
    let other = Rank { state: RankState::Running, waits: Vec::new(), ..own.clone() };
    let calls = vec![Record::transfer(Kind::Recv, (rank + 1) % 3, Signature { number: 0, count: 1, terms: 0 })];
    let seats = vec![
        Seat { communicator: 1, size: 3, rank: own, calls },
        Seat { communicator: 2, size: 3, rank: other, calls: Vec::new() },
    ];
    Sighting { process: Some(rank as u64), seats }
}
