"""Keeping freed memory in the process, so that the next feature map need not be paged in again."""

import ctypes
import platform
from functools import cache

# The names of glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_KEPT_BYTES = 2**29
# Older versions of glibc refuse a threshold above the first.
_REUSED_BLOCK_BYTES = (2**25, 2**27)


@cache
def reuse_freed_memory() -> None:
    """Make glibc keep the large blocks that are freed. Page faults otherwise take a fifth of a call."""
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    for size in _REUSED_BLOCK_BYTES:
        mallopt(_M_MMAP_THRESHOLD, size)
    mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
