//! Connects two queue pairs on one port. Without an active port the tests are reported as ignored;
//! `tests/system/rdma` runs them on Soft-RoCE.

use std::process::ExitCode;
use std::slice;

use libtest_mimic::{Arguments, Trial};
use oxccl_verbs::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const BYTES: usize = 64 << 10;

fn first_port() -> Option<(Device, Address)> {
    device_names().ok()?.iter().find_map(|name| {
        let device = Device::open(name).ok()?;
        let address = device.ports().ok()?.iter().filter(|port| port.is_active).find_map(|port| port.address(None))?;
        Some((device, address))
    })
}

struct Connection {
    channel: Channel,
    sender: QueuePair,
    receiver: QueuePair,
    source: Registration,
    target: Registration,
}

impl Connection {
    fn new() -> Result<Self> {
        let (device, address) = first_port().expect("an active port");
        let channel = Channel::new(&device)?;
        let pair = || QueuePair::new(&channel, address, Depths { writes: 4, immediates: 4 });
        let (sender, receiver) = (pair()?, pair()?);
        sender.connect(&receiver.endpoint(), 18)?;
        receiver.connect(&sender.endpoint(), 18)?;
        let source = Registration::new(&device, &Memory::new(BYTES)?, Access::Source)?;
        let target = Registration::new(&device, &Memory::new(BYTES)?, Access::Target)?;
        Ok(Self { channel, sender, receiver, source, target })
    }

    /// Sleeps on the channel until `pair` has a completion.
    fn next(&self, pair: &QueuePair) -> Result<Completion> {
        loop {
            self.channel.clear();
            pair.completions().arm()?;
            if let Some(completion) = pair.completions().poll()? {
                return Ok(completion);
            }
            let deadline = Timespec { tv_sec: 60, tv_nsec: 0 };
            assert_eq!(poll(&mut [PollFd::new(&self.channel, PollFlags::IN)], Some(&deadline)), Ok(1));
        }
    }

    /// Writes `payload` to the start of the target, and returns what is there once the receiver has heard of it.
    fn carry(&self, payload: Payload) -> Result<Vec<u8>> {
        self.receiver.expect_immediate()?;
        self.sender.write(Write { payload, to: self.target.remote(), immediate: Some(0x0102_0304), id: 9 })?;
        assert_eq!(self.next(&self.receiver)?, Completion::Immediate(0x0102_0304));
        assert_eq!(self.next(&self.sender)?, Completion::Written(9));
        // SAFETY: the memory has this length, and no write is under way.
        Ok(unsafe { slice::from_raw_parts(self.target.memory().start(), BYTES) }.to_vec())
    }

    fn carries_whole(&self, seed: u8) -> Result<()> {
        let data: Vec<u8> = (0..BYTES).map(|i| (i % 251) as u8 ^ seed).collect();
        // SAFETY: the memory has this length, and no write is under way.
        unsafe { self.source.memory().start().copy_from(data.as_ptr(), BYTES) };
        assert!(self.carry(Payload::Registered(&self.source, 0..BYTES))? == data);
        Ok(())
    }
}

fn registered_inline_and_empty_writes_arrive_with_their_immediates() -> Result<()> {
    let connection = Connection::new()?;
    let inline = vec![7; connection.sender.inline_bytes()];
    let arrived = connection.carry(Payload::Inline(&inline))?;
    assert_eq!((&arrived[..inline.len()], arrived[inline.len()]), (&inline[..], 0));
    assert!(connection.carry(Payload::Inline(&[]))? == arrived);
    connection.carries_whole(1)
}

fn a_write_outside_its_source_is_refused_and_one_outside_its_target_fails() -> Result<()> {
    let connection = Connection::new()?;
    let write = |range, to| {
        connection.sender.write(Write {
            payload: Payload::Registered(&connection.source, range),
            to,
            immediate: None,
            id: 0,
        })
    };
    assert!(matches!(write(1..BYTES + 1, connection.target.remote()), Err(Error::Invalid(_))));
    write(0..2, connection.target.remote().advanced(BYTES - 1))?;
    assert!(connection.next(&connection.sender).unwrap_err().to_string().contains("remote access error"));
    Ok(())
}

fn a_forked_child_that_drops_everything_harms_nothing() -> Result<()> {
    let connection = Connection::new()?;
    connection.carries_whole(1)?;
    // SAFETY: the child only frees memory, which the C library allows after a fork, and exits.
    let child = unsafe { libc::fork() };
    if child == 0 {
        drop(connection);
        // SAFETY: ends the child at once.
        unsafe { libc::_exit(0) };
    }
    connection.carries_whole(2)?;
    let mut status = -1;
    // SAFETY: the child is ours.
    assert_eq!((unsafe { libc::waitpid(child, &raw mut status, 0) }, status), (child, 0));
    connection.carries_whole(3)
}

fn main() -> ExitCode {
    let is_absent = first_port().is_none();
    macro_rules! trials {
        ($($test:ident),*) => { vec![$(Trial::test(stringify!($test), || Ok($test()?)).with_ignored_flag(is_absent)),*] };
    }
    let tests = trials![
        registered_inline_and_empty_writes_arrive_with_their_immediates,
        a_write_outside_its_source_is_refused_and_one_outside_its_target_fails,
        a_forked_child_that_drops_everything_harms_nothing
    ];
    libtest_mimic::run(&Arguments::from_args(), tests).exit_code()
}
