//! The table of communicators. A handle is a seat's number under a serial number that is never used again, so one that
//! is stale or made up is found out. Each seat has its own lock, so ranks that are threads contend for none.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};

use crate::comm::Comm;
use crate::failure::{Code, Failure, Outcome};

const SEATS: usize = 1 << 14;

/// `ncclComm_t`.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Handle(usize);

#[repr(align(64))]
struct Seat(RwLock<Option<(Handle, Arc<Comm>)>>);

static TABLE: [Seat; SEATS] = [const { Seat(RwLock::new(None)) }; SEATS];
/// How many seats have ever been taken, and how many handles made. Neither guards any memory.
static USED: AtomicUsize = AtomicUsize::new(0);
static SERIAL: AtomicUsize = AtomicUsize::new(0);

impl Seat {
    fn occupant(&self) -> Option<(Handle, Arc<Comm>)> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Handle {
    pub(crate) const NULL: Self = Self(0);
    /// No address has these bits, so no pointer is taken for a handle. Some clients keep handles as signed numbers.
    const MARK: usize = 1 << 62;

    pub(crate) fn new(comm: &Arc<Comm>) -> Outcome<Self> {
        for (number, seat) in TABLE.iter().enumerate().filter(|(_, seat)| seat.occupant().is_none()) {
            let mut occupant = seat.0.write().unwrap_or_else(PoisonError::into_inner);
            if occupant.is_none() {
                let handle = Self(Self::MARK | (SERIAL.fetch_add(1, Relaxed) * SEATS + number));
                USED.fetch_max(number + 1, Relaxed);
                *occupant = Some((handle, Arc::clone(comm)));
                return Ok(handle);
            }
        }
        Err(Failure::new(Code::System, format!("a process holds at most {SEATS} communicators; destroy some")))
    }

    #[inline]
    pub(crate) fn find(self) -> Outcome<Arc<Comm>> {
        match TABLE[self.0 % SEATS].occupant() {
            Some((handle, comm)) if handle == self => Ok(comm),
            _ if self == Self::NULL => Err(Failure::argument("the communicator is a null pointer")),
            _ => Err(Failure::argument(format!(
                "the communicator {:#x} has been destroyed or aborted, or was not made by oxccl",
                self.0
            ))),
        }
    }

    /// The handle without its mark, for making others from it.
    pub(crate) fn number(self) -> usize {
        self.0 ^ Self::MARK
    }

    pub(crate) fn with_number(number: usize) -> Self {
        Self(number ^ Self::MARK)
    }

    /// Makes the handle stale.
    pub(crate) fn retire(self) {
        let mut occupant = TABLE[self.0 % SEATS].0.write().unwrap_or_else(PoisonError::into_inner);
        let retired = occupant.take_if(|(handle, _)| *handle == self);
        // The communicator may end here, which takes time.
        drop(occupant);
        drop(retired);
    }
}

pub(crate) fn all() -> impl Iterator<Item = Arc<Comm>> {
    TABLE[..USED.load(Relaxed)].iter().filter_map(|seat| Some(seat.occupant()?.1))
}
