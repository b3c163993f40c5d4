//! Joining with no arguments: a launcher gives each process its place, and carries the unique ID.

mod connection;
mod exit;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod mpi;
mod placement;
mod pmi;
mod pmix;
mod slurm;
#[cfg(test)]
mod tests;
mod torch;

use std::fmt::Display;
use std::time::{Duration, Instant};

pub use self::placement::Placement;
use self::placement::Route;
use self::slurm::Step;
use crate::log::Log;
use crate::{Communicator, Config, Error, Result, UniqueId, bootstrap};

/// What rank 0 publishes when it has no ID, so that the others do not wait for one.
const NO_ID: &str = "none";

impl Communicator {
    /// [`from_launcher`](Self::from_launcher) with the environment's settings and no GPU.
    pub fn from_env() -> Result<Self> {
        Self::from_launcher(&Config::from_env()?)
    }

    /// Joins the job that `oxccl run`, `torchrun`, `mpirun`, `mpiexec` or `srun` started this process in, or that
    /// `OXCCL_ROOT`, `OXCCL_RANK`, `OXCCL_SIZE` and `OXCCL_SECRET` describe.
    ///
    /// Every process of the job calls it. A further call, made after this one has returned, gives a further
    /// communicator.
    pub fn from_launcher(config: &Config) -> Result<Self> {
        let placement = Placement::from_env()?.ok_or_else(|| {
            failed(
                "no launcher started this process: start it with `oxccl run -n N`, torchrun, mpirun or srun, or set \
                 OXCCL_ROOT, OXCCL_RANK, OXCCL_SIZE and OXCCL_SECRET",
            )
        })?;
        Self::join(&unique_id(&placement, config)?, placement.rank, placement.size, config)
    }
}

/// The ID that all processes of the job get.
fn unique_id(placement: &Placement, config: &Config) -> Result<UniqueId> {
    let Placement { rank, size, launcher, ref route, ref secret } = *placement;
    if size == 1 {
        return UniqueId::local();
    }
    let log = Log::new(config, rank);
    let at = |address: &str, secret: Option<&str>| {
        log.info(format_args!("placed by {launcher}, and meeting at {address}"));
        UniqueId::at(address, secret.map(str::as_bytes))
    };
    let at_step = |step: &Step| {
        let address = step.address(config);
        if rank == 0 && secret.is_none() {
            log.warn(format_args!(
                "the ranks meet at {address} with no secret, so whoever reaches that port can join; give them all the \
                 same random OXCCL_SECRET"
            ));
        }
        // The step's name is no secret, but it keeps apart steps that come by the same port.
        at(&address, Some(&format!("{} {}", step.name(), secret.as_deref().unwrap_or_default())))
    };
    let deadline = Deadline::after(bootstrap::timeout(config));
    let through = |service: &str, share: &dyn Fn(Option<&str>) -> Result<String>| {
        log.info(format_args!("placed by {launcher}, and getting the unique ID through {service}"));
        let made = (rank == 0).then(|| UniqueId::to_be_mixed(config, secret.as_deref()));
        let offer = made.as_ref().map(|made| made.as_ref().map_or(NO_ID.into(), UniqueId::to_string));
        let shared = share(offer.as_deref());
        made.transpose()?;
        match shared?.as_str() {
            NO_ID => Err(Error::StartUp { ranks: vec![0], reason: "rank 0 could not make a unique ID".into() }),
            // Others may be able to read what the service holds.
            text => text.parse().map(|id: UniqueId| id.mix(secret.as_deref())),
        }
    };
    match route {
        Route::Given(id) => Ok(*id),
        Route::Address(address) => at(address, secret.as_deref()),
        // Slurm takes one `init` from a task, in one version of the protocol, and MPI needs it for itself.
        Route::Pmi { step: Some(step), .. } if mpi::state() != mpi::State::Absent => at_step(step),
        Route::Step(step) => at_step(step),
        Route::Pmi { descriptor, .. } => through("PMI", &|offer| pmi::share(*descriptor, offer, deadline)),
        Route::Pmix => through("PMIx", &|offer| pmix::share(rank, offer, deadline)),
        Route::TorchStore(address) => through("its store", &|offer| torch::share(address, rank, size, offer, deadline)),
    }
}

fn failed(reason: impl Display) -> Error {
    Error::StartUp { ranks: Vec::new(), reason: reason.to_string() }
}

/// When to stop waiting for a launcher.
#[derive(Clone, Copy)]
struct Deadline {
    start: Instant,
    timeout: Duration,
}

impl Deadline {
    fn after(timeout: Duration) -> Self {
        Self { start: Instant::now(), timeout }
    }

    fn left(self) -> Duration {
        self.timeout.saturating_sub(self.start.elapsed())
    }

    /// The error for having waited in vain for `what`.
    fn missed(self, what: impl Display) -> Error {
        let timeout = self.timeout;
        failed(format_args!("waited {timeout:?} for {what}; raise OXCCL_TIMEOUT if the job is only slow to start"))
    }
}
