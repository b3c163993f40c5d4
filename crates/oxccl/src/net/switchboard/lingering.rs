//! A rank that closes its communicator waits until its peers have room for what it has sent. Linux resets a closed
//! socket that faces a full receiver for some minutes, and a peer that was merely late would lose the data.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd};
use std::thread;
use std::time::Duration;

use super::{Progress, Shared};
use crate::health::{Departure, Vigil};
use crate::net::Socket;

const ASKING_PERIOD: Duration = Duration::from_millis(250);
/// No event says that a socket has sent all.
const PAUSES: [Duration; 2] = [Duration::from_micros(100), Duration::from_millis(50)];

impl Shared {
    pub(super) fn linger(&self) {
        let (health, limits) = (&self.health, self.health.limits);
        // Only the pauses count, and so not the time for which this process is stopped.
        let (mut waited, mut vigils, mut has_warned) = (Duration::ZERO, HashMap::new(), false);
        while health.departure(health.rank) == Some(Departure::Closed)
            && !health.has_failed()
            && let Some(peer) = self.crowded_peer()
        {
            let vigil = vigils.entry(peer).or_insert_with(|| Vigil::begin(health, peer, waited));
            if vigil.keep(health, peer, waited, ASKING_PERIOD) > limits.peer_timeout
                || limits.timeout.is_some_and(|timeout| waited > timeout)
            {
                return health.log.warn(format_args!("closing although rank {peer} has not received all it was sent"));
            } else if waited > limits.warn_after && !std::mem::replace(&mut has_warned, true) {
                health.log.warn(format_args!("closing waits for rank {peer} to receive what it was sent"));
            }
            let pause = (waited / 8).clamp(PAUSES[0], PAUSES[1]);
            thread::sleep(pause);
            waited += pause;
        }
    }

    /// A peer that is still there, and that data is waiting to be sent to.
    fn crowded_peer(&self) -> Option<usize> {
        self.desk().ports.iter().find_map(|(&(peer, _), progress)| {
            // The end of the stream counts as one byte.
            let is_crowded = matches!(progress, Progress::Connected(socket) if unsent_bytes(socket) > 1);
            (is_crowded && !self.health.is_gone(peer)).then_some(peer)
        })
    }
}

fn unsent_bytes(socket: &Socket) -> libc::c_int {
    /// `SIOCOUTQNSD` in `linux/sockios.h`.
    const UNSENT: libc::Ioctl = 0x894B;
    let mut bytes = 0;
    // SAFETY: the request writes one `int`, or fails and writes nothing.
    unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), UNSENT, &mut bytes) };
    bytes
}
