//! Whether an error tells the truth about a round.

use std::time::Duration;

use oxccl::Error;

use super::discord::Discord;
use super::round::{Round, Trouble};

/// The time within which a rank that is gone must be named.
const PROMISED: Duration = Duration::from_secs(2);

/// An error that a rank got.
pub struct Complaint<'a> {
    pub error: &'a Error,
    /// The job's number for the rank, and for each rank of the communicator.
    pub rank: usize,
    pub members: &'a [usize],
    /// How long the call went on after the trouble had begun, if it had.
    pub delay: Option<Duration>,
    pub source: Source,
}

#[derive(Clone, Copy)]
pub enum Source {
    /// Calls on a communicator that was made before the trouble.
    Calls,
    /// A split during the trouble. Its meeting may miss a survivor that has heard of the trouble first.
    Split,
    /// Calls on that split's communicator. A rank whose split failed is rightly named for having left.
    Offspring,
}

impl Complaint<'_> {
    pub fn judge(&self, round: &Round) -> Result<(), String> {
        let wrong = |why: &str| Err(format!("{why}, among {:?}: {}", self.members, self.error));
        let Some(delay) = self.delay.filter(|_| !round.trouble.is_harmless()) else {
            return wrong("a failure without a cause");
        };
        let is_fallout = match (self.source, self.error) {
            (Source::Split, Error::StartUp { ranks, .. }) => ranks.iter().all(|&rank| rank < self.members.len()),
            (Source::Offspring, Error::Gone { .. }) => true,
            _ => false,
        };
        if !is_fallout && !self.has_the_cause(round) {
            return wrong("not the first cause");
        }
        // Some errors take a real fault to make, so this is where the check is shown to reject them.
        let others = self.members.iter().copied().filter(|rank| !round.victims.contains(rank));
        if !is_fallout && self.has_the_cause(&Round { victims: others.collect(), ..round.clone() }) {
            return wrong("this would pass for any victim");
        }
        let allowed = if round.trouble == Trouble::Stop { 4 * PROMISED } else { PROMISED };
        if delay > allowed && !round.victims.contains(&self.rank) {
            return wrong(&format!("told only after {delay:?}"));
        }
        Ok(())
    }

    fn has_the_cause(&self, round: &Round) -> bool {
        let is_victim = |rank: &usize| round.victims.contains(&self.members[*rank]);
        let is_own = round.victims.contains(&self.rank);
        match (round.trouble, self.error) {
            (Trouble::Kill | Trouble::Exit, Error::Gone { rank, aborted: false, lost: true, .. })
            | (Trouble::Leave, Error::Gone { rank, aborted: false, lost: false, .. })
            | (Trouble::Abort, Error::Gone { rank, aborted: true, .. })
            | (Trouble::Stop, Error::Unresponsive { rank, .. }) => is_victim(rank),
            (Trouble::Abort, Error::Aborted) => is_own,
            // By the time that it goes on, the others may have left.
            (Trouble::Stop, Error::Gone { .. }) => is_own,
            (Trouble::Mismatch | Trouble::Skip, Error::Mismatch { field, ranks, .. }) => {
                Discord::new(round, self.members.len()).field.is_none_or(|odd| odd == *field)
                    && ranks.iter().filter(|side| side.contains(&round.saboteur)).eq([&round.victims])
            }
            _ => false,
        }
    }
}
