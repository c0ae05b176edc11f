"""What this processor, and torch's kernels for it, are good at."""

import torch

from driftguide.acceleration import onednn


def has_onednn() -> bool:
    return onednn.on_x86() and not onednn.has_changed()


def runs_bfloat16() -> bool:
    return not onednn.has_changed() and onednn.takes_bfloat16()


def has_fast_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16")) and runs_bfloat16()


def has_amx() -> bool:
    return bool(torch.cpu.get_capabilities().get("amx_bf16"))


def has_slow_products() -> bool:
    """Whether torch's matrix products are slow: on AMD's AVX-512, MKL has half of oneDNN's speed."""
    found = torch.cpu.get_capabilities()
    return has_onednn() and bool(found.get("avx512_f")) and "AMD" in found.get("cpu_name", "")
