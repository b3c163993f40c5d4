//! Listening, within the interfaces and ports that the settings allow.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::io::Errno;

use super::endpoint::{self, Endpoint};
use super::socket::is_shortage;
use super::{Socket, interfaces, random};
use crate::{Config, Error, Result};

/// A port that the kernel picks for one address may be taken at another.
const TRIES_OF_ANY_PORT: usize = 32;

/// Sockets that take calls for one purpose.
#[derive(Default)]
pub(crate) struct Listener {
    pub(super) sockets: Vec<Socket>,
}

impl Listener {
    /// At an abstract Unix name.
    pub(crate) fn local(name: &str) -> Result<Self, Errno> {
        Ok(Self { sockets: vec![Socket::listen_at_name(name)?] })
    }

    /// At a free TCP port of `config.ports`. Also says where others can reach it.
    pub(crate) fn open(config: &Config) -> Result<(Self, Endpoint)> {
        Self::open_preferring(config, None)
    }

    /// The same, with the addresses of one `interface` before all others.
    pub(crate) fn open_preferring(config: &Config, interface: Option<&str>) -> Result<(Self, Endpoint)> {
        let (addresses, is_confined) = (Self::addresses(config, interface)?, config.interfaces.is_explicit());
        let Some(range) = &config.ports else {
            let outcome = Self::first_free([0; TRIES_OF_ANY_PORT], is_confined, addresses)?;
            return outcome.ok_or_else(|| refusal("no port is free".into()));
        };
        // Ranks that start together would otherwise all try the same ports in turn.
        let mut ports: Vec<_> = range.clone().filter(|&port| Some(port) != config.meeting_port).collect();
        let start = usize::from(u16::from_le_bytes(random()?)).checked_rem(ports.len());
        ports.rotate_left(start.unwrap_or(0));
        Self::first_free(ports, is_confined, addresses)?.ok_or_else(|| {
            let (first, last) = (range.start(), range.end());
            refusal(format!(
                "all of OXCCL_PORTS={first}-{last} are in use; allow a port for each rank of each communicator on a \
                 host, and one more"
            ))
        })
    }

    /// At this very `port`: of those among `only` that are this host's, or else of every address.
    pub(crate) fn at_port(port: u16, only: Option<Vec<IpAddr>>) -> Result<Self> {
        let outcome = Self::first_free([port], only.is_some(), only.unwrap_or_default())?;
        outcome.map(|(listener, _)| listener).ok_or_else(|| refusal(format!("port {port} is in use; choose another")))
    }

    /// The names of the interfaces that are worth [preferring](Self::open_preferring).
    pub(crate) fn best_interfaces(config: &Config) -> Vec<String> {
        interfaces::best(interfaces::list().unwrap_or_default(), &config.interfaces)
    }

    /// Those of this host that `config` allows, beginning with the interface `first`. An error if there are none.
    pub(crate) fn addresses(config: &Config, first: Option<&str>) -> Result<Vec<IpAddr>> {
        let all = interfaces::list().map_err(Error::system("list the network interfaces"))?;
        let addresses = interfaces::choose(all, &config.interfaces, first);
        if addresses.is_empty() {
            return Err(refusal("no interface that NCCL_SOCKET_IFNAME allows is up and has an address".into()));
        }
        Ok(addresses)
    }

    /// Whether `config` allows no address, or a sandbox hides them all. A shortage says nothing about that.
    pub(crate) fn is_offline(config: &Config) -> bool {
        match interfaces::list() {
            Ok(all) => interfaces::choose(all, &config.interfaces, None).is_empty(),
            Err(cause) => !Errno::from_io_error(&cause).is_some_and(is_shortage),
        }
    }

    /// Takes the calls of both.
    pub(crate) fn and(mut self, mut other: Self) -> Self {
        // Sockets close in order, and the first opened closes last: whoever can open that can open the rest.
        other.sockets.append(&mut self.sockets);
        other
    }

    fn first_free(
        ports: impl IntoIterator<Item = u16>,
        is_confined: bool,
        addresses: Vec<IpAddr>,
    ) -> Result<Option<(Self, Endpoint)>> {
        for port in ports {
            let mut endpoint = Endpoint { addresses: addresses.clone(), port, namespace: endpoint::namespace() };
            let bind = if is_confined { bind_each } else { bind_all };
            match bind(&mut endpoint) {
                Ok(sockets) => return Ok(Some((Self { sockets }, endpoint))),
                Err(Errno::ADDRINUSE) => {}
                Err(errno) => return Err(refusal(std::io::Error::from(errno).to_string())),
            }
        }
        Ok(None)
    }
}

fn refusal(cause: String) -> Error {
    Error::System { action: "listen for TCP connections", cause }
}

/// One socket for every address of both families, or of IPv4 where the kernel has no IPv6.
fn bind_all(endpoint: &mut Endpoint) -> Result<Vec<Socket>, Errno> {
    let socket = match Socket::listen((Ipv6Addr::UNSPECIFIED, endpoint.port).into()) {
        Err(errno) if errno != Errno::ADDRINUSE => Socket::listen((Ipv4Addr::UNSPECIFIED, endpoint.port).into()),
        outcome => outcome,
    }?;
    endpoint.port = socket.address()?.port();
    Ok(vec![socket])
}

/// A socket for each address, less those that the kernel is still checking for duplicates.
fn bind_each(endpoint: &mut Endpoint) -> Result<Vec<Socket>, Errno> {
    let mut sockets = Vec::new();
    for address in std::mem::take(&mut endpoint.addresses) {
        let socket = match Socket::listen(SocketAddr::new(address, endpoint.port)) {
            Err(Errno::ADDRNOTAVAIL) => continue,
            outcome => outcome?,
        };
        endpoint.port = socket.address()?.port();
        endpoint.addresses.push(address);
        sockets.push(socket);
    }
    if sockets.is_empty() { Err(Errno::ADDRNOTAVAIL) } else { Ok(sockets) }
}
