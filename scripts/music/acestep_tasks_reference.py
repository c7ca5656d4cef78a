"""ACE-Step's encoders and its tasks on recordings, as diffusers computes them.

What diffusers lacks of acestep.cpp's requests is built around its pipeline here: extension, the
splice, both strengths of a cover, and wavelet correction.
"""

import math
from typing import Any

import numpy as np
import torch
from diffusers.models.autoencoders.autoencoder_oobleck import OobleckDiagonalGaussianDistribution

from music import acestep_cases, vocoders
from music import acestep_reference as reference
from music import acestep_task_cases as cases
from music.parameters import Array

FRAMES_PER_SECOND = 25
HAAR = torch.tensor([[1.0, 1], [1, -1]]) / math.sqrt(2)


def corrected(latents: Any, predicted: Any, time: float, request: dict[str, Any]) -> Any:
    """DCW (Yu et al., arXiv:2604.16044): each band is pushed away from the predicted song's."""
    scale, high = request["dcw_scaler"], request["dcw_high_scaler"]
    low_and_high = {
        "low": [time * scale, 0],
        "high": [0, (1 - time) * scale],
        "double": [time * scale, (1 - time) * high],
        "pix": [scale, scale],
    }[request["dcw_mode"]]
    frames = latents.shape[1]
    own, other = (
        HAAR @ torch.nn.functional.pad(x[0], (0, 0, 0, frames % 2)).reshape(-1, 2, 64)
        for x in (latents, predicted)
    )
    bands = own + torch.tensor(low_and_high)[:, None] * (own - other)
    return (HAAR @ bands).reshape(1, -1, 64)[:, :frames]


def denoised(pipe: Any, request: dict[str, Any], options: dict[str, Any], clean: Any) -> Any:
    """A pipeline for the steps that follow the sketch, and another for those that do not."""
    times = pipe._get_timestep_schedule(request["inference_steps"], request["shift"]).tolist()
    frames = round(options["audio_duration"] * FRAMES_PER_SECOND)
    latents = reference.cuda_noise(request["seed"], frames * 64).reshape(1, -1, 64)
    if closeness := request.get("cover_noise_strength"):
        times = times[np.abs(np.array(times) - (1 - closeness)).argmin() :]
        latents = times[0] * latents + (1 - times[0]) * clean
    history = [latents]

    def after_step(_: Any, step: int, time: Any, tensors: dict[str, Any]) -> dict[str, Any]:
        found, next_time = tensors["latents"], [*times, 0][step + 1]
        if "dcw_mode" in request:
            predicted = found - next_time * (found - history[-1]) / (next_time - float(time))
            found = corrected(found, predicted, float(time), request)
        history.append(found)
        return {"latents": found}

    latents = pipe(**options, latents=latents, timesteps=times, callback_on_step_end=after_step)
    followed = int(len(times) * request.get("audio_cover_strength", 1))
    if followed == len(times):
        return latents.audios
    free = options | {"task_type": "text2music", "src_audio": None, "audio_codes": None}
    return pipe(**free, latents=history[followed], timesteps=times[followed:]).audios


def song(pipe: Any, task: cases.Task) -> Any:
    request, rate = task.whole_request(), pipe.vae.config.sampling_rate
    kind, frame = request.get("task_type", "text2music"), rate // FRAMES_PER_SECOND
    codes = request["audio_codes"].split(",") if request["audio_codes"] else []
    options = {
        "prompt": request["caption"],
        "lyrics": request["lyrics"],
        "vocal_language": "unknown",
        "bpm": request.get("bpm"),
        "guidance_scale": request.get("guidance_scale", 1),
        "audio_codes": "".join(f"<|audio_code_{code}|>" for code in codes) or None,
        "audio_duration": request.get("duration", len(codes) / 5),
        "reference_audio": torch.tensor(task.recording("reference").T) if task.reference else None,
        "task_type": kind,
        "track_name": request.get("track"),
        "complete_track_classes": request.get("track", "").split(" | "),
        "output_type": "latent",
    }
    if not task.source:
        latents = denoised(pipe, request, options, None)
        return pipe.vae.decode(latents.transpose(1, 2)).sample[0].T

    start, end = request.get("repainting_start", 0), request.get("repainting_end", -1)
    lead = max(-start, 0)
    length = round((lead + max(task.source, end)) * rate)
    source = torch.zeros(-(-length // frame) * frame, 2)
    given = torch.tensor(task.recording("source"))
    source[round(lead * rate) :][: len(given)] = given
    seconds = len(source) / rate
    stop = lead if end < 0 and lead else lead + end if 0 <= end < task.source else seconds + 1
    options |= {"src_audio": source.T, "audio_duration": seconds}
    options |= {"repainting_start": start + lead, "repainting_end": stop}
    if kind == "cover-nofsq":
        # With no span, lego gives the source's latents as they are.
        options |= {"task_type": "lego", "instruction": pipe._get_task_instruction("cover")}
    clean = pipe.vae.encode(source.T[None]).latent_dist.mean.transpose(1, 2)
    latents = denoised(pipe, request, options, clean)

    first, last = (int(time * FRAMES_PER_SECOND) for time in (start + lead, stop))
    clean[:, first:last] = latents[:, first:last]
    samples = pipe.vae.decode(clean.transpose(1, 2)).sample[0].T
    edges = np.array([first - 1, first, last, last + 1]) * frame
    share = torch.tensor(np.interp(np.arange(len(source)) + 0.5, edges, [0, 1, 1, 0]))[:, None]
    return (share * samples + (1 - share) * source)[:length].float()


def outputs() -> dict[str, Array]:
    # As acestep.cpp does, so that a seed repeats a song.
    OobleckDiagonalGaussianDistribution.sample = lambda self, generator=None: self.mean
    encoded = reference.vae(vocoders.OOBLECK).encode(torch.tensor(cases.SAMPLES.T[None]))
    found = {"latents": encoded.latent_dist.mean[0].T}
    for model, config in acestep_cases.MODELS.items():
        tokenizer = reference.pipeline(config).audio_tokenizer
        frames = reference.batch(cases.FRAMES).unflatten(1, (-1, 5))
        pooled = tokenizer.attention_pooler(tokenizer.audio_acoustic_proj(frames))
        found[f"{model} digits"] = tokenizer.quantizer.project_in(pooled)[0]
        found[f"{model} codes"] = tokenizer(frames)[1].flatten()
    pipe = reference.pipeline(acestep_cases.MODELS["turbo"], cases.VAES["coarse vae"])
    source = torch.tensor(cases.TASKS["cover"].recording("source").T[None])
    whole = torch.nn.functional.pad(source, (0, -source.shape[2] % pipe.vae.hop_length))
    heard = pipe.vae.encode(whole).latent_dist.mean.transpose(1, 2)
    silence = pipe.condition_encoder.silence_latent
    found["source latents"] = heard[0, :: acestep_cases.FRAME_STRIDE]
    found["source codes"] = pipe.audio_tokenizer.tokenize(heard, silence)[1].flatten()
    for name, task in cases.TASKS.items():
        pipe = reference.pipeline(acestep_cases.MODELS[task.model], cases.VAES[task.vae])
        found[name] = cases.kept(song(pipe, task))
    return {name: values.detach().numpy() for name, values in found.items()}
