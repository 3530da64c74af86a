"""How much memory a batch may take on its device, and how to tell that it has run out."""

import ctypes
import gc

import torch

from engines.memory_estimate import CUDA_ON_GPU

# Only CUDA's own allocator has an error class for it.
_RUN_OUT = ("out of memory", "can't allocate memory", "ALLOC_FAILED")


def has_run_out(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and any(words in str(error) for words in _RUN_OUT)


def keep_to_cap(device: str, cap: int | None) -> None:
    """Have torch refuse what would take this process past its share of a GPU."""
    if device == "cuda" and cap:
        # The share covers CUDA's context too, which torch does not count.
        for_tensors = max(0, cap - CUDA_ON_GPU)
        torch.cuda.set_per_process_memory_fraction(min(1.0, for_tensors / torch.cuda.mem_get_info()[1]))


def cache_budget(device: str, planned: int) -> int:
    """Return the bytes that the cache may take.

    In RAM that is what the pool has `planned` for. On a GPU of its own it is half of what is free, which leaves
    the rest for a pass's activations, and for a trainer's next peak.
    """
    if device == "cuda":
        used, (unclaimed, total) = torch.cuda.memory_allocated(), torch.cuda.mem_get_info()
        cap = int(torch.cuda.get_per_process_memory_fraction() * total)
        return max(0, min(unclaimed + torch.cuda.memory_reserved(), cap) - used) // 2
    if device == "mps":
        free = torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
        return max(0, min(planned, free // 2))
    return planned


def gpu_bytes(device: str) -> int:
    if device == "cuda":
        return torch.cuda.memory_reserved()
    return torch.mps.driver_allocated_memory() if device == "mps" else 0


def give_back(device: str) -> None:
    """Return freed memory to the system. Every allocator keeps it otherwise."""
    if device != "cpu":
        gc.collect()
    if device == "cuda":
        torch.cuda.empty_cache()
    elif device == "mps":
        torch.mps.empty_cache()
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # glibc's
    if trim:
        trim(0)
