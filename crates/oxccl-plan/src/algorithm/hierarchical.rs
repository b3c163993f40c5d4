//! One pattern inside hosts and one across them.
//!
//! The slices are dealt to *rails*. A rail has one *carrier* on every host: a host folds each slice to its
//! carrier, the carriers fold and spread it among themselves, and each spreads it at home. With a rail for
//! every rank of the largest host, all ranks carry a share. A smaller host's ranks take several rails in turn.
//!
//! The cost is that of the pattern inside, plus that of the pattern across, for which a host's port carries
//! what a single rank would. A single host has no inside: its ranks run the pattern across.

use super::draft::Draft;
use super::load::{Cargo, Demand, Load};
use super::pattern::Pattern;
use super::team::{Folding, Team};
use crate::Action::{CloseHost, Finish, Fold, Partial};
use crate::Kind::*;
use crate::slow::SlowHosts;
use crate::{Divides, Hosts, Kind, Needs, Plan};

#[derive(Clone, Copy)]
pub(super) struct Hierarchy {
    pub inside: Pattern,
    pub across: Pattern,
    /// Whether a call without shares is cut for all ranks to carry, or left whole to one rank of each host.
    pub shared: bool,
}

/// How a call is cut.
#[derive(Clone, Copy)]
struct Rails {
    count: usize,
    /// The most slices on one. Each has another owner among the rail's carriers.
    parts: usize,
    slices: usize,
}

impl Hierarchy {
    fn is_pairwise(self) -> bool {
        self.inside.is_pairwise() && self.across.is_pairwise()
    }

    fn rails(self, kind: Kind, hosts: &Hosts) -> Rails {
        let (size, largest) = if hosts.count() == 1 { (hosts.ranks(), 1) } else { (hosts.count(), hosts.largest()) };
        if kind.has_shares() {
            return Rails { count: largest, parts: size, slices: hosts.ranks() };
        }
        let (count, parts) = (if self.shared && kind != Barrier { largest } else { 1 }, self.across.parts(kind, size));
        Rails { count, parts, slices: count * parts }
    }

    /// The hosts that are kept at the leaves. In a call with shares, a leaf would have as much to move as any.
    fn slow(self, kind: Kind, hosts: &Hosts) -> &SlowHosts {
        if self.across.has_leaves() && !kind.has_shares() { &hosts.slow } else { SlowHosts::NONE }
    }

    pub(super) fn plan(self, kind: Kind, rank: usize, hosts: &Hosts, root: usize) -> Plan {
        let (rails, needs) = (self.rails(kind, hosts), self.demand(kind, hosts, 1).needs);
        let apart = (hosts.count() == 1).then(|| Hosts::new(0..hosts.ranks()));
        let draft = Draft::new(rank, rails.slices, (kind == Broadcast).then_some(root));
        let root = kind.has_root().then_some(root);
        let (slow, seats) = (self.slow(kind, hosts), apart.as_ref().unwrap_or(hosts));
        let home =
            if self.inside == Pattern::Ring { seats.ring(seats.of(rank)) } else { seats.members(seats.of(rank)) };
        let home = Team::of(home, rank);
        let mut part = Part { kind, rank, root, hosts: seats, home, slow, across: self.across, rails, draft };
        self.compose(&mut part);

        let (is_alone, mut draft) = (home.size() == 1, part.draft);
        let is_kept = |&slice: &usize| kind == AllReduce || !kind.reduces() || root.unwrap_or(slice) == rank;
        (0..rails.slices).filter(is_kept).for_each(|slice| draft.keep(slice, slice));
        let divides = match kind.reduces() && self.is_pairwise() && hosts.count() > 1 {
            true if is_alone => Divides::OnInput,
            true => Divides::AtCloseHost,
            false => Divides::AtFinish,
        };
        // Nothing tells such a rank when its partners have read its input.
        let lends_in_place = !(is_alone && matches!(kind, AllReduce | Barrier) && self.across.exchanges());
        Plan { lends_in_place, divides, needs, ..Plan::plain(rails.slices, draft.finish(needs.bundle), needs.peers) }
    }

    fn compose(self, part: &mut Part) {
        let Self { inside, across, .. } = self;
        let (early, close) = if self.is_pairwise() { (Partial, CloseHost) } else { (Fold, Fold) };
        let (at_home, abroad) = (Folding { early, last: close }, Folding { early, last: Finish });
        let fold_inside = |draft: &mut Draft, team: Team, to, slice| inside.fold(draft, team, to, slice, at_home);
        let fold_across = |draft: &mut Draft, team: Team, to, slice| across.fold(draft, team, to, slice, abroad);
        let spread_across = |draft: &mut Draft, team: Team, from, slice| across.spread(draft, team, from, slice);
        let spread_inside = |draft: &mut Draft, team: Team, from, slice| inside.spread(draft, team, from, slice);
        let host = part.root.map_or(0, |root| part.hosts.of(root));
        let root_at_home = part.root.filter(|_| host == part.hosts.of(part.rank)).map(|root| part.home.place_of(root));

        match part.kind {
            // A barrier is an all-reduce of nothing.
            AllReduce | Barrier => {
                part.inside(fold_inside);
                if across.exchanges() {
                    part.across(|draft, team, _, slice| across.exchange(draft, team, slice, abroad));
                } else {
                    part.across(fold_across);
                    part.across(spread_across);
                }
                part.inside(spread_inside);
            }
            Reduce => {
                part.inside(fold_inside);
                part.across(fold_across);
                part.across(|draft, team, owner, slice| across.route(draft, team, (owner, host), slice));
                if let Some(seat) = root_at_home {
                    part.inside(|draft, team, carrier, slice| inside.route(draft, team, (carrier, seat), slice));
                }
            }
            Broadcast => {
                if let Some(seat) = root_at_home {
                    part.inside(|draft, team, carrier, slice| inside.route(draft, team, (seat, carrier), slice));
                }
                part.across(|draft, team, owner, slice| across.route(draft, team, (host, owner), slice));
                part.across(spread_across);
                part.inside(spread_inside);
            }
            ReduceScatter | ReduceScatterV => {
                part.inside(fold_inside);
                part.across(fold_across);
            }
            _ => {
                part.across(spread_across);
                part.inside(spread_inside);
            }
        }
    }

    /// That of [`plan`](Self::plan), for a type with this `widening`.
    pub(super) fn demand(self, kind: Kind, hosts: &Hosts, widening: usize) -> Demand {
        let Rails { count: rails, parts, slices } = self.rails(kind, hosts);
        let (size, sizes) = if hosts.count() == 1 { (hosts.ranks(), &[1][..]) } else { (hosts.count(), hosts.sizes()) };
        let widening = if self.is_pairwise() { widening } else { 1 };

        let at_home =
            |size: usize| Cargo { size, owners: rails.min(size), each: rails.div_ceil(size) * parts, widening };
        let homes = sizes.iter().filter(|&&size| size > 1).map(|&size| load(self.inside, kind, at_home(size), false));
        let inside = homes.fold(Load::default(), Load::or);

        let rail = load(self.across, kind, Cargo { size, owners: parts, each: 1, widening }, self.across.exchanges());
        let (rail, through_slow) = spare(self.slow(kind, hosts), self.across, rail, parts);
        // A rank runs its rails one after another, but all of a host's rails share its port.
        let turns = rails.div_ceil(sizes[0]);
        let (steps, messages, peers) = (rail.steps * turns, rail.messages * turns, rail.peers.min(size - 1) * turns);
        let (path, inbound, outbound) = (rail.path * rails, rail.inbound * rails, rail.outbound * rails);
        let across = Load { steps, path, messages, inbound, outbound, peers, ..rail };

        let largest = sizes[sizes.len() - 1];
        let held = if self.inside == Pattern::Tree { slices } else { slices.min(turns * parts) };
        let has_partials = (!self.inside.is_direct() && largest > 2) || (!self.across.is_direct() && size > 2);
        let needs = Needs {
            bundle: inside.bundle.max(across.bundle),
            // A phase may read one register of a slice while it fills another.
            scratch: 2 * held,
            peers: (inside.peers.min(largest - 1) + across.peers).min(hosts.ranks() - 1),
            wide: (kind.reduces() || kind == Barrier) && self.is_pairwise() && has_partials,
        };
        match hosts.count() {
            1 => Demand::new(slices, needs, across, inside),
            _ => Demand { slices, needs, inside, across, through_slow: through_slow * rails },
        }
    }
}

/// The load of a `rail` of so many `parts` once the `slow` hosts are its leaves, and the data through one of those.
fn spare(slow: &SlowHosts, pattern: Pattern, rail: Load, parts: usize) -> (Load, usize) {
    let busiest = rail.busiest();
    if slow.is_empty() {
        return (rail, busiest);
    }
    // A host that stands in takes over the slow one's peers, and its share of the interior.
    let (peers, height, more) = match pattern {
        Pattern::Tree => (rail.peers + 1, slow.height, 0),
        Pattern::DoubleTree => (rail.peers + 2, 0, busiest / 2),
        _ => (rail.peers << slow.detours, slow.height, busiest.min(2 * parts) / 2),
    };
    let load = Load { peers, inbound: rail.inbound + more, outbound: rail.outbound + more, ..rail };
    (load, busiest.min((height + 1) * parts))
}

/// All that one team does for a call.
fn load(pattern: Pattern, kind: Kind, cargo: Cargo, exchanges: bool) -> Load {
    let load = match kind {
        AllReduce | Barrier if exchanges => pattern.exchange_load(cargo),
        AllReduce | Barrier => pattern.fold_load(cargo).and_back(pattern.spread_load(cargo)),
        Reduce => pattern.fold_load(cargo).then(pattern.route_load(cargo)),
        Broadcast => pattern.route_load(cargo).reversed().then(pattern.spread_load(cargo)),
        ReduceScatter | ReduceScatterV => pattern.fold_load(cargo),
        _ => pattern.spread_load(cargo),
    };
    match pattern {
        _ if kind.is_uneven() => load.unbundled(),
        // The root and the owners are different places, and each has every slice's worth once.
        Pattern::DirectSliced if kind.has_root() => Load { inbound: cargo.slices(), outbound: cargo.slices(), ..load },
        _ => load,
    }
}

/// One rank's part in a call.
struct Part<'a> {
    kind: Kind,
    rank: usize,
    root: Option<usize>,
    hosts: &'a Hosts,
    /// This rank's host, in the order of the pattern inside.
    home: Team<'a>,
    slow: &'a SlowHosts,
    across: Pattern,
    rails: Rails,
    draft: Draft,
}

impl Part<'_> {
    /// The rail of `slice`, and the host that owns it. A share is on a rail that its own rank carries.
    fn seat(&self, slice: usize) -> (usize, usize) {
        let (parts, root) = (self.rails.parts, self.root.map(|root| self.hosts.of(root)));
        match self.kind.has_shares() {
            true => (self.hosts.local_rank(slice), self.hosts.of(slice)),
            false => (slice / parts, self.across.owner(slice % parts, self.hosts.count(), root, self.slow)),
        }
    }

    /// The place on `host` of the carrier of `rail`. A root carries the first.
    fn carrier(&self, host: usize, rail: usize) -> usize {
        let first = self.root.filter(|&root| self.hosts.of(root) == host).map_or(0, |root| self.hosts.local_rank(root));
        (first + rail) % self.hosts.members(host).len()
    }

    /// Runs `stage` over this rank's host for every slice, with the place of its carrier.
    fn inside(&mut self, stage: impl Fn(&mut Draft, Team, usize, usize)) {
        let (team, host) = (self.home, self.hosts.of(self.rank));
        let mut places = vec![0; team.size()];
        team.ranks.iter().enumerate().for_each(|(place, &rank)| places[self.hosts.local_rank(rank)] = place);
        self.draft.next_stage();
        for slice in (0..self.rails.slices).filter(|_| team.size() > 1) {
            let carrier = places[self.carrier(host, self.seat(slice).0)];
            stage(&mut self.draft, team, carrier, slice);
        }
    }

    /// Runs `stage` over each rail that this rank carries for every slice on it, with the place of its owner.
    fn across(&mut self, stage: impl Fn(&mut Draft, Team, usize, usize)) {
        let (hosts, place) = (self.hosts, self.hosts.of(self.rank));
        for rail in 0..self.rails.count {
            if self.carrier(place, rail) != hosts.local_rank(self.rank) {
                continue;
            }
            let ranks: Vec<_> = (0..hosts.count()).map(|host| hosts.members(host)[self.carrier(host, rail)]).collect();
            self.draft.next_stage();
            for slice in 0..self.rails.slices {
                let (its_rail, owner) = self.seat(slice);
                if its_rail == rail {
                    stage(&mut self.draft, Team { ranks: &ranks, place, slow: self.slow }, owner, slice);
                }
            }
        }
    }
}
