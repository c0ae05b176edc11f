"""What this processor, and the kernels that torch will use on it, are good at."""

import os

import torch

from driftguide.acceleration import onednn

_ONEDNN_LIMITS = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA")
_LIMITS = (*_ONEDNN_LIMITS, "ATEN_CPU_CAPABILITY", "MKL_ENABLE_INSTRUCTIONS")
_BELOW_AVX512 = ("SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2")
_BELOW_BFLOAT16 = (*_BELOW_AVX512, "AVX512_CORE", "AVX512_CORE_VNNI")
_BELOW_AMX = (*_BELOW_BFLOAT16, "AVX512_CORE_BF16", "AVX512_CORE_FP16", "AVX10_1_512", "AVX10_2_512")


def description(device: torch.device) -> object:
    """All that decides which kernels run on the device."""
    if device.type == "cuda":
        return torch.__version__, torch.cuda.get_device_name(device)
    limits = [os.environ.get(name) for name in _LIMITS]
    return torch.__version__, device.type, sorted(torch.cpu.get_capabilities().items()), limits


def has_onednn() -> bool:
    """Whether torch's oneDNN operators work here. Its builds for x86 and for Arm on Linux have them."""
    return torch.backends.mkldnn.is_available() and not onednn.has_changed()


def runs_x86_kernels() -> bool:
    """Whether oneDNN has its kernels for int8 and for many groups."""
    return onednn.on_x86() and has_onednn()


def runs_bfloat16() -> bool:
    return has_onednn() and onednn.takes_bfloat16()


def has_fast_bfloat16() -> bool:
    on_arm = bool(torch.cpu.get_capabilities().get("bf16"))
    return (on_arm or _uses("avx512_bf16", _BELOW_BFLOAT16)) and runs_bfloat16()


def has_amx() -> bool:
    return _uses("amx_bf16", _BELOW_AMX)


def is_amd() -> bool:
    return "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")


def packs_float32_products() -> bool:
    """Whether a linear layer is faster in oneDNN: MKL is slow on AMD, and Arm's library is behind oneDNN."""
    return has_onednn() and (is_amd() or not onednn.on_x86())


def has_slow_products() -> bool:
    """Whether torch's matrix products are slow: on AMD's AVX-512, MKL has half of oneDNN's speed."""
    return is_amd() and _uses("avx512_f", _BELOW_AVX512) and has_onednn()


def _uses(capability: str, limits_without_it: tuple[str, ...]) -> bool:
    """Whether the processor has those instructions, and the environment lets oneDNN use them."""
    limit = next(filter(None, map(os.environ.get, _ONEDNN_LIMITS)), "")
    return bool(torch.cpu.get_capabilities().get(capability)) and limit.upper() not in limits_without_it
