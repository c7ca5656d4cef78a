"""What diffusers' two vocoders make of the cases in vocoders.py, each in one pass."""

import diffusers
import torch

from music import vocoders
from music.acestep_fixture import vae_parameters
from music.oracle import loaded
from music.parameters import Array


def outputs() -> dict[str, Array]:
    autoencoder = diffusers.AutoencoderOobleck(encoder_hidden_size=2, **vocoders.OOBLECK)
    decoders = {
        "oobleck": loaded(autoencoder.decoder, vae_parameters(vocoders.OOBLECK).under("decoder.")),
        "minimax": loaded(
            diffusers.MiniMaxMusic3Vocoder(**vocoders.MINIMAX),
            vocoders.vocoder_parameters(vocoders.MINIMAX),
        ),
    }
    return {
        name: decode(torch.tensor(vocoders.latents(name).T[None]))[0].T[vocoders.KEPT].numpy()
        for name, decode in decoders.items()
    }
