"""Between NumPy, where the references are computed, and torch's tensors on the GPU."""

import numpy as np
import rank
import torch

DEVICE = torch.device("cuda", 0)


def put(array, dtype=torch.float32):
    return torch.from_numpy(np.array(array)).to(dtype).to(DEVICE)


def blank(count, dtype=torch.float32):
    """No input holds a zero, so an element that was never written shows."""
    return put(np.zeros(count), dtype)


def same(what, tensor, expected, tolerance=0.0):
    rank.same(what, tensor.detach().cpu().double().numpy(), expected, tolerance)
