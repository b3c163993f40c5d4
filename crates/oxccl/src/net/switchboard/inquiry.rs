//! Asking many ranks how they are, a few at a time, over connections that are not kept.

use std::collections::VecDeque;
use std::task::Poll;
use std::time::Instant;

use rustix::event::PollFlags;

use super::Shared;
use super::trunk::INQUIRY;
use crate::health::{Answer, Departure, Herald, Presence};
use crate::net::{Connection, Dial, Interests, Wire};

const AT_ONCE: usize = 16;

impl Wire for Answer {}

/// A question `about` one rank, put `to` that rank or to another that may know.
#[derive(Clone, Copy)]
struct Question {
    about: usize,
    to: usize,
}

/// A question that is being put.
pub(super) struct Line {
    question: Question,
    state: State,
}

enum State {
    Dialling(Dial),
    Open(Connection<Answer>),
}

impl Line {
    pub(super) fn open(shared: &Shared, to: usize, about: usize) -> Self {
        Self { question: Question { about, to }, state: State::Dialling(shared.dial(to, INQUIRY + about).at_once()) }
    }

    /// When to call [`Self::advance`].
    pub(super) fn interests(&self) -> Interests<'_> {
        match &self.state {
            State::Dialling(dial) => dial.interests(),
            State::Open(connection) => Interests::of([&connection.socket], PollFlags::IN),
        }
    }

    /// Once ready, with an answer or without, the line is spent.
    pub(super) fn advance(&mut self, shared: &Shared) -> Poll<Option<Answer>> {
        let (Question { about, to }, health) = (self.question, &shared.health);
        if let State::Dialling(dial) = &mut self.state {
            match std::task::ready!(dial.advance()) {
                Ok(reached) => self.state = State::Open(Connection::new(shared.settle(to, reached))),
                Err(unreached) => {
                    let presence = Presence::Gone(health.departure(about).unwrap_or(Departure::Lost));
                    let is_gone = unreached.is_refused() && about == to;
                    return Poll::Ready(is_gone.then_some(Answer { presence, bulletin: None }));
                }
            }
        }
        let State::Open(connection) = &mut self.state else { return Poll::Pending };
        let is_sound = |answer: &Answer| answer.bulletin.as_ref().is_none_or(|b| b.is_from(about, health.ranks));
        match connection.try_receive() {
            Ok(None) => Poll::Pending,
            Ok(Some((answer, _))) => Poll::Ready(Some(answer).filter(is_sound)),
            Err(_) => Poll::Ready(None),
        }
    }
}

impl Shared {
    /// A rank that does not answer may have left its last bulletin with a neighbour that does.
    pub(super) fn ask_around(&self, ranks: &[usize], deadline: Instant) -> Vec<Answer> {
        let (hosts, patience) = (&self.health.hosts, deadline.saturating_duration_since(Instant::now()));
        let direct = ranks.iter().map(|&rank| Some(Question { about: rank, to: rank }));
        let direct = direct.map(|question| question.filter(|question| self.health.ending(question.to).is_none()));
        let answers = self.put(&direct.collect::<Vec<_>>(), deadline - patience / 5);

        let mut spokesmen = vec![None; hosts.count()];
        let has_answered = |answer: &Option<Answer>| answer.as_ref().is_some_and(|a| a.presence == Presence::Answers);
        for (&rank, _) in ranks.iter().zip(&answers).filter(|(_, answer)| has_answered(answer)) {
            spokesmen[hosts.of(rank)] = Some(rank);
        }
        let indirect = ranks.iter().zip(&answers).map(|(&about, answer)| {
            spokesmen[hosts.of(about)].filter(|_| !has_answered(answer)).map(|to| Question { about, to })
        });
        let hearsay = self.put(&indirect.collect::<Vec<_>>(), deadline);

        let merge = |((&rank, own), hearsay): ((&usize, Option<Answer>), Option<Answer>)| match (own, hearsay) {
            // A refusal does not tell how a rank left.
            (Some(Answer { bulletin: None, .. }), Some(hearsay @ Answer { presence: Presence::Gone(_), .. })) => {
                hearsay
            }
            (Some(own), Some(hearsay)) => Answer { bulletin: own.bulletin.or(hearsay.bulletin), ..own },
            (Some(answer), None) | (None, Some(answer)) => answer,
            (None, None) => self.health.answer_for(rank),
        };
        ranks.iter().zip(answers).zip(hearsay).map(merge).collect()
    }

    fn put(&self, questions: &[Option<Question>], deadline: Instant) -> Vec<Option<Answer>> {
        let mut answers = vec![None; questions.len()];
        let mut queue: VecDeque<_> = questions.iter().enumerate().filter_map(|(at, q)| Some((at, (*q)?))).collect();
        let longest_turn = deadline.saturating_duration_since(Instant::now()) / 4;
        // Each with the end of its turn.
        let mut lines: Vec<(usize, Line, Instant)> = Vec::new();
        loop {
            let now = Instant::now();
            while let Some((at, question)) = queue.pop_front_if(|_| lines.len() < AT_ONCE) {
                // Silent ranks must leave time for all that are behind them.
                let turn = deadline.saturating_duration_since(now) / (1 + queue.len().div_ceil(AT_ONCE)) as u32;
                lines.push((at, Line::open(self, question.to, question.about), now + turn.min(longest_turn)));
            }
            lines.retain_mut(|(at, line, _)| line.advance(self).map(|answer| answers[*at] = answer).is_pending());
            let now = Instant::now();
            let end = |turn: Instant| if queue.is_empty() { deadline } else { turn };
            for (_, line, _) in lines.extract_if(.., |(.., turn)| end(*turn) <= now) {
                // A refusal beside a silent address takes longer to decide than an inquiry lasts. A call for a trunk
                // outlasts it, and marks the rank gone for the next one.
                if matches!(line.state, State::Dialling(dial) if dial.is_doubtful()) {
                    self.ask(line.question.to);
                }
            }
            if now >= deadline || (lines.is_empty() && queue.is_empty()) {
                return answers;
            } else if lines.len() == AT_ONCE || queue.is_empty() {
                let interests = lines.iter().map(|(_, line, _)| line.interests());
                let alarm = lines.iter().map(|(.., turn)| end(*turn)).fold(deadline, Instant::min);
                let _ = interests.fold(Interests::default(), Interests::and).wait(alarm);
            }
        }
    }
}
