//! What the conformance suite does not ask of other links.

use std::time::Instant;

use oxccl_plan::NETWORK_MESSAGE_BYTES;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::*;
use crate::link::Tenure;
use crate::link::conformance::on_the_network;
use crate::link::conformance::side::{DEADLINE, From, Message};
use crate::memory::child::in_child;

#[test]
fn a_buffer_that_cannot_be_mapped_fails_the_communicator_and_not_the_process() {
    for is_sender in [true, false] {
        in_child(|| {
            let [mut a, mut b] = on_the_network(|switchboard, health| Box::new(Tcp::new(switchboard, health)));
            let (port, short) = (a.port(Traffic::Collective, 0), Message::new(0, 8));
            a.post(port, &short, From::Passing);
            b.receive(&mut a, b.port(Traffic::Collective, 0), &short, false);

            let (long, before) = (Message::new(1, NETWORK_MESSAGE_BYTES), getrlimit(Resource::As));
            let (signature, data, bytes) = (long.signature, long.data.as_ptr(), long.data.len());
            let start = Instant::now();
            setrlimit(Resource::As, Rlimit { current: Some(0), ..before }).unwrap();
            if is_sender {
                // SAFETY: the slot and the data are that long. The socket soon takes no more, and the rest is queued.
                unsafe {
                    a.link.slot(port, bytes).write_bytes(1, bytes);
                    while a.link.unsettled(Traffic::Collective, None).is_none() && start.elapsed() < DEADLINE {
                        a.link.post(port, Outgoing { signature, data, bytes, tenure: Tenure::Passing });
                    }
                }
            } else {
                assert!(!a.has(port, &long.awaited(&mut [])));
            }
            setrlimit(Resource::As, before).unwrap();
            drop(long);
            a.link.progress();
            let error = a.health.check().unwrap_err().to_string();
            assert!(error.contains("rank 0") && error.contains("no memory for the network's buffers"), "{error}");
        });
    }
}
