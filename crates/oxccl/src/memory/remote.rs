//! Reading any memory of another process, through the kernel.

use std::hint::black_box;
use std::ptr;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::ProcessId;

/// What [`reads_are_quick`] copies, and how often.
const PROBE_BYTES: usize = 128 << 10;
const PROBES: usize = 8;
/// How many times as long as a plain copy a read may take. Slots cost two copies, of which one is between two cores.
const SLOWDOWN: u32 = 3;

/// A process as it describes itself to others.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Remote {
    pub id: ProcessId,
    pid: i32,
    /// Where it keeps `id`. Every read takes that too, since `pid` may mean another process here, or by now.
    id_address: usize,
}

impl Remote {
    pub(crate) fn current() -> Self {
        let (id, pid) = (ProcessId::in_memory(), std::process::id().cast_signed());
        Self { id: *id, pid, id_address: ptr::from_ref(id).expose_provenance() }
    }

    /// Copies the `bytes` at its `address`, and says whether the kernel allowed all of that. If not, `to` holds
    /// anything.
    ///
    /// # Safety
    ///
    /// `to` can be written for so many `bytes`.
    pub(crate) unsafe fn read(&self, address: usize, to: *mut u8, bytes: usize) -> bool {
        const ID_BYTES: usize = size_of::<ProcessId>();
        let mut id = [0u8; ID_BYTES];
        let span = |start: *mut u8, iov_len| libc::iovec { iov_base: start.cast(), iov_len };
        let far = |address, len| span(ptr::with_exposed_provenance_mut(address), len);
        let local = [span(id.as_mut_ptr(), ID_BYTES), span(to, bytes)];
        let remote = [far(self.id_address, ID_BYTES), far(address, bytes)];
        // SAFETY: the kernel writes only the local spans, and checks the remote ones.
        let read = unsafe { libc::process_vm_readv(self.pid, local.as_ptr(), 2, remote.as_ptr(), 2, 0) };
        usize::try_from(read) == Ok(ID_BYTES + bytes) && id == self.id.0
    }

    pub(crate) fn is_readable(&self) -> bool {
        // SAFETY: nothing is written.
        unsafe { self.read(0, ptr::null_mut(), 0) }
    }
}

/// Whether a read beats passing the data through slots. Pinning the pages is slow in some virtual machines and
/// sandboxes.
pub(crate) fn reads_are_quick() -> bool {
    let (own, from, mut to) = (Remote::current(), vec![1u8; PROBE_BYTES], vec![0u8; PROBE_BYTES]);
    let (mut copy, mut read) = (Duration::MAX, Duration::MAX);
    for _ in 0..PROBES {
        let start = Instant::now();
        black_box(&mut to).copy_from_slice(black_box(&from));
        let middle = Instant::now();
        // SAFETY: `to` is that long.
        if !unsafe { own.read(from.as_ptr().expose_provenance(), to.as_mut_ptr(), PROBE_BYTES) } {
            return false;
        }
        (copy, read) = (copy.min(middle - start), read.min(middle.elapsed()));
    }
    read < SLOWDOWN * copy
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::child::in_child;

    #[test]
    fn a_read_succeeds_only_on_mapped_memory_of_the_process_that_is_meant() {
        let (parent, data) = (Remote::current(), *b"lent");
        in_child(|| {
            let read = |remote: Remote, address| {
                let mut copy = [0; 4];
                // SAFETY: the copy is that long.
                unsafe { remote.read(address, copy.as_mut_ptr(), 4) }.then_some(copy)
            };
            let (own, address) = (Remote::current(), data.as_ptr().expose_provenance());
            if !own.is_readable() {
                return eprintln!("skipped: process_vm_readv is not allowed here");
            }
            assert_eq!(read(own, address), Some(data));
            assert_eq!(read(own, 8), None);
            assert_eq!(read(Remote { id: parent.id, ..own }, address), None);
        });
    }
}
