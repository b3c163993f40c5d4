//! From environment variables to a [`Config`].

use std::ops::RangeInclusive;
use std::time::Duration;

use oxccl_fold::Isa;
use oxccl_plan::{Algorithm, Algorithms};

use super::environment::{Environment, integer};
use super::{Config, DEFAULT_PEER_TIMEOUT, GpuDistance, GpuWait, NameFilter, NetworkSpeed};
use crate::{LogLevel, Result};

/// A setting that NCCL has too. Our name for it wins.
macro_rules! shared {
    ($name:literal) => {
        &[concat!("OXCCL_", $name), concat!("NCCL_", $name)]
    };
}

pub(super) fn read(env: &Environment) -> Result<Config> {
    use LogLevel::{Info, Trace, Warn};
    let isas = Isa::available().iter().map(|&isa| (isa.name(), isa));
    let waits = [("poll", GpuWait::Poll), ("stream", GpuWait::Stream)];
    // NCCL's levels below WARN are accepted, but warnings cannot be turned off.
    let levels = [("none", Warn), ("version", Warn), ("warn", Warn), ("info", Info), ("abort", Info), ("trace", Trace)];
    let seconds = |value: &str| Duration::try_from_secs_f64(value.parse().ok()?).ok().filter(|t| !t.is_zero());
    let names: Vec<_> = Algorithm::ALL.iter().map(|algorithm| algorithm.name()).collect();
    let grammar = format!("auto, {}, or lists of them as in `ring,tree;all_reduce:^ring`", names.join(", "));
    let (algorithms, lacking) = env.parse(shared!("ALGO"), &grammar, Algorithms::parse)?.unwrap_or_default();
    let config = Config {
        algorithms,
        reproducible: env.choice(&["OXCCL_REPRODUCIBLE"], [("0", false), ("1", true)])?.unwrap_or(true),
        zero_copy: env.choice(&["OXCCL_ZERO_COPY"], [("0", false), ("1", true)])?.unwrap_or(true),
        pull: env.choice_or_auto("OXCCL_PULL", [("0", false), ("1", true)])?,
        gpu_wait: env.choice_or_auto("OXCCL_GPU_WAIT", waits)?,
        simd: env.choice_or_auto("OXCCL_SIMD", isas)?,
        timeout: env.parse(&["OXCCL_TIMEOUT"], "a number of seconds above 0", seconds)?,
        peer_timeout: env
            .parse(&["OXCCL_PEER_TIMEOUT"], "a number of seconds above 0", seconds)?
            .unwrap_or(DEFAULT_PEER_TIMEOUT),
        log_level: env.choice(shared!("DEBUG"), levels)?.unwrap_or(Warn),
        log_file: env.parse(shared!("DEBUG_FILE"), "a path", |path| Some(path.into()))?,
        blocking: env.switch(shared!("COMM_BLOCKING"))?,
        ignored: lacking.iter().map(|name| format!("the algorithm {name}")).collect(),
        ..Config::default()
    };
    read_transports(env, config)
}

fn read_transports(env: &Environment, mut config: Config) -> Result<Config> {
    use GpuDistance::*;
    let enabled = |switch: &[&str]| env.switch(switch).map(|disabled| disabled != Some(true));
    let filter =
        |names: &[&str], expected| env.parse(names, expected, NameFilter::parse).map(Option::unwrap_or_default);
    let byte = |value: &str| u8::try_from(integer(value)?).ok();

    config.host_id = env.parse(shared!("HOSTID"), "any name", |name| Some(name.into()))?;
    config.shared_memory = enabled(shared!("SHM_DISABLE"))?;
    let named = [("LOC", Loc), ("NVL", Nvl), ("PIX", Pix), ("PXB", Pxb), ("PHB", Phb), ("SYS", Sys)];
    // The numbers are from before NCCL had names for these.
    let numbered = [("0", Loc), ("1", Pix), ("2", Pxb), ("3", Phb), ("4", Sys), ("5", Sys)];
    let level = env.choice(shared!("P2P_LEVEL"), [named, numbered].concat())?;
    config.peer_access = enabled(shared!("P2P_DISABLE"))?.then_some(level.unwrap_or(Sys));

    config.interfaces = filter(shared!("SOCKET_IFNAME"), "a list such as `eth,ib`, `=eth0` or `^docker`")?;
    config.ports = env.parse(&["OXCCL_PORTS"], "a range of ports such as 40000-40100", ports)?;
    config.network = env.parse(&["OXCCL_NETWORK"], "a latency and a bandwidth such as `50us,25Gbit`", speed)?;
    config.topology_file = env.parse(shared!("TOPO_FILE"), "a path", |path| Some(path.into()))?;

    let net = env.parse(shared!("NET"), "IB or Socket", |name| Some(name.to_owned()))?.unwrap_or("IB".into());
    let is_socket = net.eq_ignore_ascii_case("socket");
    if !is_socket && !net.eq_ignore_ascii_case("ib") {
        config.ignored.push(format!("the network plugin {net}"));
    }
    config.rdma = enabled(shared!("IB_DISABLE"))? && !is_socket;
    config.rdma_devices = filter(shared!("IB_HCA"), "a list such as `mlx5`, `=mlx5_0:1,mlx5_1:1` or `^mlx5_2`")?;
    let index = |value: &str| if value == "-1" { Some(None) } else { byte(value).map(Some) };
    config.rdma_gid_index = env.parse(shared!("IB_GID_INDEX"), "a number from 0 to 255, or -1", index)?.flatten();
    let timeout = env.parse(shared!("IB_TIMEOUT"), "a number from 0 to 31", |value| byte(value).filter(|&v| v < 32))?;
    config.rdma_timeout = timeout.unwrap_or(config.rdma_timeout);
    Ok(config)
}

fn ports(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (0 < first && first <= last).then_some(first..=last)
}

fn speed(text: &str) -> Option<NetworkSpeed> {
    let measure = |text: &str, units: &[(&str, f64)]| {
        let value = |&(unit, scale): &(&str, f64)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * scale);
        units.iter().find_map(value).filter(|value| value.is_finite())
    };
    let text = text.to_lowercase();
    let (latency, bandwidth) = text.split_once(',')?;
    let latency = measure(latency.trim(), &[("us", 1e-6), ("µs", 1e-6), ("ms", 1e-3)])?;
    let bandwidth = measure(bandwidth.trim().trim_end_matches("/s"), &[("mbit", 1e6), ("gbit", 1e9)])?;
    (bandwidth >= 1.0).then_some(NetworkSpeed::new(Duration::try_from_secs_f64(latency).ok()?, bandwidth as u64))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    fn read(variables: &[(&str, &str)]) -> Result<Config> {
        super::read(&Environment::new(&|name| variables.iter().find(|(n, _)| *n == name).map(|(_, v)| v.to_string())))
    }

    #[test]
    fn values_are_read_in_any_case_and_empty_ones_are_unset() {
        let config = read(&[("OXCCL_ALGO", " Ring "), ("OXCCL_ZERO_COPY", ""), ("OXCCL_TIMEOUT", "0.5")]).unwrap();
        assert_eq!(config.algorithms, oxccl_plan::Algorithm::Ring.into());
        assert!(config.zero_copy);
        assert_eq!(config.timeout, Some(Duration::from_millis(500)));
    }

    #[test]
    fn our_name_wins_over_nccls() {
        assert_eq!(read(&[("NCCL_DEBUG", "INFO")]).unwrap().log_level, LogLevel::Info);
        assert_eq!(read(&[("NCCL_DEBUG", "INFO"), ("OXCCL_DEBUG", "trace")]).unwrap().log_level, LogLevel::Trace);
        let file = |ours| read(&[("NCCL_TOPO_FILE", "a.xml"), ("OXCCL_TOPO_FILE", ours)]).unwrap().topology_file;
        assert_eq!(["", "b.txt"].map(file), [Some("a.xml".into()), Some("b.txt".into())]);
    }

    #[test]
    fn a_bad_value_is_answered_with_the_good_ones() {
        let error = read(&[("OXCCL_GPU_WAIT", "spin")]).unwrap_err();
        assert_eq!(error.to_string(), "OXCCL_GPU_WAIT=spin is not valid: use one of auto, poll, stream");
        for timeout in ["0", "-1", "nan", "soon"] {
            assert!(matches!(read(&[("OXCCL_TIMEOUT", timeout)]), Err(Error::Setting { .. })), "{timeout}");
        }
    }

    #[test]
    fn nccls_transport_switches_are_read() {
        let config = read(&[("NCCL_SHM_DISABLE", "0x1"), ("NCCL_NET", "Socket"), ("NCCL_P2P_LEVEL", "pix")]).unwrap();
        assert_eq!((config.shared_memory, config.rdma, config.peer_access), (false, false, Some(GpuDistance::Pix)));
        let config = read(&[("NCCL_P2P_DISABLE", "1"), ("NCCL_P2P_LEVEL", "SYS"), ("NCCL_IB_DISABLE", "1")]).unwrap();
        assert_eq!((config.shared_memory, config.rdma, config.peer_access), (true, false, None));
        assert_eq!(read(&[("NCCL_IB_GID_INDEX", "-1")]).unwrap().rdma_gid_index, None);
        assert_eq!(read(&[("NCCL_IB_GID_INDEX", "3")]).unwrap().rdma_gid_index, Some(3));
    }

    #[test]
    fn what_only_nccl_has_is_noted_and_falls_back() {
        let config = read(&[("NCCL_ALGO", "NVLS"), ("NCCL_NET", "AWS Libfabric")]).unwrap();
        assert_eq!((config.algorithms, config.rdma), (Algorithms::default(), true));
        assert_eq!(config.ignored, ["the algorithm nvls", "the network plugin AWS Libfabric"]);
    }

    #[test]
    fn ports_and_network_speeds_need_both_parts() {
        assert_eq!(read(&[("OXCCL_PORTS", "5000 - 5010")]).unwrap().ports, Some(5000..=5010));
        assert_eq!(read(&[("OXCCL_PORTS", "5000")]).unwrap().ports, Some(5000..=5000));
        let speed = NetworkSpeed::new(Duration::from_micros(1500), 2_500_000_000);
        assert_eq!(read(&[("OXCCL_NETWORK", "1.5ms, 2.5Gbit")]).unwrap().network, Some(speed));
        for ports in ["9-8", "0-5", "1-70000", "5-", "any"] {
            assert!(matches!(read(&[("OXCCL_PORTS", ports)]), Err(Error::Setting { .. })), "{ports}");
        }
        for network in ["50us", "50,10gbit", "50us,0gbit", "-1us,1gbit", "1us,infgbit"] {
            assert!(matches!(read(&[("OXCCL_NETWORK", network)]), Err(Error::Setting { .. })), "{network}");
        }
    }
}
