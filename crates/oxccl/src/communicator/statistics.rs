//! How much each rank waits for the others.

use super::Communicator;
use crate::{Result, WaitStatistics, status};

impl Communicator {
    /// How much each rank has waited in collectives so far, and which are habitually last. One slow rank sets the pace
    /// of all.
    ///
    /// This is no collective: any rank may ask at any time, from any thread, also after a failure. It asks all the
    /// others, and may wait a second for every 128 of them, so let one rank do it now and then. The figures are up to
    /// 50 ms old, and all 0 in a communicator of one rank.
    ///
    /// ```no_run
    /// # let comm = oxccl::Communicator::from_env()?;
    /// for rank in comm.wait_statistics()?.stragglers {
    ///     eprintln!("rank {rank} holds the job up");
    /// }
    /// # Ok::<(), oxccl::Error>(())
    /// ```
    pub fn wait_statistics(&self) -> Result<WaitStatistics> {
        self.check_owner()?;
        Ok(status::statistics(&self.parts.health))
    }
}
