"""What diffusers and transformers make of the cases in minimax_cases.py.

The whole pipeline is diffusers' own, but for its random numbers, which are made here as keel's are.
"""

import json
import math
from collections.abc import Iterator
from typing import Any
from unittest import mock

import diffusers
import numpy as np
import torch
import transformers
from diffusers.modular_pipelines.minimax_music3 import denoise, encoders

from music import minimax_cases as cases
from music.minimax_fixture import AUDIO_END, FIRST_CODE, SEMANTIC_CODES, SPECIAL, TINY, parameters
from music.oracle import loaded, tokenizer
from music.parameters import Array

CLASSES = {
    "rvq_depth_decoder": "MiniMaxMusic3RVQDepthDecoder",
    "condition_encoder": "MiniMaxMusic3ConditionEncoder",
    "transformer": "MiniMaxMusic3Transformer1DModel",
    "vocoder": "MiniMaxMusic3Vocoder",
}


def split_mix(state: int) -> Iterator[float]:
    """SplitMix64's numbers in [0, 1)."""
    while True:
        bits = state = (state + 0x9E3779B97F4A7C15) % 2**64
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            bits = (bits ^ bits >> shift) * factor % 2**64
        yield ((bits ^ bits >> 31) >> 11) / 2**53


def philox_normals(seed: int) -> Iterator[float]:
    for index in range(2**32):
        a, b, c, d = 0, 0, index, 0
        for turn in range(10):
            (high_a, low_a), (high_c, low_c) = (
                divmod(a * 0xD2511F53, 2**32),
                divmod(c * 0xCD9E8D57, 2**32),
            )
            a, b = high_c ^ b ^ (seed + turn * 0x9E3779B9) % 2**32, low_c
            c, d = high_a ^ d ^ turn * 0xBB67AE85 % 2**32, low_a
        yield math.sqrt(-2 * math.log((a + 0.5) / 2**32)) * math.sin(math.tau * (b + 0.5) / 2**32)


def pipeline() -> Any:
    config = transformers.Qwen3Config(**TINY["language_model"])
    pipe = diffusers.MiniMaxMusic3Blocks().init_pipeline()
    pipe.update_components(
        tokenizer=tokenizer(SPECIAL),
        language_model=loaded(transformers.Qwen3ForCausalLM(config), parameters("language_model")),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(
            num_train_timesteps=1, shift=1, invert_sigmas=True
        ),
        **{
            part: loaded(getattr(diffusers, name)(**TINY[part]), parameters(part))
            for part, name in CLASSES.items()
        },
    )
    return pipe


def song(pipe: Any) -> dict[str, Any]:
    points, normals = split_mix(cases.SONG["lm_seed"]), philox_normals(cases.SONG["seed"])
    codes: list[int] = []

    def multinomial(odds: Any, count: int, generator: Any) -> Any:
        edges, point = odds[0].double().cumsum(0), next(points)
        if len(codes) < cases.CLEAR_FRAMES * cases.BOOKS and (edges - point).abs().min() < 5e-5:
            raise ValueError("a draw is too close to call: choose another lm_seed")
        drawn = int((edges <= point).sum())
        codes.append(drawn - FIRST_CODE if drawn >= FIRST_CODE else drawn)
        return torch.tensor([[drawn]])

    def noise(shape: tuple[int, int, int], **options: Any) -> Any:
        _, channels, length = shape
        values = [next(normals) for _ in range(channels * length)]
        return torch.tensor(values).reshape(length, channels).T[None].contiguous()

    with (
        mock.patch.object(torch, "multinomial", multinomial),
        mock.patch.object(denoise, "randn_tensor", noise),
    ):
        made = pipe(
            prompt=cases.SONG["caption"],
            lyrics=cases.SONG["lyrics"],
            audio_duration=cases.SONG["duration"],
            num_inference_steps=cases.SONG["steps"],
            output=["audios", "text_ids"],
        )
    samples = made["audios"][0].T
    return {
        "prompts": made["text_ids"].int(),
        "codes": np.array(codes, np.int16),
        "sample_count": np.array(len(samples)),
        "samples": samples[cases.KEPT_SAMPLES],
    }


def language(model: Any, prompts: Any) -> dict[str, Any]:
    steps = torch.tensor(cases.language_inputs()).expand(2, -1, -1)
    inputs = torch.cat([model.model.embed_tokens(prompts), steps], dim=1)
    states = model.model(inputs_embeds=inputs).last_hidden_state
    logits = model.lm_head(states[:, -1])[:, AUDIO_END : FIRST_CODE + SEMANTIC_CODES]
    return {"language_states": states, "language_logits": logits[:, cases.KEPT_LOGITS]}


def depth(model: Any) -> dict[str, Any]:
    given = torch.tensor(cases.depth_inputs())
    inputs = torch.cat([given[:2, None], given[2:].expand(2, -1, -1)], dim=1)
    states = model(model.projection(inputs))[:, 1:]
    logits = [head(states[:, book]) for book, head in enumerate(model.audio_heads)]
    return {"depth_states": states[0], "depth_logits": torch.stack(logits)}


def flow(model: Any) -> Any:
    latents, condition = map(torch.tensor, cases.flow_inputs())
    time = torch.full((2,), cases.FLOW_TIME)
    velocity = model(latents.T.expand(2, -1, -1), time, torch.stack([condition, 0 * condition]))
    return velocity.sample.transpose(1, 2)


def cleaned(count: int) -> list[list[str]]:
    cleaners = encoders._clean_caption, encoders._normalize_lyrics
    return [[clean(text) for clean in cleaners] for text in cases.texts(count)]


def outputs() -> dict[str, Array]:
    pipe = pipeline()
    made = song(pipe)
    made |= language(pipe.language_model, made["prompts"]) | depth(pipe.rvq_depth_decoder)
    made["condition"] = pipe.condition_encoder(torch.tensor(cases.condition_inputs())[None])[0]
    made["velocity"] = flow(pipe.transformer)
    made["cleaned"] = np.frombuffer(json.dumps(cleaned(400)).encode(), np.uint8)
    return {name: np.asarray(values) for name, values in made.items()}
