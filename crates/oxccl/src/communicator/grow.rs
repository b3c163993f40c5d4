//! Growing: a communicator's ranks meet newcomers under an ID that some of them hold.

use super::Communicator;
use crate::bootstrap::{Cancel, NEVER};
use crate::error::name_ranks;
use crate::net::random;
use crate::{Calls, Error, Result, UniqueId, bootstrap};

const ID_LEN: usize = size_of::<UniqueId>();
/// The number of ranks that a rank asks for, a nonce, and the ID under the nonce's mask. The last two are all zeros
/// from a rank that has no ID.
type Offer = [u8; 8 + 16 + ID_LEN];

impl Communicator {
    /// Makes an ID with this communicator's settings, to hand to newcomers and to [`grow`](Self::grow). It serves one
    /// attempt.
    pub fn unique_id(&self) -> Result<UniqueId> {
        UniqueId::with_config(&self.parts.config)
    }

    /// A collective that makes a communicator of `ranks` ranks, with this one's settings. Those that are here keep
    /// their numbers. Newcomers take the further ones, and call [`join`](Self::join) with `id`, which one rank here
    /// must pass and the others may.
    ///
    /// ```no_run
    /// # fn hand_to_newcomer(_: &oxccl::UniqueId) {}
    /// # let comm = oxccl::Communicator::from_env()?;
    /// let id = (comm.rank() == 0).then(|| comm.unique_id()).transpose()?;
    /// id.inspect(hand_to_newcomer);
    /// let comm = comm.grow(comm.size() + 1, id.as_ref())?;
    /// # Ok::<(), oxccl::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// This communicator's failure, or [`Error::StartUp`] if a newcomer leaves, does not fit, or does not come within
    /// start-up's timeout. [`Error::InvalidArgument`] on all ranks if their arguments do not go together. After the last
    /// two this communicator works as before, and may try again with a new ID.
    pub fn grow(&self, ranks: usize, id: Option<&UniqueId>) -> Result<Self> {
        self.grow_unless(ranks, id, NEVER)
    }

    pub(super) fn grow_unless(&self, ranks: usize, id: Option<&UniqueId>, own_cancel: Cancel) -> Result<Self> {
        let turn = self.parts.lineage.next_turn();
        let mut own: Offer = [0; _];
        own[..8].copy_from_slice(&(ranks as u64).to_le_bytes());
        if let Some(id) = id {
            let nonce: [u8; 16] = random()?;
            own[8..].copy_from_slice(&[&nonce[..], &self.mask(&nonce, &id.to_bytes())].concat());
        }
        let mut offers: Vec<Offer> = vec![[0; _]; self.size()];
        self.all_gather((&own[..], offers.as_flattened_mut()))?;

        let id = self.accept(&offers).map_err(|why| Error::InvalidArgument(format!("cannot grow: {why}")))?;
        let members: Vec<_> = (0..self.size()).collect();
        self.beget(turn, &members, ranks, |cancel| {
            Self::join_given(&id, self.rank(), ranks, &self.parts.config, &|stage| own_cancel(stage).and(cancel(stage)))
        })
    }

    /// The ID that the `offers` agree on, or why there is none.
    fn accept(&self, offers: &[Offer]) -> Result<UniqueId, String> {
        let ranks = |rank: usize| u64::from_le_bytes(std::array::from_fn(|index| offers[rank][index])) as usize;
        let (first, size) = (ranks(0), self.size());
        if let Some(odd) = (1..size).map(ranks).find(|&other| other != first) {
            let side = |wanted| name_ranks(&(0..size).filter(|&rank| ranks(rank) == wanted).collect::<Vec<_>>());
            return Err(format!("{} asked for {first} ranks, {} for {odd}", side(first), side(odd)));
        }
        if first < size {
            return Err(format!("{first} ranks are fewer than the {size} that there are; pass the new total"));
        }
        bootstrap::check_not_too_many(first).map_err(|error| error.to_string())?;

        let holders = offers.iter().enumerate().filter(|(_, offer)| offer[8..].iter().any(|&byte| byte != 0));
        let mut ids = holders.map(|(rank, offer)| (rank, self.mask(&offer[8..24], &offer[24..])));
        let (holder, id) = ids.next().ok_or("no rank passed the unique ID that the newcomers have")?;
        if let Some((other, _)) = ids.find(|(_, other)| *other != id) {
            return Err(format!("ranks {holder} and {other} passed different unique IDs; it is enough that one does"));
        }
        UniqueId::from_bytes(&id).map_err(|error| error.to_string())
    }

    /// Hides an ID from all but this communicator's ranks, since payloads travel in the clear. Twice undoes it.
    fn mask(&self, nonce: &[u8], id: &[u8]) -> [u8; ID_LEN] {
        let key = blake3::derive_key("oxccl 1 mask for growing", &self.parts.id.derive(nonce).to_bytes());
        let mut pad = [0; ID_LEN];
        blake3::Hasher::new_keyed(&key).finalize_xof().fill(&mut pad);
        std::array::from_fn(|index| pad[index] ^ id[index])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

    #[test]
    fn only_the_same_communicator_and_nonce_unmask_an_id() {
        let [own, other] = [(); 2].map(|()| Communicator::threads(1, &Config::default()).unwrap().remove(0));
        let id = UniqueId::local().unwrap().to_bytes();
        let masked = own.mask(&[1; 16], &id);
        assert_eq!(own.mask(&[1; 16], &masked), id);
        for attempt in [masked, own.mask(&[2; 16], &masked), other.mask(&[1; 16], &masked)] {
            assert!(attempt.chunks(8).zip(id.chunks(8)).all(|(found, hidden)| found != hidden));
        }
    }
}
