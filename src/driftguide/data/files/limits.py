"""Limits on input size. Each is checked from a header, before the work that it guards."""

from driftguide.support.errors import InputError

MAX_PIXELS = 80_000_000
MAX_EXPANSION = 200
ALWAYS_ALLOWED_BYTES = 256 * 2**20
MAX_FILE_BYTES = 2**30
MAX_MODEL_SIDE = 1024


def check_pixels(name: str, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise too_many_pixels(f"{name} ({height}×{width})")


def too_many_pixels(name: str) -> InputError:
    return InputError(f"{name} is past the limit of {MAX_PIXELS:,} pixels an image. Shrink or remove it.")


def check_model_size(height: int, width: int) -> None:
    if max(height, width) > MAX_MODEL_SIDE and height > 1:  # A signal has a limit of its own.
        raise InputError(
            f"{height}×{width} is past the limit of {MAX_MODEL_SIDE} pixels a side for a model's images. "
            "Use a smaller size."
        )


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * packed):
        raise InputError(
            f"{name} expands from {packed:,} to {unpacked:,} bytes or more, past the limit of "
            f"{MAX_EXPANSION} times its size. If you trust it, unpack it and give the result."
        )
