//! What the library would do on a cluster: the schedule that it picks, and how it cuts the call.

use oxccl_plan::{Algorithms, Capacity, Chooser, Cost, Cut, EDGE_DEPTH, Hosts, Inside, Medium, Model, Schedule};

use crate::constants::PORT_EFFICIENCY;
use crate::program::Program;
use crate::ways::Atlas;
use crate::{Call, Cluster, Network};

/// In round figures, how the GPU's kernel cuts a call. The exact ones depend on the GPU.
const KERNEL_STRIPES: usize = 64;
const KERNEL_SLOTS_BYTES: usize = 40 << 20;
const SMALLEST_SLOT: usize = 16 << 10;
const SMALLEST_CHUNK: usize = 4 << 10;

pub struct Library {
    pub model: Model,
    pub medium: Medium,
    /// One host has none.
    pub network: Option<Network>,
}

impl Library {
    pub fn new(cluster: &Cluster, atlas: &Atlas) -> Self {
        let mut rates: Vec<_> = (0..cluster.hosts).filter_map(|host| atlas.of(host).site.bytes_per_second).collect();
        rates.sort_by(f64::total_cmp);
        let network = rates.get(rates.len() / 2).map(|median| {
            let (exit, entry) = (&atlas.usual.exits[0][0], &atlas.usual.entries[0][0]);
            let latency = exit.latency + exit.software.short + entry.latency;
            let rate = median * PORT_EFFICIENCY;
            Network { microseconds: (latency * 1e7).round() / 10.0, megabits: (rate * 8e-5).round().max(1.0) / 10.0 }
        });
        let cost = network.map_or(Cost::NOMINAL, |n| Cost::of_network(n.microseconds * 1e-6, n.megabits * 1e6));
        let hosts = Hosts::new((0..cluster.ranks()).map(|rank| rank / cluster.ranks_per_host));
        let mut model = Model::of_sites(hosts, |host| &atlas.of(host).site, Inside::SharedMemory, cost);
        if cluster.has_gpus() {
            (model.inside, model.spread) = (Inside::Gpus, atlas.usual.spread);
        }
        let medium = if cluster.has_gpus() && cluster.hosts == 1 { Medium::LinkedGpus } else { Medium::Host };
        Self { model, medium, network }
    }

    /// As it is where GPUs on several hosts pass their data through host memory.
    pub fn staged(&self) -> Option<Self> {
        let model = Model { inside: Inside::SharedMemory, spread: 1.0, ..self.model.clone() };
        (self.model.inside == Inside::Gpus && self.medium == Medium::Host).then_some(Self { model, ..*self })
    }

    /// Its choice among the `allowed`. Where the kernel would run another algorithm, the cost model's among those.
    pub fn choose(&self, call: &Call, allowed: Algorithms, reproducible: bool) -> Schedule {
        let chooser = Chooser::new(self.model.clone(), allowed, reproducible);
        let by_model = |medium| chooser.by_model(call.class(), medium).schedule();
        let choice = chooser.by_rule(call.kind, call.count_bytes, self.medium).unwrap_or_else(|| by_model(self.medium));
        if chooser.allows(call.kind, choice.algorithm()) { choice } else { by_model(Medium::Host) }
    }

    /// For slices of so many bytes.
    pub fn cut(&self, call: &Call, program: &Program, slice: f64) -> Cut {
        let (needs, ranks) = (program.needs, program.ranks());
        if self.medium == Medium::Host {
            return Cut::collective(Capacity::new(&self.model.hosts, true), needs, call.data_type);
        }
        let slots = EDGE_DEPTH * if ranks > 2 { ranks } else { 1 } + 1;
        let stripes = (KERNEL_SLOTS_BYTES / (slots * SMALLEST_SLOT)).clamp(1, KERNEL_STRIPES);
        let values = needs.bundle * if needs.wide { call.data_type.widening() } else { 1 };
        let wave = (KERNEL_SLOTS_BYTES / (slots * values)) as f64;
        let chunks = stripes as f64 * (slice / wave).ceil().max(1.0);
        Cut { piece: ((slice / chunks).ceil() as usize).max(SMALLEST_CHUNK.div_ceil(values)), stripes }
    }

    /// The seconds that the cost model gives.
    pub fn estimate(&self, call: &Call, schedule: Schedule) -> f64 {
        // The model knows a few sizes in each doubling, up to a limit, and this lies on the line through two of them.
        let class = |count_bytes| Call { count_bytes, ..*call }.class();
        let time = |bytes| match self.medium {
            Medium::Host => self.model.predict(schedule, class(bytes)),
            _ => self.model.predict_in_kernel(schedule, class(bytes)),
        };
        let least = |bytes| class(bytes).bytes();
        let below = least(call.count_bytes);
        let other = [least(below + below / 4 + 1), least(below / 2)].into_iter().find(|&other| other != below);
        let slope = other.map_or(0.0, |other| (time(other) - time(below)) / (other as f64 - below as f64));
        time(below) + (call.count_bytes - below) as f64 * slope
    }
}
