"""The song "turbo" from diffusers' pipeline, stepped by each of acestep.cpp's other solvers.

They are written here from their definitions. The solvers' own code, as of acestep.cpp fa33775, gave
the same samples within 3e-5.
"""

from typing import Any

import numpy as np

from music import acestep_cases as cases
from music import acestep_reference as reference
from music.parameters import Array

ADAMS_BASHFORTH: list[list[float]] = [[1], [3 / 2, -1 / 2], [23 / 12, -16 / 12, 5 / 12]]


def stork(times: list[float], velocities: list[Any]) -> Any:
    """The mean of a Taylor polynomial over the step. The newest velocity is first, and its time
    second. A derivative that would change the velocity five times over ends the polynomial."""
    ahead, *behind = -np.diff(times[::-1])[::-1]
    mean = now = velocities[0]
    if not behind or (velocities[1] - now).norm() > 5 * now.norm():
        return mean
    mean = mean - ahead / 2 * (velocities[1] - now) / behind[0]
    if len(behind) > 1:
        near, far = behind[:2]
        curve = near * velocities[2] - (near + far) * velocities[1] + far * now
        curve = 2 * curve / (near * far * (near + far))
        if curve.norm() * near**2 <= 5 * now.norm():
            mean = mean + ahead**2 / 6 * curve
    return mean


def song(solver: str) -> Any:
    model, request = cases.SONGS["turbo"]
    pipe = reference.pipeline(cases.MODELS[model])
    velocities: list[Any] = []

    def step(velocity: Any, _: Any, latents: Any, return_dict: bool) -> tuple[Any]:
        velocities.insert(0, velocity)
        times = pipe.scheduler.sigmas.tolist()[len(velocities) :: -1]
        after, time = times[:2]
        if after and solver == "sde":
            noise = reference.cuda_noise(request["seed"] + len(velocities), latents.numel())
            return (after * noise.view_as(latents) + (1 - after) * (latents - time * velocity),)
        if after and solver == "dpm3m":
            weights = ADAMS_BASHFORTH[min(len(velocities), 3) - 1]
            velocity = sum(w * v for w, v in zip(weights, velocities, strict=False))
        if after and solver == "stork4":
            velocity = stork(times, velocities)
        return (latents + (after - time) * velocity,)

    pipe.scheduler.step = step
    return reference.song(pipe, request)


def outputs() -> dict[str, Array]:
    return {solver: song(solver).numpy() for solver in ["sde", "dpm3m", "stork4"]}
