//! The switchboard's thread.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::mem::{self, MaybeUninit};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFlags, Timespec, epoll};
use rustix::net::{Shutdown, shutdown};

use super::hearing::{self, Hearing};
use super::trunk::{INQUIRY, TRUNK, Trunk, Word};
use super::{Progress, Shared};
use crate::health::{Answer, Cause, Departure, News};
use crate::net::{Claim, Connection, Dial, Interests, Listener, Lobby, Socket, Unreached};

/// How long the rest of a peer's connections may take to follow the first that ends.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct Operator {
    shared: Arc<Shared>,
    lobby: Lobby,
    trunks: Vec<Trunk>,
    /// By peer and channel.
    dials: HashMap<(usize, usize), Dial>,
    /// The ports whose peer has no trunk yet.
    waiting: Vec<(usize, usize)>,
    /// The peers with a connection that has ended, and when they are given up.
    fading: Vec<(usize, Instant)>,
    /// By peer, for those that refused a call and had no trunk on which to say goodbye.
    hearings: HashMap<usize, Hearing>,
    /// What every trunk has been told.
    news: Vec<News>,
}

impl Operator {
    pub(super) fn new(shared: Arc<Shared>, listener: Listener) -> Self {
        let lobby = Lobby::new(listener, shared.key, Claim::new(shared.health.rank, shared.health.ranks, 0));
        let (trunks, dials, waiting, fading, hearings, news) = Default::default();
        Self { shared, lobby, trunks, dials, waiting, fading, hearings, news }
    }

    pub(super) fn serve(mut self) {
        let health = Arc::clone(&self.shared.health);
        let place = |rank| health.hosts.local_rank(rank);
        // A neighbour in the same place on its host has this rank for a neighbour too.
        let to_call = health.overlay().filter(|&peer| peer > health.rank || place(peer) != place(health.rank));
        to_call.for_each(|peer| self.dial(peer, TRUNK));
        loop {
            let [watched, buzzed, lobby, trunks] = self.sleep();
            if watched {
                let mut events = [MaybeUninit::uninit(); 64];
                let _ = epoll::wait(&self.shared.watched, &mut events, Some(&Timespec::default()));
                self.shared.ring();
            }
            if lobby {
                self.answer();
            }
            if trunks {
                self.listen();
            }
            if buzzed && !self.read_desk() {
                return;
            }
            self.advance_dials();
            self.advance_hearings();
            self.give_up_on_the_faded();
            self.note_told();
        }
    }

    /// Waits, and says what needs attention: the rank's descriptors, the desk, the lobby, the trunks.
    fn sleep(&self) -> [bool; 4] {
        let trunks = Interests::of(self.trunks.iter().map(|trunk| &trunk.connection.socket), PollFlags::IN);
        let lobby = self.lobby.interests();
        let (lobby_alarm, callers) = (lobby.alarm, lobby.sockets.len());
        let own = Interests::of([&self.shared.watched, &self.shared.buzzer], PollFlags::IN);
        let calls = self.dials.values().map(Dial::interests).chain(self.hearings.values().map(Hearing::interests));
        let all = calls.fold(own.and(lobby).and(trunks), Interests::and);
        // After an error nothing is ready, and this comes round again.
        let ready = all.until(self.fading.iter().map(|&(_, end)| end)).sleep().unwrap_or_default();
        let any = |first: usize, count: usize| ready.iter().skip(first).take(count).any(|&ready| ready);
        let lobby_is_due = lobby_alarm.is_some_and(|alarm| alarm <= Instant::now());
        [any(0, 1), any(1, 1), any(2, callers) || lobby_is_due, any(2 + callers, self.trunks.len())]
    }

    /// Says whether to go on.
    fn read_desk(&mut self) -> bool {
        let _ = rustix::io::read(&self.shared.buzzer, &mut [0; 8]);
        let mut desk = self.shared.desk();
        let (wishes, broken) = (mem::take(&mut desk.wishes), mem::take(&mut desk.broken));
        let questions = mem::take(&mut desk.questions);
        for news in &desk.news[self.news.len()..] {
            let words = self.words_for(news);
            self.trunks.iter().for_each(|trunk| words.iter().for_each(|word| trunk.say(word)));
            self.news.push(news.clone());
        }
        if self.has_left() {
            // What was sent still arrives, and then peers can tell that it was all.
            for progress in desk.ports.values() {
                if let Progress::Connected(socket) = progress {
                    let _ = shutdown(socket, Shutdown::Write);
                }
            }
        }
        let closing = desk.closing;
        drop(desk);
        questions.into_iter().for_each(|peer| self.ask(peer));
        wishes.into_iter().for_each(|(peer, channel)| self.pursue(peer, channel));
        self.fading.extend(broken.into_iter().map(|peer| (peer, Instant::now() + GRACE)));
        !closing
    }

    /// A goodbye comes with the rank's last calls, since it may have left because one of them differed.
    fn words_for(&self, news: &News) -> Vec<Word> {
        let last = matches!(news, News::Left(_)).then(|| self.shared.bulletin());
        last.into_iter().chain([Word::News(news.clone())]).collect()
    }

    /// News has been sent once the trunks that are on their way have had it too.
    fn note_told(&self) {
        let mut desk = self.shared.desk();
        if desk.told < self.news.len() && self.dials.keys().all(|&(_, channel)| channel != TRUNK) {
            desk.told = self.news.len();
            self.shared.told.notify_all();
        }
    }

    fn has_left(&self) -> bool {
        self.news.iter().any(|news| matches!(news, News::Left(_)))
    }

    fn ask(&mut self, peer: usize) {
        match self.trunks.iter_mut().find(|trunk| trunk.peer == peer) {
            Some(trunk) => trunk.ask(),
            None if self.shared.health.is_gone(peer) => {}
            None => self.dial(peer, TRUNK),
        }
    }

    /// Takes the next step towards a socket for a port.
    fn pursue(&mut self, peer: usize, channel: usize) {
        if self.shared.health.is_gone(peer) || self.has_left() {
            return;
        }
        match self.trunks.iter().find(|trunk| trunk.peer == peer) {
            None => {
                self.waiting.push((peer, channel));
                self.dial(peer, TRUNK);
            }
            Some(trunk) if peer < self.shared.health.rank => trunk.say(&Word::Want(channel)),
            Some(_) if self.shared.desk().note_dialling(peer, channel) => self.dial(peer, channel),
            Some(_) => {}
        }
    }

    fn dial(&mut self, peer: usize, channel: usize) {
        self.dials.entry((peer, channel)).or_insert_with(|| self.shared.dial(peer, channel));
    }

    fn advance_dials(&mut self) {
        let mut ended = Vec::new();
        self.dials.retain(|&port, dial| dial.advance().map(|outcome| ended.push((port, outcome))).is_pending());
        let unreached = self.dials.iter().filter(|((_, channel), dial)| *channel == TRUNK && !dial.is_connected());
        self.shared.desk().unreached = unreached.map(|(&(peer, _), dial)| (peer, dial.so_far())).collect();
        for ((peer, channel), outcome) in ended {
            match outcome {
                Ok(reached) => self.adopt(peer, channel, self.shared.settle(peer, reached), true),
                Err(unreached) => self.miss(peer, channel, &unreached),
            }
        }
    }

    fn advance_hearings(&mut self) {
        let shared = &self.shared;
        self.hearings.retain(|&peer, hearing| {
            hearing.advance(shared).map(|how| shared.health.hear(peer, News::Left(how))).is_pending()
        });
    }

    fn answer(&mut self) {
        let (shared, mut proved) = (Arc::clone(&self.shared), Vec::new());
        // The desk stays locked from before a caller is admitted, after which it may send and leave, until its port is
        // marked.
        let (health, mut desk) = (&shared.health, shared.desk());
        let served = self.lobby.serve(&mut proved);
        // The lobby has checked the rest of each claim.
        let is_port = |claim: &Claim| claim.word < TRUNK as u64;
        proved.retain(|(claim, _)| {
            claim.word < (INQUIRY + health.ranks) as u64 && (!is_port(claim) || claim.rank < health.rank)
        });
        for (claim, _) in proved.iter().filter(|(claim, _)| is_port(claim)) {
            desk.note_dialling(claim.rank, claim.word as usize);
        }
        drop(desk);
        proved.into_iter().for_each(|(claim, socket)| self.adopt(claim.rank, claim.word as usize, socket, false));
        if let Err(errno) = served {
            self.lobby.paused = true;
            let reason = format!("{}; check `ulimit -n`", std::io::Error::from(errno));
            health.fail(Cause::Unreachable { peer: health.rank, reason });
        }
    }

    /// Takes a connection that has been proved.
    fn adopt(&mut self, peer: usize, channel: usize, socket: Socket, is_own: bool) {
        if let Some(rank) = channel.checked_sub(INQUIRY) {
            // The caller finds out if this fails.
            let _ = Connection::<Answer>::new(socket).send(&self.shared.health.answer_for(rank), &[], Instant::now());
            return;
        } else if channel != TRUNK {
            if self.has_left() {
                let _ = shutdown(&socket, Shutdown::Write);
            }
            let mut desk = self.shared.desk();
            if let Some(progress @ Progress::Dialling) = desk.ports.get_mut(&(peer, channel)) {
                *progress = Progress::Connected(Arc::new(socket));
            }
            drop(desk);
            return self.shared.ring();
        }
        let trunk = Trunk::new(peer, socket, is_own);
        self.news.iter().flat_map(|news| self.words_for(news)).for_each(|word| trunk.say(&word));
        self.trunks.push(trunk);
        let has_two = self.trunks.iter().filter(|trunk| trunk.peer == peer).count() > 1;
        if has_two && peer < self.shared.health.rank {
            let own = self.trunks.extract_if(.., |trunk| trunk.peer == peer && trunk.is_own);
            own.for_each(|trunk| trunk.say(&Word::Redundant));
        }
        let ready: Vec<_> = self.waiting.extract_if(.., |port| port.0 == peer).collect();
        ready.into_iter().for_each(|(peer, channel)| self.pursue(peer, channel));
    }

    /// A dial has failed.
    fn miss(&mut self, peer: usize, channel: usize, unreached: &Unreached) {
        let health = &self.shared.health;
        if let Some(progress) = self.shared.desk().ports.get_mut(&(peer, channel)) {
            *progress = Progress::Wanted;
        }
        let has_trunk = self.trunks.iter().any(|trunk| trunk.peer == peer);
        match unreached.is_refused() {
            _ if health.is_gone(peer) || (channel == TRUNK && has_trunk) => self.shared.ring(),
            // Its goodbye, or the end of its trunk, is on the way.
            true if has_trunk => self.fading.push((peer, Instant::now() + GRACE)),
            true => {
                health.log.info(format_args!("rank {peer} no longer listens: {unreached}"));
                let has_room = self.hearings.len() < hearing::AT_ONCE;
                match self.hearings.entry(peer) {
                    Entry::Occupied(_) => {}
                    Entry::Vacant(place) if has_room => _ = place.insert(Hearing::open(&self.shared, peer)),
                    Entry::Vacant(_) => health.hear(peer, News::Left(Departure::Lost)),
                }
            }
            false if channel == TRUNK && self.waiting.iter().all(|port| port.0 != peer) => {}
            false => _ = health.fail(Cause::Unreachable { peer, reason: unreached.to_string() }),
        }
    }

    fn listen(&mut self) {
        let mut heard = Vec::new();
        self.trunks.retain_mut(|trunk| {
            loop {
                match trunk.connection.try_receive() {
                    Ok(None) => return true,
                    Ok(Some((Word::Redundant, _))) => return false,
                    Ok(Some((Word::Ask, _))) => trunk.say(&self.shared.bulletin()),
                    Ok(Some((Word::Bulletin(bulletin), _))) => {
                        trunk.is_asked = false;
                        self.shared.health.hear_bulletin(trunk.peer, *bulletin);
                        heard.extend(trunk.held.take().map(|news| (trunk.peer, Some(Word::News(news)))));
                    }
                    Ok(Some((Word::News(news), _))) if news.rests_on_silence() => {
                        trunk.held = Some(news);
                        trunk.ask();
                    }
                    Ok(Some((word, _))) => heard.push((trunk.peer, Some(word))),
                    Err(_) => {
                        // A rank that has failed may exit at once, and must not be taken for the first cause.
                        heard.extend(trunk.held.take().map(|news| (trunk.peer, Some(Word::News(news)))));
                        heard.push((trunk.peer, None));
                        return false;
                    }
                }
            }
        });
        for (peer, word) in heard {
            match word {
                Some(Word::Want(channel)) if peer > self.shared.health.rank => self.pursue(peer, channel),
                Some(Word::News(news)) => self.shared.health.hear(peer, news),
                Some(_) => {}
                // Of two trunks one is dropped, and the word that says so may be lost in its reset.
                None if self.trunks.iter().any(|trunk| trunk.peer == peer)
                    || self.dials.contains_key(&(peer, TRUNK)) => {}
                None => {
                    self.shared.health.hear(peer, News::Left(Departure::Lost));
                    self.fading.push((peer, Instant::now() + GRACE));
                }
            }
        }
    }

    /// Calls to a peer that is gone could otherwise last as long as TCP's own patience.
    fn give_up_on_the_faded(&mut self) {
        for (peer, _) in self.fading.extract_if(.., |&mut (_, end)| end <= Instant::now()) {
            for (port, _) in self.dials.extract_if(|port, _| port.0 == peer) {
                self.shared.desk().ports.entry(port).and_modify(|progress| *progress = Progress::Wanted);
            }
            self.shared.health.hear(peer, News::Left(Departure::Lost));
        }
    }
}
