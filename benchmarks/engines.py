"""diffusers' U-Net on each engine that makes it faster with a few lines of set-up."""

import io
import os
import sys
from collections.abc import Callable
from functools import cache

import torch
import torch._inductor.config
from diffusers import UNet2DModel

from driftguide.acceleration import processor
from driftguide.checkpoints.hub import CIFAR10

Engine = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""(x_t, one timestep) -> the predicted noise."""


class _Plain(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet2DModel.from_pretrained(CIFAR10.repository, revision=CIFAR10.revision)

    def forward(self, x: torch.Tensor, timestep: torch.Tensor) -> torch.Tensor:
        return self.unet(x, timestep).sample


def in_bfloat16() -> torch.autocast:
    """Where the processor has it."""
    return torch.autocast("cpu", torch.bfloat16, enabled=processor.has_fast_bfloat16())


def eager() -> Engine:
    return _Plain().eval().requires_grad_(False)


def autocast(compiled: bool = False) -> Engine:
    unet = eager().to(memory_format=torch.channels_last)
    network = torch.compile(unet, dynamic=False, options={"freezing": True}) if compiled else unet

    def run(x: torch.Tensor, timestep: torch.Tensor) -> torch.Tensor:
        with torch.no_grad(), in_bfloat16(), torch._inductor.config.patch(freezing=True):
            return network(x.contiguous(memory_format=torch.channels_last), timestep).float()

    return run


def openvino() -> Engine:
    """Compiled for each batch size, in the fastest floating-point type that the processor has."""
    sys.modules["openvino_telemetry"] = None  # Or importing it reports to its makers.
    import openvino as ov

    example = torch.zeros(1, 3, 32, 32), torch.tensor(1)
    converted = ov.convert_model(eager(), example_input=example)
    settings: dict[str, object] = {"INFERENCE_NUM_THREADS": torch.get_num_threads()}
    if processor.runs_x86_kernels() and not processor.has_fast_bfloat16():
        # Under a limit on the kernels it would still choose bfloat16, and then find no kernel.
        settings["INFERENCE_PRECISION_HINT"] = "f32"

    @cache
    def compiled(count: int) -> ov.CompiledModel:
        converted.reshape({0: [count, 3, 32, 32], 1: []})
        return ov.compile_model(converted, "CPU", settings)

    return lambda x, timestep: torch.from_numpy(compiled(len(x))([x.numpy(), timestep.numpy()])[0])


def onnx_runtime() -> Engine:
    """Exported for each batch size, in float32. It has no setting that holds its kernels to AVX2."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()

    @cache
    def session(count: int) -> onnxruntime.InferenceSession:
        exported = io.BytesIO()
        example = torch.zeros(count, 3, 32, 32), torch.tensor(1)
        torch.onnx.export(eager(), example, exported, input_names=["x", "timestep"], dynamo=False)
        return onnxruntime.InferenceSession(exported.getvalue(), options, ["CPUExecutionProvider"])

    def run(x: torch.Tensor, timestep: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(session(len(x)).run(None, {"x": x.numpy(), "timestep": timestep.numpy()})[0])

    return run


ENGINES: dict[str, Callable[[], Engine]] = {
    "eager": eager,
    "autocast": autocast,
    "torch.compile": lambda: autocast(compiled=True),
    "OpenVINO": openvino,
    "ONNX Runtime": onnx_runtime,
}
