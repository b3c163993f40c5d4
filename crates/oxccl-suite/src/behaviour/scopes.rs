//! Scopes and groups that end early.

use std::io::{self, BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::panic::{self, AssertUnwindSafe};
use std::thread;

use oxccl::{Buffer, Calls, Communicator, Error, Group, Host, Result, View};

use super::{List, scenarios};
use crate::harness::Layout::{Separated, Threads};
use crate::harness::Rank;

/// Elements of `f32` that no sockets hold, so that their send cannot end without its receive.
const ENDLESS: usize = 16 << 20;

pub fn add_to(list: &mut List) {
    list.add_for_host(
        &[Threads(1), Separated("a")],
        scenarios![a_scope_logs_its_error_before_it_waits, a_guard_that_panics_leaves_no_call_behind],
    );
}

fn a_scope_logs_its_error_before_it_waits(rank: &Rank) {
    let (log, writer) = io::pipe().unwrap();
    let mut config = rank.config();
    config.log_file = Some(format!("/proc/self/fd/{}", writer.as_raw_fd()).into());
    let comms = Communicator::threads(2, &config).unwrap();
    thread::scope(|threads| {
        threads.spawn(|| {
            let mut lines = BufReader::new(&log).lines().map(Result::unwrap);
            lines.find(|line| line.contains("warning") && line.contains("peer 2 is out of range")).unwrap();
            comms[1].barrier().unwrap();
        });
        let result = oxccl::scope(|scope| {
            scope.on(&comms[0]).barrier()?;
            scope.on(&comms[0]).send(&[0u8], 2).map(drop)
        });
        assert!(matches!(result, Err(Error::Refused { .. })), "{result:?}");
    });
    assert_eq!(comms[0].check(), Ok(()));
}

struct Panics;

impl Drop for Panics {
    fn drop(&mut self) {
        // Unlike `panic!`, this does not run the hook that ends a failed rank.
        panic::resume_unwind(Box::new("the guard"))
    }
}

struct Guarded(Vec<f32>);

// SAFETY: the view is of a vector that is borrowed for `'a`.
unsafe impl Buffer for Guarded {
    type Element = f32;

    fn view<'a>(&'a self, memory: &'a Host) -> View<'a> {
        self.0.view(memory).with_guard(Panics)
    }
}

fn a_guard_that_panics_leaves_no_call_behind(rank: &Rank) {
    fn grouped<'a>(comm: &'a Communicator, buffer: &'a Guarded) -> Group<'a> {
        let mut group = Group::new();
        group.on(comm).send(buffer, 1).unwrap();
        group
    }
    let sends: [fn(&Communicator, &Guarded) -> Result<()>; 3] = [
        |comm, buffer| grouped(comm, buffer).run(),
        |comm, buffer| oxccl::scope(|scope| scope.start(grouped(comm, buffer)).map(drop)),
        |comm, buffer| oxccl::scope(|scope| scope.on(comm).send(buffer, 1).map(drop)),
    ];
    for send in sends {
        let comms = Communicator::threads(2, &rank.config()).unwrap();
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| send(&comms[0], &Guarded(vec![7.0; ENDLESS]))));
        assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"the guard"));
        assert_eq!(comms[0].check(), Err(Error::Aborted));
        let result = comms[1].recv(&mut vec![0f32; ENDLESS], 0);
        assert!(matches!(result, Err(Error::Gone { rank: 0, .. })), "{result:?}");
    }
}
