"""The CUDA stream of a call. No array library is imported: one whose array is at hand has been."""

import sys
from typing import Any

LEGACY_STREAM = 0


def find(array: Any, stream: Any) -> int:
    """The handle of `stream`, or else of the current stream of the library of `array`."""
    if stream is not None:
        return _handle(stream)
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(array, torch.Tensor):
        return int(torch.cuda.current_stream(array.device).cuda_stream)
    if cupy and isinstance(array, cupy.ndarray):
        return int(cupy.cuda.get_current_stream(array.device.id).ptr)
    return LEGACY_STREAM


def _handle(stream: Any) -> int:
    if isinstance(stream, int) and not isinstance(stream, bool) and stream >= 0:
        return stream
    if hasattr(stream, "cuda_stream"):
        return int(stream.cuda_stream)
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    cupy = sys.modules.get("cupy")
    if cupy and isinstance(stream, cupy.cuda.Stream | cupy.cuda.ExternalStream):
        return int(stream.ptr)
    raise TypeError(f"{stream!r} is no CUDA stream: pass torch's, CuPy's, one with __cuda_stream__, or a handle")
