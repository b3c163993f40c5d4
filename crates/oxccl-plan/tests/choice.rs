//! What holds for every choice of schedule, and what the model picks on some well-known machines.

use std::sync::Arc;

use oxccl_plan::DataType::{Bf16, F32};
use oxccl_plan::Kind::{AllReduce, AllToAll, Broadcast};
use oxccl_plan::Operator::Sum;
use oxccl_plan::{Algorithm, Algorithms, Chooser, Class, Cost, Hosts, Inside, Kind, Medium, Model, Schedule, Site};

const MEDIA: [Medium; 4] = [Medium::Host, Medium::LinkedGpus, Medium::OneGpu, Medium::WaitingGpu];

fn cluster(hosts: usize, each: usize, inside: Inside, network: Cost) -> Model {
    Model::new(Arc::new(Hosts::new((0..hosts * each).map(|rank| rank / each))), inside, network)
}

fn ordinary(hosts: usize, each: usize) -> Model {
    cluster(hosts, each, Inside::SharedMemory, Cost::NOMINAL)
}

fn models() -> Vec<Model> {
    let mut models =
        [(1, 1), (1, 8), (2, 1), (2, 2), (16, 1), (65, 1), (64, 4)].map(|(h, each)| ordinary(h, each)).to_vec();
    models.push(Model::new(Arc::new(Hosts::new("abacaba".chars())), Inside::SharedMemory, Cost::NOMINAL));
    models.push(cluster(1, 8, Inside::Network, Cost::NOMINAL));
    let sites = [100e9, 10e9].map(|rate| Site { bytes_per_second: Some(rate), ..Site::default() });
    let site = |host| &sites[usize::from(host == 2)];
    models.push(Model::of_sites(Hosts::new((0..12).map(|rank| rank / 2)), site, Inside::SharedMemory, Cost::NOMINAL));
    models
}

fn chooser(model: &Model, reproducible: bool) -> Chooser {
    Chooser::new(model.clone(), Algorithms::default(), reproducible)
}

/// Sizes in rising order, from nothing to the largest there is.
fn sizes() -> impl Iterator<Item = usize> {
    (0..40).map(|power| (1 << power) - 1).chain([usize::MAX])
}

fn collectives() -> impl Iterator<Item = Kind> {
    Kind::ALL.iter().copied().filter(|kind| kind.is_collective())
}

/// For a sum of floats.
fn choose(chooser: &Chooser, kind: Kind, bytes: usize, medium: Medium) -> Schedule {
    chooser
        .by_rule(kind, bytes, medium)
        .unwrap_or_else(|| chooser.by_model(Class::of(kind, F32, Sum, bytes), medium).schedule())
}

/// Hands `test` the choice for every collective on the host, at every size and on every model.
fn for_all_calls(allowed: Algorithms, test: impl Fn(Kind, Schedule)) {
    for model in models() {
        let chooser = Chooser::new(model, allowed, true);
        collectives()
            .for_each(|kind| sizes().for_each(|bytes| test(kind, choose(&chooser, kind, bytes, Medium::Host))));
    }
}

#[test]
fn a_named_algorithm_is_used_wherever_it_serves_and_gives_way_elsewhere() {
    for &algorithm in Algorithm::ALL {
        for_all_calls(algorithm.into(), |kind, choice| {
            let serves = Schedule::ALL.iter().any(|other| other.algorithm() == algorithm && other.serves(kind));
            assert!(choice.serves(kind) && (choice.algorithm() == algorithm) == serves, "{kind}: {choice}");
        });
    }
}

#[test]
fn the_same_bits_are_kept_unless_only_the_ring_is_allowed() {
    for text in ["auto", "tree", "allreduce:tree", "ring,tree", "butterfly", "hierarchical", "^direct"] {
        for_all_calls(Algorithms::parse(text).unwrap().0, |kind, choice| {
            assert!(choice.is_pairwise() || !kind.reduces(), "{text}: {kind} gets {choice}");
        });
    }
}

#[test]
fn one_host_in_shared_memory_stays_direct_and_never_goes_back_to_one_step() {
    for (ranks, reproducible) in [(1, true), (2, false), (3, true), (8, false), (1000, true)] {
        let chooser = chooser(&ordinary(1, ranks), reproducible);
        let cases = collectives().flat_map(|kind| MEDIA.map(|medium| (kind, medium)));
        for (kind, medium) in cases.filter(|&case| case != (Broadcast, Medium::LinkedGpus)) {
            let choices: Vec<_> = sizes().map(|bytes| choose(&chooser, kind, bytes, medium)).collect();
            assert!(choices.iter().all(|choice| choice.algorithm() == Algorithm::Direct), "{kind}");
            assert!(choices.is_sorted_by_key(|&choice| choice == Schedule::DirectSliced), "{kind}");
        }
    }
}

#[test]
fn slicing_starts_later_where_a_step_costs_more_and_never_on_one_rank() {
    let first_sliced = |kind, ranks, medium| {
        let chooser = chooser(&ordinary(1, ranks), true);
        sizes().find(|&bytes| choose(&chooser, kind, bytes, medium) == Schedule::DirectSliced)
    };
    let [host, linked, one, waiting] = MEDIA.map(|medium| first_sliced(Kind::Reduce, 8, medium).unwrap());
    assert!(64 < host && host < linked && linked < one && one < waiting);
    assert_eq!(MEDIA.map(|medium| first_sliced(AllReduce, 8, medium)), [Some(host), Some(linked), Some(one), None]);
    assert_eq!(MEDIA.map(|medium| first_sliced(AllReduce, 1, medium)), [None; 4]);
}

#[test]
fn a_long_broadcast_among_several_gpus_takes_the_ring_though_their_links_are_unknown() {
    let on = |ranks, medium| choose(&chooser(&ordinary(1, ranks), true), Broadcast, 1 << 30, medium);
    assert_eq!([3, 8].map(|ranks| on(ranks, Medium::LinkedGpus)), [Schedule::Ring; 2]);
    assert_eq!([on(2, Medium::LinkedGpus), on(8, Medium::OneGpu), on(8, Medium::Host)], [Schedule::Direct; 3]);
}

#[test]
fn what_the_gpus_kernel_does_not_run_gives_way_to_direct() {
    for (&algorithm, kind) in Algorithm::ALL.iter().flat_map(|a| [(a, AllReduce), (a, AllToAll)]) {
        let chooser = Chooser::new(cluster(1, 8, Inside::Network, Cost::NOMINAL), algorithm.into(), true);
        let runs = Schedule::ALL.iter().any(|other| other.algorithm() == algorithm && other.runs_in_kernel(kind, 8));
        for &medium in &MEDIA[1..] {
            let choice = choose(&chooser, kind, 1024, medium);
            assert!(choice.runs_in_kernel(kind, 8), "{choice}");
            assert_eq!(choice.algorithm(), if runs { algorithm } else { Algorithm::Direct });
        }
    }
}

#[test]
fn on_many_hosts_the_tree_beats_the_ring_until_the_call_is_large() {
    for hosts in [16, 64, 256] {
        let chooser = Chooser::new(ordinary(hosts, 1), Algorithms::parse("ring,tree").unwrap().0, false);
        let algorithm = |bytes| choose(&chooser, AllReduce, bytes, Medium::Host).algorithm();
        assert_eq!([8, 64 << 10, 1 << 30].map(algorithm), [Algorithm::Tree, Algorithm::Tree, Algorithm::Ring]);
    }
}

#[test]
fn the_same_bits_are_reported_where_they_cost_over_a_fifth() {
    let forgone = |hosts, reproducible, bytes| {
        let class = Class::of(AllReduce, F32, Sum, bytes);
        let choice = chooser(&ordinary(hosts, 1), reproducible).by_model(class, Medium::Host);
        choice.forgone.map(|(faster, time)| (faster, choice.time() > 1.2 * time))
    };
    assert_eq!(forgone(65, true, 256 << 20), Some((Schedule::Ring, true)));
    // Not for a short call, not once the promise is off, and not where direct is as good as a ring.
    assert_eq!([forgone(65, true, 8), forgone(65, false, 256 << 20), forgone(4, true, 64 << 20)], [None; 3]);
}

#[test]
fn a_measurement_changes_the_choice_but_never_the_bits() {
    let networks =
        [(1e-6, 400e9), (5e-3, 100e9), (10e-6, 0.1e9)].map(|(latency, rate)| Cost::of_network(latency, rate));
    let mut changes = 0;
    for (model, reproducible) in models().iter().flat_map(|model| [(model, true), (model, false)]) {
        for measured in networks {
            let (assumed, informed) =
                (chooser(model, reproducible), chooser(&Model { measured, ..model.clone() }, reproducible));
            for (kind, bytes) in collectives().filter(|kind| kind.reduces()).flat_map(|k| sizes().map(move |b| (k, b)))
            {
                let [first, second] = [&assumed, &informed].map(|chooser| choose(chooser, kind, bytes, Medium::Host));
                assert!(first == second || (first.is_pairwise() && second.is_pairwise()), "{first} or {second}");
                changes += usize::from(first != second);
            }
        }
    }
    assert!(changes > 0);
}

#[test]
fn wide_partial_sums_count_against_a_schedule() {
    let time = |schedule, data_type| ordinary(16, 1).predict(schedule, Class::of(AllReduce, data_type, Sum, 1 << 30));
    assert!(time(Schedule::ButterflySliced, Bf16) > 1.15 * time(Schedule::ButterflySliced, F32));
    assert_eq!(time(Schedule::DirectSliced, Bf16), time(Schedule::DirectSliced, F32));
}

#[test]
fn a_long_ring_is_predicted_to_fill_its_links() {
    let model = cluster(4, 2, Inside::SharedMemory, Cost::of_network(50e-6, 1e9));
    let on_the_wire = 2.0 * 7.0 / 8.0 * f64::from(1 << 28) * 8.0 / 1e9;
    let predicted = model.predict(Schedule::Ring, Class::of(AllReduce, F32, Sum, 1 << 28));
    assert!((1.0..1.05).contains(&(predicted / on_the_wire)), "{predicted} s for {on_the_wire} s on the wire");
}

#[test]
fn ranks_on_64_hosts_have_few_peers_whatever_the_latency() {
    for latency in [1e-6, 30e-6, 10e-3] {
        let model = cluster(64, 4, Inside::SharedMemory, Cost::of_network(latency, 10e9));
        let chooser = chooser(&model, true);
        for kind in collectives().filter(|&kind| kind != Kind::AllToAllV) {
            for bytes in sizes().filter(|&bytes| kind != AllToAll || bytes < 8 << 10).step_by(3) {
                let choice = choose(&chooser, kind, bytes, Medium::Host);
                assert!(choice.plan(kind, 0, &model.hosts, 0).needs.peers <= 24, "{kind} of {bytes}: {choice}");
            }
        }
    }
}

#[test]
fn a_choice_gives_its_reason() {
    let class = Class::of(AllReduce, F32, Sum, 8);
    let text = |allowed: &str| {
        Chooser::new(ordinary(4, 1), Algorithms::parse(allowed).unwrap().0, true)
            .by_model(class, Medium::Host)
            .to_string()
    };
    assert_eq!(text("direct"), "direct, predicted to take 40 µs; against 80 µs for sliced direct");
    let only = Chooser::new(ordinary(4, 1), Algorithm::Tree.into(), true)
        .by_model(Class::of(Kind::Barrier, F32, Sum, 0), Medium::Host);
    assert_eq!(only.to_string(), "tree, predicted to take 120 µs, as the only candidate");
}

#[test]
fn a_schedule_whose_bundles_outgrow_the_slots_gives_way_even_if_named() {
    let short_all_to_all = |hosts, each| {
        let chooser = Chooser::new(ordinary(hosts, each), Algorithm::Butterfly.into(), true);
        choose(&chooser, AllToAll, 4, Medium::Host)
    };
    assert_eq!((short_all_to_all(272, 8), short_all_to_all(17, 128)), (Schedule::Butterfly, Schedule::Direct));
}

/// Hosts of one rank each, with ports of so many Gbit/s, or of an unknown rate for 0.
fn with_ports(gbit: &[u32]) -> Model {
    let site = |&gbit: &u32| Site { bytes_per_second: (gbit > 0).then(|| f64::from(gbit) * 1.25e8), ..Site::default() };
    let sites: Vec<_> = gbit.iter().map(site).collect();
    Model::of_sites(Hosts::new(0..gbit.len()), |host| &sites[host], Inside::SharedMemory, Cost::NOMINAL)
}

#[test]
fn a_host_is_slow_if_its_known_rate_is_well_under_the_median() {
    let slow = |gbit: &[u32]| with_ports(gbit).hosts.slow().to_vec();
    assert_eq!(slow(&[10, 100, 100, 50, 100, 80]), [0, 3]);
    assert_eq!(slow(&[0, 100, 10, 0]), [2]);
    assert!([&[10, 10, 100][..], &[0, 0, 10], &[100, 100]].iter().all(|gbit| slow(gbit).is_empty()));
}

#[test]
fn a_long_call_sends_its_data_through_a_slow_port_only_once() {
    for (hosts, slow) in [(4, 0), (8, 4), (13, 12), (64, 32)] {
        let model = with_ports(&Vec::from_iter((0..hosts).map(|host| if host == slow { 10 } else { 100 })));
        let choice = choose(&chooser(&model, true), AllReduce, 1 << 28, Medium::Host);
        let plan = choice.plan(AllReduce, slow, &model.hosts, 0);
        assert_eq!(plan.steps().map(|step| step.receivers.len()).sum::<usize>(), plan.slices, "{hosts}: {choice}");
    }
}
