//! What a scenario knows about the rank that runs it.

use std::fmt::Display;
use std::io::{Read, Write};
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Barrier, OnceLock};
use std::time::Duration;
use std::{panic, thread};

use oxccl::{Communicator, Config, Device, NetworkSpeed, UniqueId};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::board::Board;
use super::job::{Assignment, Token};
use super::process::NOTE;
use super::{Fault, Layout};
use crate::Memory;
use crate::case::Case;
use crate::queue::Queue;
use crate::staged::Staged;

pub struct Rank<'a> {
    pub rank: usize,
    pub ranks: usize,
    pub layout: Layout,
    /// A label for the host of each rank.
    pub hosts: Vec<usize>,
    pub seed: u64,
    pub memory: Memory,
    /// Where this rank's calls go, unless the scenario makes more queues.
    pub queue: Queue,
    second_queue: OnceLock<Queue>,
    ids: &'a [UniqueId],
    ids_used: AtomicUsize,
    threads: &'a Barrier,
    is_first_thread: bool,
    runner: &'a UnixStream,
    pub(super) board: &'a Board,
}

impl Rank<'_> {
    /// The default settings for this kind of memory and this rank's place in the layout.
    pub fn config(&self) -> Config {
        let device = if self.memory == Memory::Gpu { Device::Cuda(0) } else { Device::Cpu };
        let mut config = Config::from_env().unwrap().with_device(device);
        // What is tested must not depend on how quick this machine is.
        config.pull.get_or_insert(true);
        self.layout.configure(self.rank, self.memory, &mut config);
        config
    }

    /// The same, but the network is not measured. That saves time, and leaves the ranks unconnected.
    pub fn unmeasured(&self) -> Config {
        let mut config = self.config();
        config.network = Some(NetworkSpeed::new(Duration::from_micros(50), 10_000_000_000));
        config
    }

    /// Joins all ranks in a new communicator.
    pub fn join(&self) -> Communicator {
        self.try_join(&self.config()).unwrap()
    }

    pub fn try_join(&self, config: &Config) -> oxccl::Result<Communicator> {
        Communicator::join(&self.next_id(config), self.rank, self.ranks, config)
    }

    /// The same fresh ID on all ranks.
    pub fn next_id(&self, config: &Config) -> UniqueId {
        if self.layout.meets_over_tcp() {
            let own = if self.rank == 0 { UniqueId::with_config(config).unwrap().to_bytes() } else { [0; _] };
            UniqueId::from_bytes(&self.meet_processes(own)).unwrap()
        } else {
            self.ids[self.ids_used.fetch_add(1, Ordering::Relaxed)]
        }
    }

    /// The state of `comm`, which some rank is known to have seen fail. Over a network the news takes a while.
    pub fn hear_of_failure(&self, comm: &Communicator) -> oxccl::Result<()> {
        while self.layout.is_remote() && comm.check().is_ok() {
            thread::sleep(Duration::from_millis(1));
        }
        comm.check()
    }

    /// Has this rank's process killed, which the job does not count as a failure.
    pub fn die(&self) -> ! {
        self.inflict(Fault::Kill, &[self.rank]);
        unreachable!("the process has been killed")
    }

    /// Another queue. Ask for it before joining, when no kernel can be waiting.
    pub fn second_queue(&self) -> &Queue {
        self.second_queue.get_or_init(|| Queue::new(self.memory))
    }

    /// This rank's part of `case`, in buffers of its own.
    pub fn stage(&self, case: Case) -> Staged {
        self.stage_on(&self.queue, case)
    }

    pub fn stage_on(&self, queue: &Queue, mut case: Case) -> Staged {
        case.call.hosts.clone_from(&self.hosts);
        let seed = self.seed.wrapping_mul(1000).wrapping_add(case.call.inputs.seed);
        Staged::allocate(case.seeded(seed), self.rank, queue)
    }

    /// Waits, without the library's help, until every rank is here or its process has exited.
    pub fn meet(&self) {
        if self.threads.wait().is_leader() {
            self.meet_processes([0; _]);
        }
        self.threads.wait();
    }

    fn meet_processes(&self, mut token: Token) -> Token {
        let mut runner = self.runner;
        runner.write_all(&token).and_then(|()| runner.read_exact(&mut token)).unwrap();
        token
    }

    /// Waits until every rank of this process is here.
    pub fn meet_threads(&self) {
        self.threads.wait();
    }

    /// Has the first rank of this process do `work`, while its other ranks wait.
    pub fn on_one_thread<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        self.threads.wait();
        let result = self.is_first_thread.then(work);
        self.threads.wait();
        result
    }

    /// Says what this rank is about to do. The last note is shown if the job fails, crashes or hangs.
    pub fn note(&self, doing: impl Display) {
        std::io::stderr().write_all(format!("{NOTE}{}: {doing}\n", self.rank).as_bytes()).unwrap();
    }
}

/// Runs `scenario` on a thread for each rank of this process.
pub fn run_all(assignment: &Assignment, memory: Memory, layout: Layout, scenario: &(dyn Fn(&Rank) + Sync)) {
    set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    // Unwinding could wait for ever for ranks, or kernels, that wait for the one that failed.
    panic::set_hook(Box::new(|panic| {
        let message = format!("{} {panic}\n", thread::current().name().unwrap_or("a thread"));
        let _ = std::io::stderr().write_all(message.as_bytes());
        // SAFETY: ends the process, and runs nothing.
        unsafe { libc::_exit(101) }
    }));

    let Assignment { ref own, ranks, seed, ref ids, .. } = *assignment;
    let runner = &UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().unwrap());
    // SAFETY: the runner left this descriptor open for that.
    let board = &Board::map(unsafe { OwnedFd::from_raw_fd(assignment.board) });
    let threads = &Barrier::new(own.len());
    let seat = |rank| {
        let (queue, ids_used) = (Queue::new(memory), AtomicUsize::new(0));
        let (hosts, second_queue) = (layout.hosts(), OnceLock::new());
        let is_first_thread = rank == own.start;
        Rank {
            rank,
            ranks,
            layout,
            hosts,
            seed,
            memory,
            queue,
            second_queue,
            ids,
            ids_used,
            threads,
            is_first_thread,
            runner,
            board,
        }
    };
    // All streams exist before any kernel can wait, and until none does.
    let own: Vec<Rank> = own.clone().map(seat).collect();
    thread::scope(|scope| {
        for rank in &own {
            thread::Builder::new().name(format!("rank {}", rank.rank)).spawn_scoped(scope, || scenario(rank)).unwrap();
        }
    });
}
