"""Tiny pipelines of each family, which diffusers builds with random weights."""

import json
import string

import diffusers
import torch
import transformers

SIDE = 16
CLASSES = {0: "across", 1: "down", 2: "tabby, tabby cat"}


def _autoencoder(kind=diffusers.AutoencoderKL, **fields):
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2}
    return kind(
        block_out_channels=(8, 8), norm_num_groups=4, latent_channels=4, sample_size=SIDE, **blocks, **fields
    )


def _ddim(**fields):
    betas = {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012}
    return diffusers.DDIMScheduler(clip_sample=False, **betas, **fields)


def _text(folder, kind):
    letters = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    words = ["<|startoftext|>", "<|endoftext|>", *letters]
    (folder / "vocab.json").write_text(json.dumps({word: place for place, word in enumerate(words)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "projection_dim": 8, "num_attention_heads": 2}
    config = transformers.CLIPTextConfig(
        vocab_size=len(words), num_hidden_layers=2, bos_token_id=0, eos_token_id=1, **sizes
    )
    return kind(config).eval(), transformers.CLIPTokenizer.from_pretrained(folder, model_max_length=77)


def unconditional(folder, quantised=True, scaling_factor=0.5):
    blocks = {"down_block_types": ("DownBlock2D",) * 2, "up_block_types": ("UpBlock2D",) * 2}
    unet = diffusers.UNet2DModel(
        SIDE // 2, 4, 4, block_out_channels=(8, 8), norm_num_groups=4, layers_per_block=1, **blocks
    )
    kind = diffusers.VQModel if quantised else diffusers.AutoencoderKL
    return diffusers.LDMPipeline(
        _autoencoder(kind, scaling_factor=scaling_factor), unet, _ddim(prediction_type="v_prediction")
    )


def dit(folder):
    sizes = {"num_attention_heads": 2, "attention_head_dim": 8, "num_layers": 1, "sample_size": SIDE // 2}
    transformer = diffusers.DiTTransformer2DModel(
        in_channels=4, out_channels=8, num_embeds_ada_norm=1000, **sizes
    )
    return diffusers.DiTPipeline(
        transformer.eval(), _autoencoder(scaling_factor=40.0), _ddim(), id2label=CLASSES
    )


def stable_diffusion(folder, version=1):
    unet = diffusers.UNet2DConditionModel(
        sample_size=SIDE // 2,
        block_out_channels=(8, 8),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=8,
        attention_head_dim=2,
        use_linear_projection=version == 2,
    )
    scheduler = _ddim(prediction_type="epsilon" if version == 1 else "v_prediction", steps_offset=1)
    encoder, tokenizer = _text(folder, transformers.CLIPTextModel)
    autoencoder = _autoencoder(scaling_factor=20.0 if version == 1 else 1.5)
    return diffusers.StableDiffusionPipeline(
        autoencoder, encoder, tokenizer, unet, scheduler, None, None, requires_safety_checker=False
    )


def stable_diffusion_3(folder):
    transformer = diffusers.SD3Transformer2DModel(
        sample_size=SIDE // 2,
        in_channels=4,
        out_channels=4,
        num_layers=1,
        attention_head_dim=8,
        num_attention_heads=2,
        joint_attention_dim=16,
        caption_projection_dim=16,
        pooled_projection_dim=16,
        pos_embed_max_size=16,
    )
    first, second = (_text(folder, transformers.CLIPTextModelWithProjection) for _ in range(2))
    autoencoder = _autoencoder(scaling_factor=1.5305, shift_factor=0.0609)
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0)
    return diffusers.StableDiffusion3Pipeline(
        transformer, scheduler, autoencoder, *first, *second, None, None
    )


def saved(build, folder, **options):
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    pipeline = build(folder, **options)
    pipeline.set_progress_bar_config(disable=True)
    pipeline.save_pretrained(folder / "pipeline")
    return pipeline, folder / "pipeline"
