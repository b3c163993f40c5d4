"""JAX's collectives across processes. JAX cannot be asked for NCCL's version, so the proof is the log alone."""

import os
import re
import socket
from functools import cache

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from rank import (
    LARGE,
    PREVIOUS,
    RANK,
    RANKS,
    SIZE,
    Skip,
    case,
    claim_communicator,
    from_rank_0,
    inputs,
    run_cases,
    same,
)

AXIS = "ranks"
REFUSAL = re.compile(r"duplicate (gpu|device)|same (gpu|device)|already in use by", re.IGNORECASE)

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax.config.update("jax_platforms", "cuda")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}".encode()


@cache
def mesh():
    if not jax.distributed.is_initialized():
        address = from_rank_0("coordinator", free_address).decode()
        jax.distributed.initialize(
            address,
            SIZE,
            RANK,
            local_device_ids=[0],
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    # No communicator exists yet, so a refusal here is JAX's own. Any other error is a failure.
    try:
        devices = jax.devices()
    except RuntimeError as error:
        if REFUSAL.search(str(error)):
            raise Skip(f"JAX refuses to let processes share a GPU: {error}") from error
        raise
    claim_communicator()
    return Mesh(np.array(sorted(devices, key=lambda device: device.process_index)), (AXIS,))


def on_ranks(function):
    """Compiles `function` of one rank's row. The result takes all ranks' rows, and returns this rank's."""
    split = PartitionSpec(AXIS)
    compiled = jax.jit(jax.shard_map(function, mesh=mesh(), in_specs=split, out_specs=split))

    def call(data):
        own = jax.make_array_from_process_local_data(NamedSharding(mesh(), split), data[RANK], (data.size,))
        return np.asarray(compiled(own).addressable_data(0))

    return call


@case
def psum():
    summed = on_ranks(lambda own: lax.psum(own, AXIS))
    for seed in range(3):
        data = inputs(LARGE, seed)
        same(f"sum {seed}", summed(data), data.sum(0))


@case
def all_gather():
    data = inputs(LARGE)
    same("the whole", on_ranks(lambda own: lax.all_gather(own, AXIS, tiled=True))(data), data.ravel())


@case
def psum_scatter():
    data = inputs(SIZE * LARGE)
    share = on_ranks(lambda own: lax.psum_scatter(own, AXIS, tiled=True))(data)
    same("the share", share, data.sum(0).reshape(SIZE, LARGE)[RANK])


@case
def all_to_all():
    data = inputs(SIZE * LARGE)
    shares = on_ranks(lambda own: lax.all_to_all(own, AXIS, 0, 0, tiled=True))(data)
    same("the shares", shares, data.reshape(SIZE, SIZE, LARGE)[:, RANK].ravel())


@case
def ppermute():
    data, ring = inputs(LARGE), [(rank, (rank + 1) % SIZE) for rank in RANKS]
    same("the message", on_ranks(lambda own: lax.ppermute(own, AXIS, ring))(data), data[PREVIOUS])


run_cases()
jax.distributed.shutdown()
