"""What is compared, and the ratio that each comparison aims at."""

from dataclasses import dataclass, field
from typing import Literal

KIB, MIB = 1 << 10, 1 << 20
CPU_SIZES = (64, KIB, 64 * KIB, MIB, 16 * MIB, 128 * MIB)
GPU_SIZES = (KIB, 64 * KIB, MIB, 16 * MIB, 256 * MIB)
OTHER_CALLS = ("all_gather", "reduce_scatter", "broadcast", "all_to_all")
# No single size's ratio may be lower.
FLOOR = 0.95

Environment = dict[str, str]


@dataclass(frozen=True)
class Variant:
    """One way to run oxccl, and the mode of the harness that it is held against or, on the GPU, runs in."""

    name: str
    mode: str
    # For the geometric mean of the peer's time over ours.
    bar: float
    # For `oxccl bench`, on the CPU.
    flags: tuple[str, ...] = ()
    environment: Environment = field(default_factory=dict)
    smallest: int = 0


@dataclass(frozen=True)
class Row:
    """A call on a number and a kind of ranks. Crowded ranks are held to two cores."""

    kind: Literal["cpu", "crowded", "tcp", "threads", "processes"]
    ranks: int
    sizes: tuple[int, ...]
    variants: tuple[Variant, ...]
    call: str = "all_reduce"
    data_type: str = "f32"

    @property
    def on_gpu(self) -> bool:
        return self.kind in ("threads", "processes")

    @property
    def peer(self) -> str:
        return "NCCL" if self.on_gpu else "best MPI" if self.kind == "cpu" else "Open MPI"

    @property
    def name(self) -> str:
        detail = self.call if self.data_type == "f32" else f"{self.call}-{self.data_type}"
        return f"{'gpu-' if self.on_gpu else ''}{self.kind}-{self.ranks}-{detail}"

    def case(self, mode: str, size: int, calls: int) -> str:
        """An argument for the harnesses."""
        return f"{mode}:{self.call}:{self.data_type}:{size}:{calls}"

    def calls_on_gpu(self, size: int) -> int:
        """In a batch. Between processes its start costs a switch, so it has as many as NCCL's milliseconds allow."""
        return {2: 50, 4: 4}[self.ranks] if self.kind == "processes" else min(200, 1024 * MIB // size)


SHARED = Variant("shared buffers", "plain", 2, ("--shared-buffers",), smallest=64 * KIB)
LOOPBACK = {"NCCL_SOCKET_IFNAME": "=lo", "NCCL_IB_DISABLE": "1"}
# Then fewer of the threads' streams share a hardware queue.
MANY_QUEUES = {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}
STAGED = {"OXCCL_ZERO_COPY": "0"}
ON_THREADS = (
    Variant("plain launches", "plain", 1.8),
    Variant("in a graph", "graph", 3),
    Variant("in a graph, staged", "graph", 2.3, environment=STAGED),
)


def ordinary(bar: float) -> Variant:
    return Variant("ordinary buffers", "plain", bar)


def over_tcp(ranks: int) -> Variant:
    return Variant("over TCP", "plain", 1.2, ("--hosts", str(ranks)), LOOPBACK)


ROWS = (
    *(Row("cpu", ranks, CPU_SIZES, (ordinary(1.5), SHARED)) for ranks in (2, 8)),
    *(Row("cpu", ranks, CPU_SIZES, (ordinary(1.3),), call) for ranks in (2, 8) for call in OTHER_CALLS),
    Row("crowded", 8, CPU_SIZES[:4], (ordinary(1.5),)),
    *(Row("tcp", ranks, CPU_SIZES, (over_tcp(ranks),)) for ranks in (2, 8)),
    *(Row("threads", ranks, GPU_SIZES, ON_THREADS, data_type=name) for name in ("f32", "bf16") for ranks in (2, 4, 8)),
    *(
        Row("threads", 4, GPU_SIZES, (Variant("in a graph", "graph", 1.5),), call)
        for call in (*OTHER_CALLS, "send_recv")
    ),
    *(Row("processes", ranks, GPU_SIZES[:4], (Variant("a kernel between calls", "kernel", 20),)) for ranks in (2, 4)),
)
