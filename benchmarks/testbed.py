"""Hosts made of network namespaces on one bridge, whose links can be slowed and delayed. Needs root."""

import json
import os
import secrets
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PORT = 29400


@dataclass(frozen=True)
class Network:
    """What each host's link to the switch is like, in both directions."""

    hosts: int
    mbit: int | None = None
    delay_ms: float = 0
    # Whether TCP keeps a slowed link full: acknowledgements pass the queued data, and no sender paces itself.
    is_kept_full: bool = False


def shell(command: str) -> None:
    subprocess.run(command.split(), check=True)


def address(host: int) -> str:
    return f"192.0.2.{host + 1}"


def hardware_address(host: int) -> str:
    return f"02:00:00:00:00:{host + 1:02x}"


class Testbed:
    """Use `testbed` to get one."""

    def __init__(self, network: Network, cleanup: ExitStack) -> None:
        self.network, self.cleanup = network, cleanup
        self.switch = self.add_namespace("switch")
        self.names = [self.add_namespace(str(host)) for host in range(network.hosts)]
        shell(f"ip -n {self.switch} link add core up type bridge")
        for host in range(network.hosts):
            self.plug_in(host)

    def add_namespace(self, label: str) -> str:
        name = f"oxbench{os.getpid()}-{label}"
        shell(f"ip netns add {name}")
        self.cleanup.callback(shell, f"ip netns delete {name}")
        shell(f"ip netns exec {name} sysctl -qw net.ipv6.conf.default.disable_ipv6=1")
        if self.network.is_kept_full:
            shell(f"ip netns exec {name} sysctl -qw net.ipv4.tcp_congestion_control=reno")
        shell(f"ip -n {name} link set lo up")
        return name

    def plug_in(self, host: int) -> None:
        name, port = self.names[host], f"port{host}"
        bridge = self.add_delay(host) if self.network.delay_ms else "core"
        shell(f"ip -n {self.switch} link add {port} master {bridge} up type veth peer name eth0 netns {name}")
        shell(f"ip -n {name} link set eth0 address {hardware_address(host)} up")
        shell(f"ip -n {name} address add {address(host)}/24 dev eth0")
        others = (other for other in range(self.network.hosts) if other != host)
        neighbours = (f"neighbour add {address(other)} lladdr {hardware_address(other)} dev eth0\n" for other in others)
        subprocess.run(["ip", "-n", name, "-batch", "-"], input="".join(neighbours), text=True, check=True)
        if mbit := self.network.mbit:
            self.slow_down(name, "eth0", mbit)
            self.slow_down(self.switch, port, mbit)

    def slow_down(self, namespace: str, device: str, mbit: int) -> None:
        # The bucket holds a millisecond of traffic, and the queue loses nothing that TCP's windows allow.
        limit = f"limit {16 << 20}"
        rules = [("qdisc", f"root handle 1: tbf rate {mbit}mbit burst {max(mbit * 125, 3200)} {limit}")]
        if self.network.is_kept_full:
            rules.append(("qdisc", "parent 1:1 handle 2: htb default 2"))
            for band in (1, 2):
                rules.append(("class", f"parent 2: classid 2:{band} htb rate 10gbit prio {band} quantum 1514"))
                rules.append(("qdisc", f"parent 2:{band} bfifo {limit}"))
            # Packets under 64 bytes go first.
            rules.append(("filter", "parent 2: protocol ip u32 match u16 0 0xffc0 at 2 flowid 2:1"))
        for kind, rule in rules:
            shell(f"tc -n {namespace} {kind} add dev {device} {rule}")

    def add_delay(self, host: int) -> str:
        """Returns a bridge that reaches the core through `wirefilter`, since not every kernel has netem."""
        edge, near, far = f"edge{host}", f"near{host}", f"far{host}"
        shell(f"ip -n {self.switch} link add {edge} up type bridge")
        for tap, bridge in ((near, edge), (far, "core")):
            shell(f"ip -n {self.switch} tuntap add {tap} mode tap")
            shell(f"ip -n {self.switch} link set {tap} master {bridge} txqueuelen 10000 up")
        hub = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory())) / "hub"
        self.start(self.switch, ["vde_switch", "--hub", "--tap", near, "--sock", str(hub)])
        deadline = time.monotonic() + 10
        while not (hub / "ctl").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        wire = f"exec wirefilter -v {hub}:tap://{far} -d {self.network.delay_ms:g} 2>{hub}.log"
        self.start(self.switch, ["sh", "-c", wire])
        return edge

    def start(
        self, namespace: str, command: Sequence[str], stdout: int = subprocess.DEVNULL
    ) -> "subprocess.Popen[str]":
        """Starts a process that ends with the test bed. Its input stays open, which the vde tools need."""
        command = ["ip", "netns", "exec", namespace, *command]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout, text=True)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.send_signal, signal.SIGKILL)
        return process

    def iperf_gbps(self, seconds: int) -> float:
        """What one TCP stream carries from host 0 to host 1, in gigabytes a second."""
        server = self.start(self.names[1], ["iperf3", "--server", "--one-off", "--forceflush"], subprocess.PIPE)
        assert server.stdout is not None
        next(line for line in server.stdout if "listening" in line)
        client = ["iperf3", "--client", address(1), "--time", str(seconds), "--omit", "1", "--json"]
        report, _ = self.start(self.names[0], client, subprocess.PIPE).communicate(timeout=seconds + 30)
        return float(json.loads(report)["end"]["sum_received"]["bits_per_second"]) / 8e9

    def bench(
        self, oxccl: Path, arguments: Sequence[str], timeout: float, each: int = 1, settings: Sequence[str] = ()
    ) -> list[dict[str, Any]]:
        """Runs `oxccl bench` with so many ranks on `each` host, and returns its lines."""
        homes = [name for name in self.names for _ in range(each)]
        job = [
            *settings,
            f"OXCCL_ROOT={address(0)}:{PORT}",
            f"OXCCL_SIZE={len(homes)}",
            f"OXCCL_SECRET={secrets.token_hex()}",
        ]
        command = [str(oxccl), "bench", "--json", *arguments]
        ranks = [
            self.start(name, ["env", *job, f"OXCCL_RANK={rank}", *command], subprocess.PIPE)
            for rank, name in enumerate(homes)
        ]
        printed = [rank.communicate(timeout=timeout)[0] for rank in ranks]
        if any(rank.returncode for rank in ranks):
            raise RuntimeError(f"oxccl bench {' '.join(arguments)} failed")
        return [json.loads(line) for line in printed[0].splitlines()]


@contextmanager
def testbed(network: Network) -> Iterator[Testbed]:
    with ExitStack() as cleanup:
        yield Testbed(network, cleanup)
