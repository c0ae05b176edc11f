"""What this processor, and torch's kernels for it, are good at."""

import platform

import torch


def has_onednn() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available()


def runs_bfloat16() -> bool:
    """Whether oneDNN takes it at all, natively or by emulation."""
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def has_fast_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16")) and runs_bfloat16()


def has_slow_products() -> bool:
    """torch multiplies matrices in MKL, which has about half of oneDNN's speed on AMD's AVX-512."""
    found = torch.cpu.get_capabilities()
    return has_onednn() and bool(found.get("avx512_f")) and "AMD" in found.get("cpu_name", "")
