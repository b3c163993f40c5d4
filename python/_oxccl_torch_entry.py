"""Tells torch that the backend `oxccl` exists.

Every `import torch` runs this, in programs that have never heard of oxccl too. So it lies outside the package, loads
nothing native until a group is made, and never raises.
"""

import warnings
from typing import Any


def register() -> None:
    """Make `init_process_group("oxccl")` work. Calling it again changes nothing."""
    try:
        import torch.distributed as dist

        if dist.is_available():
            dist.Backend.register_backend("oxccl", _create, extended_api=True, devices=["cpu", "cuda"])
    except Exception as error:  # noqa: BLE001
        # Under `-W error` the warning would be raised.
        with warnings.catch_warnings(action="always"):
            warnings.warn(f"oxccl could not register its backend with torch: {error!r}", stacklevel=1)


def _create(membership: Any, options: object) -> Any:
    from oxccl.torch_backend.process_group import create

    return create(membership, options)
