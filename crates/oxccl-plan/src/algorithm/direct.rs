//! Every rank exchanges with every other, so a fold sees all inputs at once and keeps the
//! pairwise order.
//!
//! For n ranks and an all-reduce of S bytes: one step in which a rank reads (n-1)S from its peers,
//! or, sliced, two steps in which it reads 2S(n-1)/n. The other calls take one step, and move each
//! byte once to each rank that needs it.
//!
//! The plans over all ranks are written out, since the GPU's kernel and the host's shortcut count on their shape.

use super::draft::Draft;
use super::load::{Cargo, Demand, Load};
use super::team::{Folding, Team};
use crate::Source::{Input, Peer, Scratch};
use crate::{Action, Divides, Hosts, Kind, Needs, Phase, Plan, Source, Step};

/// The plan over all ranks. A `sliced` all-reduce or reduce is a reduce-scatter, then an all-gather or a gather.
pub(super) fn plan(kind: Kind, sliced: bool, rank: usize, hosts: &Hosts, root: usize) -> Plan {
    let ranks = hosts.ranks();
    let input = |slice| Step::copy(slice, Input);
    let others = || (0..ranks).filter(move |&peer| peer != rank);
    // Ranks start with different peers, so that none is crowded.
    let deal = || (1..ranks).map(|hop| (rank + hop) % ranks).map(|peer| input(peer).send([peer])).collect::<Phase>();
    let collect = || (1..ranks).map(|hop| (rank + ranks - hop) % ranks).map(|peer| Step::copy(peer, Peer(peer)).keep());
    let collect_all = || [input(rank).keep()].into_iter().chain(collect()).collect::<Phase>();
    let Demand { slices, needs, .. } = demand(kind, sliced, hosts);
    let (closings, finish) = fold_all(rank % slices, rank, hosts);

    let mut phases = match kind {
        Kind::AllReduce if sliced => vec![deal(), closings, vec![finish.keep().send(others())], collect().collect()],
        Kind::Reduce if sliced && rank == root => vec![deal(), closings, vec![finish.keep()], collect().collect()],
        Kind::Reduce if sliced => vec![deal(), closings, vec![finish.send([root])]],
        Kind::AllReduce => vec![vec![input(0).send(others())], closings, vec![finish.keep()]],
        Kind::Broadcast if rank == root => vec![vec![input(0).send(others())], vec![input(0).keep()]],
        Kind::Broadcast => vec![vec![Step::copy(0, Peer(root)).keep()]],
        Kind::Reduce if rank == root => vec![closings, vec![finish.keep()]],
        Kind::Reduce => vec![vec![input(0).send([root])]],
        Kind::AllGather | Kind::AllGatherV | Kind::Barrier => vec![vec![input(rank).send(others())], collect_all()],
        Kind::ReduceScatter | Kind::ReduceScatterV => vec![deal(), closings, vec![finish.keep()]],
        Kind::AllToAll | Kind::AllToAllV => vec![deal(), collect_all()],
        Kind::Gather if rank == root => vec![collect_all()],
        Kind::Gather => vec![vec![input(rank).send([root])]],
        Kind::Scatter if rank == root => vec![deal(), vec![input(rank).keep()]],
        Kind::Scatter => vec![vec![Step::copy(rank, Peer(root)).keep()]],
        Kind::Send | Kind::Recv => unreachable!("{kind} is no collective"),
    };
    // The above are written as if there were always a peer.
    phases.retain(|phase| phase.iter().any(|step| step.keep || step.store.is_some() || !step.receivers.is_empty()));

    // These overwrite a slice that a peer may not have read yet.
    let lends_in_place = sliced || !matches!(kind, Kind::AllReduce | Kind::AllToAll | Kind::AllToAllV);
    let divides = match hosts.has_levels() {
        _ if !kind.reduces() || hosts.count() == 1 => Divides::AtFinish,
        true => Divides::AtCloseHost,
        false => Divides::OnInput,
    };
    let is_exchange = matches!(kind, Kind::AllGather | Kind::Barrier) || (kind == Kind::AllReduce && !sliced);
    let is_one_hop = !sliced && needs.scratch == 0;
    Plan { slices, phases, lends_in_place, is_exchange, is_one_hop, divides, needs }
}

/// Folds one slice of all ranks: the steps that close each host, if any, and the last step.
fn fold_all(slice: usize, rank: usize, hosts: &Hosts) -> (Phase, Step) {
    let source = |other: usize| if other == rank { Input } else { Peer(other) };
    if !hosts.has_levels() {
        return (Vec::new(), Step::new(slice, Action::Finish, (0..hosts.ranks()).map(source)));
    }
    let close = |host| Step::new(slice, Action::CloseHost, hosts.members(host).iter().copied().map(source)).store(host);
    ((0..hosts.count()).map(close).collect(), Step::new(slice, Action::Finish, (0..hosts.count()).map(Scratch)))
}

/// That of [`plan`].
pub(super) fn demand(kind: Kind, sliced: bool, hosts: &Hosts) -> Demand {
    let ranks = hosts.ranks();
    // One step in which each of so many `ends` sends a slice to so many `peers`, and gets one from each.
    let step = |ends: usize, peers: usize| {
        let data = ends * peers;
        Load { steps: peers.min(1), path: data, messages: peers, inbound: data, outbound: data, bundle: 1, peers }
    };
    let whole = |among_all: Load, with_root: Load| match kind {
        Kind::AllReduce if sliced => among_all.and_back(among_all),
        Kind::Reduce if sliced => among_all.and_back(with_root),
        _ if kind.has_root() => with_root,
        _ => among_all,
    };
    let at_home = step(1, hosts.largest() - 1);
    let abroad = |&size: &usize| whole(step(size, ranks - size), step(1, ranks - size));
    let across = hosts.sizes().iter().map(abroad).fold(Load::default(), Load::or);
    // What stays inside a host travels meanwhile.
    let inside = whole(at_home, at_home);
    let inside = Load { steps: inside.steps.saturating_sub(across.steps), ..inside };

    let slices = if sliced || !matches!(kind, Kind::AllReduce | Kind::Broadcast | Kind::Reduce) { ranks } else { 1 };
    let scratch = if kind.reduces() && hosts.has_levels() { hosts.count() } else { 0 };
    Demand::new(slices, Needs { scratch, ..Needs::plain(ranks - 1) }, inside, across)
}

pub(super) fn fold(draft: &mut Draft, team: Team, owner: usize, slice: usize, folding: Folding) {
    if team.place != owner {
        return draft.send(0, slice, team.ranks[owner]);
    }
    let own = draft.own(slice);
    let source = |(place, &rank)| -> Source { if place == owner { own } else { Peer(rank) } };
    draft.fold(0, slice, folding.last, team.ranks.iter().enumerate().map(source));
}

pub(super) fn spread(draft: &mut Draft, team: Team, owner: usize, slice: usize) {
    match team.place == owner {
        true => (1..team.size()).for_each(|hop| draft.send(0, slice, team.after(hop))),
        false => draft.receive(0, slice, team.ranks[owner]),
    }
}

pub(super) fn exchange(draft: &mut Draft, team: Team, slice: usize, folding: Folding) {
    spread(draft, team, team.place, slice);
    fold(draft, team, team.place, slice, folding);
}

pub(super) fn route(draft: &mut Draft, team: Team, (from, to): (usize, usize), slice: usize) {
    match (team.place == from, team.place == to) {
        (true, false) => draft.send(0, slice, team.ranks[to]),
        (false, true) => draft.receive(0, slice, team.ranks[from]),
        _ => {}
    }
}

/// Of a fold.
pub(super) fn load(Cargo { size, owners, each, .. }: Cargo) -> Load {
    let (peers, inbound) = (size - 1, (size - 1) * each);
    Load { steps: 1, path: inbound, messages: peers, inbound, outbound: (owners - 1) * each, bundle: each, peers }
}
