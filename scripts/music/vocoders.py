"""The parameters of MiniMax's vocoder, and the cases on which both vocoders are checked."""

from typing import Any

import numpy as np

from music.parameters import Array, Parameters, random_array

Config = dict[str, Any]

# The published strides, and widths that cross the kernels' tiles.
OOBLECK: Config = {
    "downsampling_ratios": [2, 4, 4, 6, 10],
    "channel_multiples": [1, 2, 4, 7, 27],
    "decoder_channels": 5,
    "decoder_input_channels": 64,
    "audio_channels": 2,
}
MINIMAX: Config = {
    "latent_channels": 12,
    "decoder_input_dim": 20,
    "decoder_hidden_dim": 144,
    "upsampling_ratios": [8, 8, 4, 2],
}
# Each is more than a tile of one frame, with all that affects it.
FRAMES = {"oobleck": 25, "minimax": 31}
# Only every 13th sample is kept, which meets every phase of every stride.
KEPT = slice(None, None, 13)


def latents(name: str) -> Array:
    """A row for each frame."""
    width = OOBLECK["decoder_input_channels"] if name == "oobleck" else MINIMAX["latent_channels"]
    return random_array(f"{name} latents", FRAMES[name], width)


def vocoder_parameters(config: Config) -> Parameters:
    p = Parameters("vocoder")
    add_vocoder(p, config)
    return p


def add_vocoder(p: Parameters, config: Config) -> None:
    """MiniMaxMusic3Vocoder's parameters, for its constructor's arguments."""

    def convolution(name: str, *shape: int, outputs: int, gain: float = 0.5) -> None:
        p.add(f"{name}.weight_v", *shape)
        p.add(f"{name}.weight_g", shape[0], 1, 1, mean=gain, spread=gain / 5)
        p.add(f"{name}.bias", outputs, spread=0.1)

    def snake(name: str, width: int) -> None:
        p.add(f"{name}.alpha", 1, width, 1, mean=1.5, spread=0.3)

    inputs, width = config["decoder_input_dim"], config["decoder_hidden_dim"]
    p.linear("dec_in_proj", inputs, config["latent_channels"] // 2, 1, bias=True)
    convolution("conv_in", width, inputs, 7, outputs=width)
    for index, stride in enumerate(config["upsampling_ratios"]):
        block, inputs, width = f"blocks.{index}", width, width // 2
        snake(f"{block}.snake1", inputs)
        gain = (stride / 8) ** 0.5
        convolution(f"{block}.conv_t1", inputs, width, 2 * stride, outputs=width, gain=gain)
        for unit in (f"{block}.res_unit{number}" for number in (1, 2, 3)):
            for step, kernel in enumerate((7, 1), start=1):
                snake(f"{unit}.snake{step}", width)
                convolution(f"{unit}.conv{step}", width, width, kernel, outputs=width)
    snake("snake_out", width)
    convolution("conv_out", 1, width, 7, outputs=1)


def folded(parameters: Parameters) -> dict[str, Array]:
    """With each weight_g and weight_v made into one weight, as in minimaxmusic.cpp's files."""
    tensors = {name: parameters[name] for name in parameters if ".weight_" not in name}
    for name, direction in parameters.items():
        if name.endswith(".weight_v"):
            stem = name.removesuffix("_v")
            length = np.sqrt(np.square(direction).sum(axis=(1, 2), keepdims=True))
            tensors[stem] = direction * parameters[f"{stem}_g"] / length
    return tensors
