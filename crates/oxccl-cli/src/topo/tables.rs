//! The overview as text. A column of which the source knows nothing is left out.

use oxccl_topo::LinkKind;

use super::overview::{Overview, Place};
use crate::table::Table;
use crate::words::wrap;

const WIDTH: usize = 100;
/// Of the NICs that are equally near a GPU, so many are named.
const FEW_NICS: usize = 4;

pub fn lines(overview: &Overview) -> Vec<String> {
    let mut parts = vec![vec![format!("Source:  {}", overview.source), format!("Devices: {}", overview.devices())]];
    parts.extend(overview.caveat().map(|caveat| vec![format!("{caveat}.")]));
    if !overview.gpus.is_empty() {
        parts.extend([matrix(overview), legend(overview), gpus(overview)]);
    }
    parts.extend([nics(overview), advice(overview)]);
    parts.retain(|part| part.iter().any(|line| !line.is_empty()));
    parts.join(&String::new())
}

fn matrix(overview: &Overview) -> Vec<String> {
    let mut table = Table::new([""].into_iter().chain(overview.gpus.iter().map(|gpu| &*gpu.name)));
    for (name, labels) in overview.rows() {
        table.push([name.to_owned()].into_iter().chain(labels.iter().map(ToString::to_string)));
    }
    table.lines()
}

fn legend(overview: &Overview) -> Vec<String> {
    overview.legend().iter().map(|(label, meaning)| format!("{label:4}  {meaning}")).collect()
}

fn gpus(overview: &Overview) -> Vec<String> {
    let mut table = Table::new(["GPU", "BUS ID", "NUMA", "PCIE", "PRODUCT", "NVLINKS", "NEAREST NICS"]);
    for gpu in &overview.gpus {
        let nearest = match gpu.nearest_nics.split_at_checked(FEW_NICS) {
            Some((named, others @ [_, ..])) => format!("{} and {} more", named.join(" "), others.len()),
            _ => gpu.nearest_nics.join(" "),
        };
        let [bus_id, numa, pcie] = place(&gpu.place);
        table.push([gpu.name.clone(), bus_id, numa, pcie, known(gpu.product.as_ref()), known(gpu.nvlinks), nearest]);
    }
    table.lines()
}

fn nics(overview: &Overview) -> Vec<String> {
    let mut table = Table::new(["NIC", "BUS ID", "NUMA", "PCIE", "INTERFACE", "RATE"]);
    for nic in &overview.nics {
        let rate = if nic.down { "down".into() } else { known(nic.gbit_per_s.map(|rate| format!("{rate} Gbit/s"))) };
        let [bus_id, numa, pcie] = place(&nic.place);
        table.push([nic.name.clone(), bus_id, numa, pcie, known(nic.interface.as_ref()), rate]);
    }
    let lines = table.lines();
    // The matrix has given the bare names already.
    if lines[0] == "NIC" && !overview.gpus.is_empty() { Vec::new() } else { lines }
}

fn advice(overview: &Overview) -> Vec<String> {
    if overview.advice.is_empty() {
        return vec![overview.verdict().into()];
    }
    let items = overview.advice.iter().flat_map(|advice| wrap(&advice.text, WIDTH).into_iter().enumerate());
    let items = items.map(|(index, line)| format!("{} {line}", if index == 0 { '-' } else { ' ' }));
    ["Advice:".into()].into_iter().chain(items).collect()
}

fn place(place: &Place) -> [String; 3] {
    let pcie = place.pcie.map(|pcie| LinkKind::Pcie { generation: pcie.generation, lanes: pcie.lanes });
    [known(place.bus_id.as_ref()), known(place.numa), known(pcie)]
}

fn known(value: Option<impl ToString>) -> String {
    value.map_or(String::new(), |value| value.to_string())
}
