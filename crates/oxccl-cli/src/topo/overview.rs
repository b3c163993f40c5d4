//! What the command says of a host. This is its JSON, and the tables and the picture are made from it.

use oxccl_topo::{Label, LinkKind, NodeId, Topology};
use serde::{Serialize, Serializer};

use crate::words::count;

#[derive(Serialize)]
pub struct Overview {
    pub source: String,
    pub gpus: Vec<Gpu>,
    pub nics: Vec<Nic>,
    /// GPU by GPU.
    pub links: Vec<Vec<Cell>>,
    /// GPU by NIC.
    pub nic_links: Vec<Vec<Cell>>,
    pub silent_on_nvlink: bool,
    pub advice: Vec<Advice>,
}

#[derive(Serialize)]
pub struct Gpu {
    pub name: String,
    pub product: Option<String>,
    pub uuid: Option<String>,
    #[serde(flatten)]
    pub place: Place,
    pub nvlinks: Option<u32>,
    pub nearest_nics: Vec<String>,
}

#[derive(Serialize)]
pub struct Nic {
    pub name: String,
    pub interface: Option<String>,
    #[serde(flatten)]
    pub place: Place,
    pub gbit_per_s: Option<f64>,
    pub down: bool,
}

#[derive(Serialize)]
pub struct Place {
    pub bus_id: Option<String>,
    pub numa: Option<u32>,
    pub pcie: Option<Pcie>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Pcie {
    pub generation: u32,
    pub lanes: u32,
}

#[derive(Serialize)]
pub struct Advice {
    pub topic: &'static str,
    pub devices: Vec<String>,
    pub text: String,
}

#[derive(Clone, Copy)]
pub struct Cell(pub Label);

impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl Overview {
    pub fn new(source: String, host: &Topology, advice: &[oxccl_topo::Advice]) -> Self {
        let (gpus, nics) = (host.gpus(), host.nics());
        let names = |nodes: &[NodeId]| nodes.iter().map(|&node| host.nodes[node].name.clone()).collect();
        let cell = |from, to| Cell(host.route(from, to).expect("all of a host's trees are joined").label);
        let cells = |others: &[NodeId]| {
            gpus.iter().map(|&gpu| others.iter().map(|&other| cell(gpu, other)).collect()).collect()
        };
        let gpu = |&gpu: &NodeId| Gpu {
            name: host.nodes[gpu].name.clone(),
            product: host.nodes[gpu].product.clone(),
            uuid: host.nodes[gpu].uuid.clone(),
            place: Place::of(host, gpu),
            nvlinks: (!host.is_silent_on_nvlink).then(|| host.nvlinks_of(gpu)),
            nearest_nics: host.nearest_nics(gpu).map_or(Vec::new(), |(_, nics)| names(&nics)),
        };
        let nic = |&nic: &NodeId| Nic {
            name: host.nodes[nic].name.clone(),
            interface: host.nodes[nic].interface.clone(),
            place: Place::of(host, nic),
            gbit_per_s: host.nodes[nic].port_rate().map(|rate| rate * 8.0 / 1e9),
            down: host.nodes[nic].is_down,
        };
        let advice = advice.iter().map(|advice| Advice {
            topic: advice.topic.name(),
            devices: names(&advice.devices),
            text: advice.text.clone(),
        });
        Self {
            source,
            gpus: gpus.iter().map(gpu).collect(),
            nics: nics.iter().map(nic).collect(),
            links: cells(&gpus),
            nic_links: cells(&nics),
            silent_on_nvlink: host.is_silent_on_nvlink,
            advice: advice.collect(),
        }
    }

    /// "8 GPUs and no NIC".
    pub fn devices(&self) -> String {
        let some = |number, noun| if number == 0 { format!("no {noun}") } else { count(number, noun) };
        format!("{} and {}", some(self.gpus.len(), "GPU"), some(self.nics.len(), "NIC"))
    }

    /// Stands above the matrix, which would otherwise pass for that of a host without NVLink.
    pub fn caveat(&self) -> Option<&'static str> {
        (self.silent_on_nvlink && self.gpus.len() > 1).then_some("Only PCIe is shown: the source is silent on NVLink")
    }

    /// Only a matrix names no device's place on the bus, and gives no figures.
    pub fn is_inferred(&self) -> bool {
        !self.gpus.is_empty() && self.gpus.iter().all(|gpu| gpu.place.bus_id.is_none() && gpu.place.pcie.is_none())
    }

    /// The matrix with a column for each GPU, and a row for each GPU and then for each NIC.
    pub fn rows(&self) -> Vec<(&str, Vec<Label>)> {
        let gpus =
            self.gpus.iter().zip(&self.links).map(|(gpu, row)| (&*gpu.name, row.iter().map(|cell| cell.0).collect()));
        let column = |nic: usize| self.nic_links.iter().map(|row| row[nic].0).collect();
        gpus.chain(self.nics.iter().enumerate().map(|(index, nic)| (&*nic.name, column(index)))).collect()
    }

    /// The labels that the matrix has, nearest first, with their meanings.
    pub fn legend(&self) -> Vec<(Label, String)> {
        let mut labels: Vec<_> = self.links.iter().chain(&self.nic_links).flatten().map(|cell| cell.0).collect();
        labels.sort_by_key(|&label| (label.distance(), if let Label::NvLink(count) = label { !count } else { 0 }));
        labels.dedup();
        let meaning = |label| match label {
            Label::Same => None,
            Label::NvLink(links) => Some(count(links as usize, "NVLink")),
            Label::Pix => Some("PCIe, through one switch".into()),
            Label::Pxb => Some("PCIe, through several switches".into()),
            Label::Phb => Some("PCIe, through a host bridge in the CPU".into()),
            Label::Node => Some("PCIe, and between the host bridges of a NUMA node".into()),
            Label::Sys => Some("PCIe, and the link between NUMA nodes".into()),
        };
        labels.into_iter().filter_map(|label| Some((label, meaning(label)?))).collect()
    }

    /// What stands in place of advice where there is none.
    pub fn verdict(&self) -> &'static str {
        match (self.gpus.len(), self.gpus.iter().all(|gpu| gpu.place.pcie.is_some())) {
            (0, _) => "No GPU was found, so ranks here would use host memory.",
            (_, true) => "Nothing looks amiss. `oxccl p2p` measures what the links really carry.",
            (_, false) => {
                "Nothing looks amiss, but the source lacks PCIe speeds and widths. `oxccl p2p` measures the links."
            }
        }
    }
}

impl Place {
    fn of(host: &Topology, device: NodeId) -> Self {
        let numa =
            host.lineage(device).last().and_then(|numa| host.nodes[numa].name.strip_prefix("NUMA")?.parse().ok());
        let link = host.pcie_of(device).map(|link| &host.links[link]).filter(|link| !link.is_assumed);
        let pcie = match link.map(|link| link.kind) {
            Some(LinkKind::Pcie { generation, lanes }) => Some(Pcie { generation, lanes }),
            _ => None,
        };
        Self { bus_id: host.nodes[device].bus_id.clone(), numa, pcie }
    }
}
