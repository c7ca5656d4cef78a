"""ACE-Step's networks and its pipeline, as transformers and diffusers compute them."""

import inspect
from collections.abc import Mapping
from typing import Any

import diffusers
import numpy as np
import tokenizers
import torch
import transformers
from diffusers.pipelines.ace_step import modeling_ace_step

from music import acestep_cases as cases
from music import acestep_fixture as fixture
from music import oracle
from music.parameters import Array
from music.vocabulary import QWEN_SPECIAL

# From the checkpoint's names to diffusers'.
RENAMED = {
    "q_proj": "to_q",
    "k_proj": "to_k",
    "v_proj": "to_v",
    "o_proj": "to_out.0",
    "q_norm": "norm_q",
    "k_norm": "norm_k",
    "proj_in.1": "proj_in_conv",
    "proj_out.1": "proj_out_conv",
}


def renamed(name: str) -> str:
    for old, new in RENAMED.items():
        name = name.replace(old, new)
    return name


def module(kind: Any, config: fixture.Config, parameters: Mapping[str, Array]) -> Any:
    takes = inspect.signature(kind.__init__).parameters
    made = kind(**{name: value for name, value in config.items() if name in takes})
    return oracle.loaded(made, {renamed(name): values for name, values in parameters.items()})


def qwen3(config: fixture.Config, parameters: Mapping[str, Array]) -> Any:
    return oracle.loaded(transformers.Qwen3Model(transformers.Qwen3Config(**config)), parameters)


def vae(config: fixture.Config) -> Any:
    """diffusers ties the encoder's outputs to its first width, which would make it large."""
    whole = diffusers.AutoencoderOobleck(encoder_hidden_size=config["decoder_channels"], **config)
    last = torch.nn.Conv1d(whole.encoder.conv2.in_channels, 2 * fixture.CHANNELS, 3, padding=1)
    whole.encoder.conv2 = torch.nn.utils.weight_norm(last)
    return oracle.loaded(whole, fixture.vae_parameters(config))


def pipeline(config: fixture.Config, vae_config: fixture.Config = fixture.VAE) -> Any:
    p, small = fixture.dit_parameters(config), fixture.encoder_config(config)
    extras = {name: p[name].reshape(1, -1, 64) for name in ["silence_latent", "null_condition_emb"]}
    conditioner = module(diffusers.AceStepConditionEncoder, small, p.under("encoder.") | extras)
    if "encoder_hidden_size" in config:
        # diffusers leaves out the first token, which the authors' XL models prepend.
        timbre = conditioner.timbre_encoder
        timbre.embed_tokens.register_forward_hook(
            lambda _, __, frames: torch.cat([timbre.special_token, frames], dim=1)
        )
    tokenizer = oracle.tokenizer(QWEN_SPECIAL, pad_token="<|endoftext|>")
    tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A <|endoftext|>", special_tokens=[("<|endoftext|>", QWEN_SPECIAL["<|endoftext|>"])]
    )
    return diffusers.AceStepPipeline(
        vae=vae(vae_config),
        text_encoder=qwen3(fixture.TEXT, fixture.text_parameters()),
        tokenizer=tokenizer,
        transformer=module(diffusers.AceStepTransformer1DModel, config, p.under("decoder.")),
        condition_encoder=conditioner,
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(num_train_timesteps=1, shift=1),
        audio_tokenizer=module(
            modeling_ace_step.AceStepAudioTokenizer, small, p.under("tokenizer.")
        ),
        audio_token_detokenizer=module(
            modeling_ace_step.AceStepAudioTokenDetokenizer, small, p.under("detokenizer.")
        ),
    )


def batch(values: Any) -> Any:
    return torch.tensor(values)[None]


def networks(pipe: Any) -> dict[str, Any]:
    conditioner = pipe.condition_encoder
    condition, _ = conditioner(
        batch(cases.TEXT_ROWS),
        torch.ones(1, len(cases.TEXT_ROWS)),
        batch(cases.LYRIC_ROWS),
        torch.ones(1, len(cases.LYRIC_ROWS)),
        conditioner.silence_latent[:, :750],
        torch.tensor([0]),
    )
    levels = pipe.audio_tokenizer.quantizer.get_output_from_indices(batch(cases.SOME_CODES))
    time, given = torch.tensor([cases.TIME]), batch(cases.CONDITION)
    context = torch.cat([batch(cases.SKETCH), torch.ones_like(batch(cases.SKETCH))], dim=-1)
    velocities = [
        pipe.transformer(batch(cases.LATENTS), time, time, rows, context).sample[0]
        for rows in [given, conditioner.null_condition_emb.expand_as(given)]
    ]
    return {
        "condition": condition[0],
        "sketch": pipe.audio_token_detokenizer(levels)[0, :: cases.FRAME_STRIDE],
        "velocities": torch.cat(velocities),
    }


def cuda_noise(seed: int, count: int) -> Any:
    """What torch.randn gives on CUDA for a small BF16 tensor: Philox4x32-10, then Box-Muller."""
    low, high = np.uint64(0xFFFFFFFF), np.uint64(32)
    a, b, c, d = np.zeros((4, count), np.uint64)
    c += np.arange(count, dtype=np.uint64)
    for turn in range(10):
        keys = [
            np.uint64((half + turn * step) % 2**32)
            for half, step in [(seed, 0x9E3779B9), (seed >> 32, 0xBB67AE85)]
        ]
        x, y = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = (y >> high) ^ b ^ keys[0], y & low, (x >> high) ^ d ^ keys[1], x & low
    radius, angle = np.sqrt(-2 * np.log((a + 0.5) / 2**32)), (b + 0.5) * 2 * np.pi / 2**32
    return torch.tensor(radius * np.sin(angle)).bfloat16().float()


def song(pipe: Any, request: dict[str, Any]) -> Any:
    codes = request["audio_codes"].split(",") if request["audio_codes"] else []
    frames = len(codes) * 5 or round(request["duration"] * 25)
    times = [float(time) for time in request.get("custom_timesteps", "0").split(",")][:-1]
    latents = pipe(
        prompt=request["caption"],
        lyrics=request["lyrics"],
        audio_codes="".join(f"<|audio_code_{code}|>" for code in codes) or None,
        audio_duration=request.get("duration", 0),
        vocal_language=request.get("vocal_language", "unknown"),
        num_inference_steps=request.get("inference_steps", 8),
        guidance_scale=request.get("guidance_scale", 1),
        shift=request.get("shift", 3),
        timesteps=times or None,
        latents=cuda_noise(request["seed"], frames * 64).reshape(1, -1, 64),
        output_type="latent",
        **{name: request.get(name) for name in ["bpm", "keyscale", "timesignature"]},
    ).audios
    latents = latents * request.get("latent_rescale", 1) + request.get("latent_shift", 0)
    return pipe.vae.decode(latents.transpose(1, 2)).sample[0].T[:: cases.SAMPLE_STRIDE]


def outputs() -> dict[str, Array]:
    pipes = {name: pipeline(config) for name, config in cases.MODELS.items()}
    language = qwen3(fixture.LANGUAGE, fixture.language_parameters().under("model."))
    last_state = language(batch(cases.TOKENS)).last_hidden_state[0, -1]
    code_rows = language.embed_tokens.weight[fixture.CODE_BASE :][: fixture.CODES]
    found = {
        "text states": pipes["turbo"].text_encoder(batch(cases.TOKENS)).last_hidden_state[0],
        "code logits": (code_rows @ last_state)[:: cases.LOGIT_STRIDE],
    }
    for model, pipe in pipes.items():
        found |= {f"{model} {name}": values for name, values in networks(pipe).items()}
    for name, (model, request) in cases.SONGS.items():
        found[f"{name} song"] = song(pipes[model], request)
    return {name: values.detach().numpy() for name, values in found.items()}
