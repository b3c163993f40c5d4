//! The slot, wake-up and loan protocols, under the interleavings and stale reads that `loom` explores.
//!
//! The library's own `edge.rs`, `bell.rs` and `slots.rs` are compiled over a model of `sync.rs`. A race
//! on a slot or a buffer fails as a causality violation, and a lost wake-up as a deadlock.
//!
//! The tests of slots and loans ring no bell, whose fences would hide a weak ordering in the edge.
//! They share through std's `Arc`, which orders nothing in the model.

#[path = "../src/link/bell.rs"]
mod bell;
#[path = "../src/link/edge.rs"]
mod edge;
#[path = "../src/link/slots.rs"]
mod slots;

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::time::Duration;

use bell::Bell;
use edge::{DEPTH, Edge, Receiver, Sender};
use loom::cell::UnsafeCell;
use loom::thread::{self, JoinHandle};
use slots::Slots;
use sync::AtomicU32;

mod sync {
    use std::ops::Deref;
    use std::sync::atomic::Ordering::Relaxed;
    use std::time::Duration;

    pub use loom::sync::atomic::{AtomicU64, fence};
    use loom::sync::{Condvar, Mutex, atomic};

    /// A word, and what the kernel keeps for it as a futex: a lock and a queue of sleepers.
    #[derive(Default)]
    pub struct AtomicU32 {
        word: atomic::AtomicU32,
        lock: Mutex<()>,
        sleepers: Condvar,
    }

    impl AtomicU32 {
        pub fn new(value: u32) -> Self {
            Self { word: value.into(), lock: Mutex::default(), sleepers: Condvar::default() }
        }
    }

    impl Deref for AtomicU32 {
        type Target = atomic::AtomicU32;

        fn deref(&self) -> &Self::Target {
            &self.word
        }
    }

    /// Compares and joins the queue in one step. The limit never passes, so only [`wake`] ends a sleep.
    pub fn sleep(futex: &AtomicU32, expected: u32, _limit: Duration) {
        let lock = futex.lock.lock().unwrap();
        if futex.load(Relaxed) == expected {
            drop(futex.sleepers.wait(lock));
        }
    }

    /// Wakes those who are in the queue now, and leaves nothing for later ones.
    pub fn wake(futex: &AtomicU32) {
        let _lock = futex.lock.lock().unwrap();
        futex.sleepers.notify_all();
    }
}

/// Where the edges' counters start, so that they wrap in every test that fills an edge.
const START: u32 = u32::MAX - 2;

/// Runs `model` under every schedule with at most so many `preemptions`, or under all.
/// `LOOM_MAX_PREEMPTIONS` overrides the bound.
fn check(preemptions: Option<usize>, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(preemptions);
    builder.check(model);
}

fn spawn<S: 'static>(shared: &Arc<S>, body: impl FnOnce(&S) + 'static) -> JoinHandle<()> {
    let shared = Arc::clone(shared);
    thread::spawn(move || body(&shared))
}

fn join(threads: impl IntoIterator<Item = JoinHandle<()>>) {
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

fn spin_until(mut news: impl FnMut() -> bool) {
    while !news() {
        thread::yield_now();
    }
}

/// Waits as `Waiting::pause` does once it has stopped spinning.
fn sleep_until(bell: &Bell, mut news: impl FnMut() -> bool) {
    let mut armed = None;
    while !news() {
        match armed.take() {
            None => armed = Some(bell.arm()),
            Some(armed) => bell.sleep(armed, Duration::MAX),
        }
    }
}

/// A slot, or a caller's buffer.
#[derive(Default)]
struct Memory(UnsafeCell<u64>);

// SAFETY: loom checks every access.
unsafe impl Sync for Memory {}

impl Memory {
    fn write(&self, value: u64) {
        // SAFETY: loom panics first if another access is not ordered with this one.
        self.0.with_mut(|memory| unsafe { memory.write(value) });
    }

    fn read(&self) -> u64 {
        // SAFETY: as for writing.
        self.0.with(|memory| unsafe { memory.read() })
    }
}

/// What a sending rank shares with its peers.
struct Links {
    edges: Vec<Edge>,
    slots: Vec<Memory>,
}

/// A sending rank's own state, kept as `SharedMemory` keeps it.
struct Outbox {
    senders: Vec<Sender>,
    held: Vec<[u32; DEPTH]>,
    slots: Slots,
}

fn connect<const PEERS: usize>() -> (Links, Outbox, [Receiver; PEERS]) {
    let (mut edges, mut senders) = (Vec::new(), Vec::new());
    let receivers = std::array::from_fn(|_| {
        let (edge, sender, receiver) = edge::after(START);
        edges.push(edge);
        senders.push(sender);
        receiver
    });
    let links = Links { edges, slots: (0..DEPTH * PEERS).map(|_| Memory::default()).collect() };
    (links, Outbox { senders, held: vec![[0; DEPTH]; PEERS], slots: Slots::new(DEPTH * PEERS) }, receivers)
}

impl Outbox {
    /// Sends `value` to every peer: in one slot, in the header and inline. Returns the slot.
    fn send(&mut self, links: &Links, value: u64) -> u32 {
        let slot = self.slots.next();
        links.slots[slot as usize].write(value);
        for ((sender, held), edge) in self.senders.iter_mut().zip(&mut self.held).zip(&links.edges) {
            self.slots.hold(slot);
            held[sender.outstanding().end % DEPTH] = slot;
            // SAFETY: the inline data is longer than this, and loom runs one thread at a time.
            unsafe { sender.inline(edge).cast::<u64>().write_unaligned(value) };
            sender.post(edge, [value, value, value, slot.into()], &Receiver::default());
        }
        slot
    }

    fn acknowledge(&mut self, peer: usize, released: u32) {
        for position in self.senders[peer].acknowledge(released) {
            self.slots.release(self.held[peer][position % DEPTH]);
        }
    }

    fn refresh(&mut self, links: &Links, peer: usize) {
        self.acknowledge(peer, self.senders[peer].poll(&links.edges[peer]));
    }

    fn has_room(&mut self, links: &Links, peer: usize) -> bool {
        if !self.senders[peer].has_room() {
            self.refresh(links, peer);
        }
        self.senders[peer].has_room()
    }
}

impl Links {
    /// Takes `peer`'s next message if it is there, and insists that all of it says `value`.
    fn try_receive(&self, peer: usize, receiver: &mut Receiver, value: u64) -> bool {
        let edge = &self.edges[peer];
        if receiver.peek(edge).is_none() {
            return false;
        }
        let ([header @ .., slot], inline) = receiver.open(edge);
        assert_eq!(header, [value; 3]);
        // SAFETY: as for writing it.
        assert_eq!(unsafe { inline.cast::<u64>().read_unaligned() }, value);
        assert_eq!(self.slots[slot as usize].read(), value);
        receiver.release(edge);
        true
    }
}

/// Enough to fill an edge, and to use two cells and slots again.
const MESSAGES: u64 = DEPTH as u64 + 2;

#[test]
fn a_slot_is_read_only_between_its_post_and_its_release() {
    check(Some(3), || {
        let (links, mut outbox, [mut receiver]) = connect();
        let links = Arc::new(links);
        let peer = spawn(&links, move |links| {
            (1..=MESSAGES).for_each(|value| spin_until(|| links.try_receive(0, &mut receiver, value)));
        });
        for value in 1..=MESSAGES {
            spin_until(|| outbox.has_room(&links, 0));
            outbox.send(&links, value);
        }
        join([peer]);
    });
}

#[test]
fn a_reply_frees_the_slots_that_its_sender_had_released_and_no_others() {
    check(Some(3), || {
        let (links, mut outbox, [mut receiver]) = connect();
        let (back, mut replier, mut replies) = edge::after(START);
        let shared = Arc::new((links, back));
        let peer = spawn(&shared, move |(links, back)| {
            for value in 1..=MESSAGES {
                spin_until(|| links.try_receive(0, &mut receiver, value));
                if value <= MESSAGES - DEPTH as u64 {
                    replier.post(back, [0; 4], &receiver);
                }
            }
        });
        let (links, back) = &*shared;
        for value in 1..=MESSAGES {
            // `released` is never read, so all room comes from replies.
            if !outbox.senders[0].has_room() {
                spin_until(|| replies.peek(back).inspect(|&released| outbox.acknowledge(0, released)).is_some());
                replies.release(back);
            }
            outbox.send(links, value);
        }
        join([peer]);
    });
}

#[test]
fn a_reply_that_is_older_than_a_poll_frees_nothing_again() {
    check(None, || {
        let (links, mut outbox, [mut receiver]) = connect();
        let (back, mut replier, replies) = edge::after(START);
        (1..=3).for_each(|value| _ = outbox.send(&links, value));
        let shared = Arc::new((links, back));
        let peer = spawn(&shared, move |(links, back)| {
            assert!(links.try_receive(0, &mut receiver, 1));
            replier.post(back, [0; 4], &receiver);
            (2..=3).for_each(|value| assert!(links.try_receive(0, &mut receiver, value)));
        });
        let (links, back) = &*shared;
        outbox.refresh(links, 0);
        let outstanding = outbox.senders[0].outstanding().len();
        replies.peek(back).inspect(|&released| outbox.acknowledge(0, released));
        assert!(outbox.senders[0].outstanding().len() <= outstanding);
        outbox.send(links, 4);
        join([peer]);
    });
}

#[test]
fn a_slot_with_two_readers_is_rewritten_only_after_both_have_released_it() {
    static WAS_REWRITTEN: std::sync::Once = std::sync::Once::new();
    check(None, || {
        let (links, mut outbox, [first, second]) = connect();
        let links = Arc::new(links);
        // Each looks once: two threads that spin could yield to each other for ever.
        let peers = [(0, first), (1, second)]
            .map(|(peer, mut receiver)| spawn(&links, move |links| _ = links.try_receive(peer, &mut receiver, 1)));
        let slot = outbox.send(&links, 1);
        thread::yield_now();
        (0..2).for_each(|peer| outbox.refresh(&links, peer));
        if outbox.send(&links, 2) == slot {
            WAS_REWRITTEN.call_once(|| ());
        }
        join(peers);
    });
    assert!(WAS_REWRITTEN.is_completed());
}

#[test]
fn a_receiver_that_sleeps_is_woken_by_each_message() {
    check(Some(3), || {
        let (links, mut outbox, [mut receiver]) = connect();
        let shared = Arc::new((links, Bell::default()));
        let peer = spawn(&shared, move |(links, bell)| {
            for value in 1..=2 {
                outbox.send(links, value);
                Bell::ring([bell]);
            }
        });
        let (links, bell) = &*shared;
        (1..=2).for_each(|value| sleep_until(bell, || links.try_receive(0, &mut receiver, value)));
        join([peer]);
    });
}

#[test]
fn a_sender_that_sleeps_is_woken_by_each_release() {
    check(Some(3), || {
        let (links, mut outbox, [mut receiver]) = connect();
        (1..=DEPTH as u64).for_each(|value| _ = outbox.send(&links, value));
        let shared = Arc::new((links, Bell::default()));
        let peer = spawn(&shared, move |(links, bell)| {
            for value in 1..=MESSAGES - DEPTH as u64 {
                assert!(links.try_receive(0, &mut receiver, value));
                Bell::ring([bell]);
            }
        });
        let (links, bell) = &*shared;
        for value in DEPTH as u64 + 1..=MESSAGES {
            sleep_until(bell, || outbox.has_room(links, 0));
            outbox.send(links, value);
        }
        join([peer]);
    });
}

#[test]
fn a_refused_message_is_read_only_as_it_was_amended() {
    check(None, || {
        let (links, mut outbox, [mut receiver]) = connect();
        outbox.senders[0].post(&links.edges[0], [0; 4], &Receiver::default());
        let links = Arc::new(links);
        let peer = spawn(&links, move |links| {
            let edge = &links.edges[0];
            assert_eq!(receiver.open(edge).0, [0; 4]);
            edge.refuse();
            spin_until(|| !edge.has_refused());
            assert_eq!((receiver.open(edge).0, links.slots[0].read()), ([1; 4], 1));
            receiver.release(edge);
        });
        let edge = &links.edges[0];
        spin_until(|| edge.has_refused());
        links.slots[0].write(1);
        outbox.senders[0].outstanding().for_each(|position| edge.amend(position, |header| header.map(|word| word + 1)));
        edge.answer_refusal();
        join([peer]);
    });
}

/// News that orders nothing, so that the bell must do it all.
#[derive(Default)]
struct Flag(AtomicU32);

impl Flag {
    fn raise(&self, bell: &Bell) {
        self.0.store(1, Relaxed);
        Bell::ring([bell]);
    }

    fn wait(&self, bell: &Bell) {
        sleep_until(bell, || self.0.load(Relaxed) == 1);
    }
}

#[test]
fn one_ring_wakes_both_sleepers() {
    check(Some(3), || {
        let shared = Arc::<(Flag, Bell)>::default();
        let sleepers = [(); 2].map(|()| spawn(&shared, |(flag, bell)| flag.wait(bell)));
        shared.0.raise(&shared.1);
        join(sleepers);
    });
}

#[test]
fn a_sleeper_does_not_miss_its_ring_when_another_arms_the_bell_again() {
    check(Some(3), || {
        let shared = Arc::<([Flag; 2], Bell)>::default();
        let first = spawn(&shared, |([asked, answered], bell)| {
            asked.wait(bell);
            answered.raise(bell);
        });
        let second = spawn(&shared, |([_, answered], bell)| answered.wait(bell));
        shared.0[0].raise(&shared.1);
        join([first, second]);
    });
}

#[test]
fn a_sleeper_gets_the_news_of_both_ringers() {
    check(Some(3), || {
        let shared = Arc::<([Flag; 2], Bell)>::default();
        let ringers = [0, 1].map(|ringer| spawn(&shared, move |(flags, bell)| flags[ringer].raise(bell)));
        shared.0.iter().for_each(|flag| flag.wait(&shared.1));
        join(ringers);
    });
}

/// The failure flag, with the orderings of `Health`.
#[derive(Default)]
struct Failure(AtomicU32);

impl Failure {
    fn announce(&self) {
        let _ = self.0.compare_exchange(0, 1, AcqRel, Acquire);
    }

    fn has_stopped(&self) -> bool {
        self.0.load(Acquire) != 0
    }
}

#[test]
fn a_failure_wakes_every_rank() {
    check(Some(3), || {
        let shared = Arc::<(Failure, [Bell; 2])>::default();
        let ranks = [0, 1]
            .map(|rank| spawn(&shared, move |(failure, bells)| sleep_until(&bells[rank], || failure.has_stopped())));
        shared.0.announce();
        Bell::ring(&shared.1);
        join(ranks);
    });
}

/// A buffer that one rank has lent to another in its process.
#[derive(Default)]
struct Loan {
    edge: Edge,
    buffer: Memory,
    failure: Failure,
}

impl Loan {
    /// Reads two chunks, as `Chunk::compute_while_lent` does.
    fn borrow(&self) {
        for _ in 0..2 {
            self.edge.start_borrowing();
            if !self.failure.has_stopped() {
                assert_eq!(self.buffer.read(), 0);
            }
            self.edge.stop_borrowing();
        }
    }

    /// Does what `SharedMemory::await_borrowers` does, and then what the caller may do.
    fn recall(&self) {
        spin_until(|| !self.edge.is_borrowing());
        self.buffer.write(1);
    }
}

#[test]
fn a_lender_that_fails_has_its_buffer_to_itself_after_the_recall() {
    check(None, || {
        let loan = Arc::<Loan>::default();
        let borrower = spawn(&loan, Loan::borrow);
        loan.failure.announce();
        loan.recall();
        join([borrower]);
    });
}

#[test]
fn a_lender_that_sees_a_third_rank_fail_has_its_buffer_to_itself_after_the_recall() {
    check(None, || {
        let loan = Arc::<Loan>::default();
        let lender = spawn(&loan, |loan| {
            if loan.failure.has_stopped() {
                loan.recall();
            }
        });
        let borrower = spawn(&loan, Loan::borrow);
        loan.failure.announce();
        join([lender, borrower]);
    });
}
