//! What a host's links mean for its ranks: the NIC of each, the order of their ring, and the host's rate.

use std::collections::HashMap;

use oxccl_plan::{GpuLinks, Site};

use crate::{Label, NodeId, Topology};

/// Where a rank is, and what it may use.
#[derive(Clone, Debug, Default)]
pub struct Seat {
    /// Its GPU, or the NUMA node of its cores, if either is known.
    pub place: Option<NodeId>,
    /// The ports that it can use.
    pub nics: Vec<NodeId>,
}

impl Topology {
    /// For each of `seats`, a port for each of so many `turns`, or none if it can use none. A rank keeps to the nearest
    /// of its fast ports, and takes the one of those that is least used so far.
    pub fn deal_nics(&self, seats: &[Seat], turns: usize) -> Vec<Vec<NodeId>> {
        let choices: Vec<_> = seats.iter().map(|seat| self.nearest_among(seat.place, &seat.nics)).collect();
        let mut order: Vec<_> = (0..seats.len()).collect();
        // Or a rank that has a choice might take the only port of another.
        order.sort_by_key(|&seat| choices[seat].len());
        let (mut uses, mut dealt) = (vec![0; self.nodes.len()], vec![Vec::new(); seats.len()]);
        for &seat in (0..turns).flat_map(|_| &order) {
            if let Some(&nic) = choices[seat].iter().min_by_key(|&&nic| uses[nic]) {
                uses[nic] += 1;
                dealt[seat].push(nic);
            }
        }
        dealt
    }

    /// Of the ports that a job would use, those that are nearest to `gpu`, and how near.
    pub fn nearest_nics(&self, gpu: NodeId) -> Option<(Label, Vec<NodeId>)> {
        let nearest = self.nearest_among(Some(gpu), &self.fast_nics());
        Some((self.route(gpu, *nearest.first()?)?.label, nearest))
    }

    /// Leaves out ports that are down, or slower than half the fastest, as those for management are.
    pub fn fast_nics(&self) -> Vec<NodeId> {
        let mut nics = self.nics();
        nics.retain(|&nic| !self.nodes[nic].is_down);
        self.nearest_among(None, &nics)
    }

    /// The rate of the fastest of `nics`, or 0 if none is known.
    pub fn fastest_rate(&self, nics: &[NodeId]) -> f64 {
        nics.iter().filter_map(|&nic| self.nodes[nic].port_rate()).fold(0.0, f64::max)
    }

    /// Those of `nics` that are nearest to `place`. Any that are slower than half the fastest are left out.
    fn nearest_among(&self, place: Option<NodeId>, nics: &[NodeId]) -> Vec<NodeId> {
        let best = self.fastest_rate(nics);
        let fast = nics.iter().filter(|&&nic| self.nodes[nic].port_rate().is_none_or(|rate| 2.0 * rate >= best));
        let distance = |nic| Some(self.route(place?, nic)?.label.distance());
        let distances: Vec<_> = fast.map(|&nic| (distance(nic).unwrap_or(usize::MAX), nic)).collect();
        let least = distances.iter().map(|&(distance, _)| distance).min();
        distances.into_iter().filter(|&(distance, _)| Some(distance) == least).map(|(_, nic)| nic).collect()
    }

    /// For a host whose ranks are on these `gpus`, in rank order, or on cores if there are none. Each entry of `nics`
    /// carries an equal share of its data for other hosts.
    pub fn site(&self, gpus: &[NodeId], nics: &[NodeId]) -> Site {
        let links = self.gpu_links(gpus);
        Site {
            ring: links.as_ref().map(GpuLinks::ring).unwrap_or_default(),
            // A ring that follows PCIe does no harm on NVSwitch, but to avoid `direct` there would.
            gpu_links: links.filter(|_| !self.is_silent_on_nvlink),
            bytes_per_second: self.rate_through(nics),
        }
    }

    fn gpu_links(&self, gpus: &[NodeId]) -> Option<GpuLinks> {
        let (mut numbers, mut rates) = (HashMap::new(), Vec::new());
        let mut channels = |from, to| {
            let hops = self.route(from, to)?.hops.into_iter().map(|hop| {
                *numbers.entry(hop.channel()).or_insert_with(|| {
                    rates.push(self.links[hop.link].bytes_per_second);
                    rates.len() - 1
                })
            });
            Some(hops.collect())
        };
        let routes = gpus.iter().map(|&from| gpus.iter().map(|&to| channels(from, to)).collect());
        let routes = routes.collect::<Option<_>>()?;
        GpuLinks::new(rates, routes).filter(|_| !gpus.is_empty())
    }

    /// The port or the slot that has the most to carry for its rate sets the pace of all.
    fn rate_through(&self, nics: &[NodeId]) -> Option<f64> {
        let slots: Vec<_> = nics.iter().map(|&nic| self.pcie_of(nic)).collect();
        let pace = |rate: f64, shares: usize| rate * nics.len() as f64 / shares as f64;
        let paces = nics.iter().zip(&slots).map(|(nic, slot)| {
            let of_port = pace(self.nodes[*nic].port_rate()?, nics.iter().filter(|&other| other == nic).count());
            let link = slot.map(|link| &self.links[link]).filter(|link| !link.is_assumed);
            let sharers = slots.iter().filter(|&other| other == slot).count();
            Some(link.map_or(of_port, |link| of_port.min(pace(link.bytes_per_second, sharers))))
        });
        paces.collect::<Option<Vec<_>>>()?.into_iter().reduce(f64::min)
    }
}
