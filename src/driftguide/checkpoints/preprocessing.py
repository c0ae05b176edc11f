"""What the image processors of transformers and timm do, repeated differentiably."""

from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from driftguide.networks.resize import resize

SizeConfig = tuple[int, int]
# From this side on, processors with a `crop_pct` stretch the image and do not crop it.
_UNCROPPED_SIDE = 384


class Preprocessing:
    """Turns images in [−1, 1] into a network's inputs, by a resize, a centre crop and a normalisation."""

    def __init__(self, processor: Any, channels: int) -> None:
        self.processor = processor
        self.channels = channels

    def __call__(self, x: Tensor) -> dict[str, Tensor]:
        x = x.mean(1, keepdim=True) if self.channels == 1 else x.expand(-1, 3, -1, -1)
        resized, cropped = self.sizes(x.shape[2], x.shape[3])
        x = resize((x + 1) * 127.5, resized, self.resample())
        top, left = (self.margin(whole - part) for whole, part in zip(resized, cropped, strict=True))
        return self.inputs(self.normalised(x[..., top : top + cropped[0], left : left + cropped[1]]))

    def sizes(self, height: int, width: int) -> tuple[SizeConfig, SizeConfig]:
        """The image's size after the resize, and after the crop."""
        processor = self.processor
        resized = (height, width)
        crop = processor.crop_size if processor.do_center_crop else None
        cropped = (crop.height, crop.width) if crop else None
        if processor.do_resize and (edge := processor.size.shortest_edge):
            kept = getattr(processor, "crop_pct", None)
            if kept and edge >= _UNCROPPED_SIDE:
                return (edge, edge), (edge, edge)
            if kept:
                cropped = edge, edge
                edge = int(edge / kept)
            resized = _with_shortest_edge(edge, height, width)
        elif processor.do_resize and processor.size.height:
            resized = processor.size.height, processor.size.width
        return resized, cropped or resized

    def resample(self) -> Image.Resampling:
        chosen = self.processor.resample
        return Image.Resampling.BILINEAR if chosen is None else Image.Resampling(chosen)

    def margin(self, excess: int) -> int:
        return excess // 2

    def normalised(self, x: Tensor) -> Tensor:
        processor = self.processor
        x = x * processor.rescale_factor if processor.do_rescale else x
        return _standardised(x, processor.image_mean, processor.image_std) if processor.do_normalize else x

    def inputs(self, x: Tensor) -> dict[str, Tensor]:
        return {"pixel_values": x}


class _Timm(Preprocessing):
    def sizes(self, height: int, width: int) -> tuple[SizeConfig, SizeConfig]:
        config = self.processor.data_config
        _, rows, columns = config["input_size"]
        scaled = int(rows / config["crop_pct"]), int(columns / config["crop_pct"])
        if config["crop_mode"] == "squash":
            return scaled, (rows, columns)
        if config["crop_mode"] == "border" and height * columns != width * rows:
            raise NotImplementedError("it pads images of this shape")
        if rows == columns:
            return _with_shortest_edge(scaled[0], height, width), (rows, columns)
        zoom = max(scaled[0] / height, scaled[1] / width)
        return (round(height * zoom), round(width * zoom)), (rows, columns)

    def resample(self) -> Image.Resampling:
        return Image.Resampling[self.processor.data_config["interpolation"].upper()]

    def margin(self, excess: int) -> int:
        return round(excess / 2)

    def normalised(self, x: Tensor) -> Tensor:
        return _standardised(x / 255, self.processor.data_config["mean"], self.processor.data_config["std"])


class _Siglip2(Preprocessing):
    """SigLIP2's preprocessing, which keeps an image's proportions and gives a padded list of patches."""

    def sizes(self, height: int, width: int) -> tuple[SizeConfig, SizeConfig]:
        rows, columns = _patch_grid(self.processor, height, width)
        size = rows * self.processor.patch_size, columns * self.processor.patch_size
        return size, size

    def inputs(self, x: Tensor) -> dict[str, Tensor]:
        side = self.processor.patch_size
        slots = self.processor.max_num_patches
        rows = x.shape[2] // side
        columns = x.shape[3] // side
        patches = x.reshape(len(x), -1, rows, side, columns, side).permute(0, 2, 4, 3, 5, 1)
        tokens = patches.reshape(len(x), rows * columns, -1)
        used = torch.arange(slots, device=x.device) < rows * columns
        return {
            "pixel_values": F.pad(tokens, (0, 0, 0, slots - rows * columns)),
            "pixel_attention_mask": used.int().expand(len(x), -1),
            "spatial_shapes": torch.tensor([[rows, columns]] * len(x), device=x.device),
        }


def preprocessing_of(processor: Any, config: Any) -> Preprocessing:
    if hasattr(processor, "data_config"):
        return _Timm(processor, processor.data_config["input_size"][0])
    kind = _Siglip2 if hasattr(processor, "max_num_patches") else Preprocessing
    return kind(processor, getattr(getattr(config, "vision_config", config), "num_channels", 3))


@lru_cache(maxsize=16)
def _patch_grid(processor: Any, height: int, width: int) -> list[int]:
    blank = Image.new("RGB", (width, height))
    return processor(images=blank, return_tensors="pt")["spatial_shapes"][0].tolist()


def _with_shortest_edge(edge: int, height: int, width: int) -> SizeConfig:
    return edge * height // min(height, width), edge * width // min(height, width)


def _standardised(x: Tensor, mean: Any, deviation: Any) -> Tensor:
    return (x - x.new_tensor(mean).reshape(-1, 1, 1)) / x.new_tensor(deviation).reshape(-1, 1, 1)
