//! A thread for each rank that connects its ports on demand, tells other hosts when it fails or leaves, answers those
//! who ask how it is, and rings its bell when a socket that it sleeps on is ready.
//!
//! Two ranks that deal with each other, or are neighbours in the overlay, have a *trunk* for such news, and one socket
//! for each port in use. Either may open the trunk. The lower rank opens all the others, so none is connected twice.

mod hearing;
mod inquiry;
mod lingering;
mod operator;
#[cfg(test)]
mod tests;
mod trunk;

use std::collections::{BTreeSet, HashMap};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;

use self::operator::Operator;
use self::trunk::Word;
use super::{Claim, Dial, Directory, Endpoint, Key, Reached, Socket, Unreached};
use crate::health::{Answer, Health, Herald, News};
use crate::link::{Bell, Port};
use crate::sync::lock;
use crate::{Error, Result, background};

const THREAD_NAME: &str = "oxccl-network";
/// How long a rank waits for its news to be sent. An abort has a diagnosis, two pieces of news, and a second in all.
const NEWS_TIMEOUT: Duration = Duration::from_millis(250);

/// Ends its thread, and closes every connection, when dropped.
pub(crate) struct Switchboard {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    health: Arc<Health>,
    key: Key,
    endpoints: Mutex<Vec<Endpoint>>,
    desk: Mutex<Desk>,
    told: Condvar,
    /// Wakes the thread to look at the desk.
    buzzer: OwnedFd,
    /// The descriptors that the rank sleeps on.
    watched: OwnedFd,
}

/// What the rank and the thread leave for each other.
#[derive(Default)]
struct Desk {
    /// By peer and channel.
    ports: HashMap<(usize, usize), Progress>,
    /// The ports that have just been asked for, and the peers whose sockets have just broken.
    wishes: Vec<(usize, usize)>,
    broken: Vec<usize>,
    /// The peers that are to be asked for a bulletin.
    questions: BTreeSet<usize>,
    /// The peers whose trunk is being dialled, while nothing has taken the call.
    unreached: HashMap<usize, Unreached>,
    /// All news so far, how much of it has been sent, and until when the rest is waited for.
    news: Vec<News>,
    told: usize,
    due: Option<Instant>,
    closing: bool,
}

enum Progress {
    Wanted,
    /// The peer may already have its end, and be sending.
    Dialling,
    Connected(Arc<Socket>),
}

impl Desk {
    /// Says whether that is new.
    fn note_dialling(&mut self, peer: usize, channel: usize) -> bool {
        let progress = self.ports.entry((peer, channel)).or_insert(Progress::Wanted);
        let is_new = matches!(progress, Progress::Wanted);
        if is_new {
            *progress = Progress::Dialling;
        }
        is_new
    }
}

impl Switchboard {
    pub(crate) fn start(Directory { listener, endpoints }: Directory, key: Key, health: &Arc<Health>) -> Result<Self> {
        let refused = Error::system::<Errno>("set up the network's thread");
        let shared = Arc::new(Shared {
            health: Arc::clone(health),
            key,
            endpoints: Mutex::new(endpoints),
            desk: Mutex::default(),
            told: Condvar::new(),
            buzzer: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(&refused)?,
            watched: epoll::create(epoll::CreateFlags::CLOEXEC).map_err(&refused)?,
        });
        health.appoint(Arc::<Shared>::downgrade(&shared));
        let operator = Operator::new(Arc::clone(&shared), listener);
        let thread = background::spawn(THREAD_NAME, move || operator.serve());
        let thread = thread.map_err(Error::system("start the network's thread"))?;
        Ok(Self { shared, thread: Some(thread) })
    }

    #[inline]
    pub(crate) fn rank(&self) -> usize {
        self.shared.health.rank
    }

    /// The socket of `port`, if it is connected. If not, `dial` has it connected, and the bell rung then.
    pub(crate) fn socket(&self, port: Port, dial: bool) -> Option<Arc<Socket>> {
        let (mut desk, key) = (self.shared.desk(), (port.peer, port.channel()));
        match desk.ports.get(&key) {
            Some(Progress::Connected(socket)) => return Some(Arc::clone(socket)),
            None if dial => {
                desk.ports.insert(key, Progress::Wanted);
                desk.wishes.push(key);
                self.shared.buzz();
            }
            _ => {}
        }
        None
    }

    /// Whether the peer may have had a socket for `port`. If not, it has sent nothing there.
    pub(crate) fn may_deliver(&self, port: Port) -> bool {
        !matches!(self.shared.desk().ports.get(&(port.peer, port.channel())), None | Some(Progress::Wanted))
    }

    /// A connection to `peer` has ended. Unless its goodbye follows soon, it counts as lost.
    pub(crate) fn report_broken(&self, peer: usize) {
        self.shared.desk().broken.push(peer);
        self.shared.buzz();
    }

    /// Rings the rank's bell once, when `file` has one of `events`, which it may have already.
    pub(crate) fn watch(&self, file: BorrowedFd, events: EventFlags) {
        let (watched, data, events) = (&self.shared.watched, EventData::new_u64(0), events | EventFlags::ONESHOT);
        if epoll::modify(watched, file, data, events).or_else(|_| epoll::add(watched, file, data, events)).is_err() {
            // Short of memory: the rank has to poll.
            self.shared.ring();
        }
    }
}

impl Drop for Switchboard {
    fn drop(&mut self) {
        self.shared.linger();
        self.shared.desk().closing = true;
        self.shared.buzz();
        // The thread itself may be the last to let go of the executor, having just logged a failure.
        if let Some(thread) = self.thread.take().filter(|own| own.thread().id() != thread::current().id()) {
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn desk(&self) -> MutexGuard<'_, Desk> {
        lock(&self.desk)
    }

    fn dial(&self, peer: usize, channel: usize) -> Dial {
        let claim = Claim::new(self.health.rank, self.health.ranks, channel as u64);
        Dial::new(&lock(&self.endpoints)[peer], self.key, claim, peer).heeding_refusals()
    }

    /// Takes the socket of a dial that got through, and has later ones try only its address.
    fn settle(&self, peer: usize, reached: Reached) -> Socket {
        if let Some(address) = reached.address {
            lock(&self.endpoints)[peer].settle_on(address);
        }
        reached.socket
    }

    fn bulletin(&self) -> Word {
        Word::Bulletin(Box::new(self.health.bulletin()))
    }

    fn buzz(&self) {
        // Fails only if the counter is full, and then the thread has been buzzed.
        let _ = rustix::io::write(&self.buzzer, &1u64.to_ne_bytes());
    }

    fn ring(&self) {
        Bell::ring([self.health.bell()]);
    }
}

impl Herald for Shared {
    fn tell(&self, news: News) {
        let mut desk = self.desk();
        desk.news.push(news);
        desk.due = Some(Instant::now() + NEWS_TIMEOUT);
        self.buzz();
    }

    fn flush(&self) {
        if thread::current().name() != Some(THREAD_NAME) {
            let desk = self.desk();
            let left = desk.due.map_or(Duration::ZERO, |due| due.saturating_duration_since(Instant::now()));
            drop(self.told.wait_timeout_while(desk, left, |desk| desk.told < desk.news.len() && !desk.closing));
        }
    }

    fn ask(&self, peer: usize) {
        if self.desk().questions.insert(peer) {
            self.buzz();
        }
    }

    fn inquire(&self, ranks: &[usize], deadline: Instant) -> Vec<Answer> {
        self.ask_around(ranks, deadline)
    }

    fn trouble_calling(&self, peer: usize) -> Option<String> {
        self.desk().unreached.get(&peer).map(Unreached::to_string)
    }
}
