"""Seeded random parameters that BF16 holds exactly, so that every float file has the same ones."""

import math
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
REFERENCES = Path(__file__).resolve().parents[2] / "tests" / "music" / "references"


def random_array(name: str, *shape: int, mean: float = 0, spread: float = 1) -> Array:
    """Normal values that depend on the name alone, not on what was drawn before."""
    chance = np.random.default_rng(zlib.crc32(name.encode()))
    values = chance.standard_normal(shape, dtype=np.float32) * np.float32(spread) + np.float32(mean)
    return (np.asarray(values).view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)


class Parameters(dict[str, Array]):
    """One file's tensors by name, in torch's shapes. No parameter keeps a neutral value."""

    def __init__(self, seed: str) -> None:
        super().__init__()
        self.seed = seed

    def add(self, name: str, *shape: int, mean: float = 0, spread: float = 1) -> None:
        self[name] = random_array(f"{self.seed}/{name}", *shape, mean=mean, spread=spread)

    def linear(self, name: str, *shape: int, bias: bool = False, gain: float = 1) -> None:
        """A matrix or a convolution, outputs first, that keeps its input's scale."""
        self.add(f"{name}.weight", *shape, spread=gain / math.sqrt(math.prod(shape[1:])))
        if bias:
            self.add(f"{name}.bias", shape[0], spread=0.2)

    def norm(self, name: str, width: int, bias: bool = False) -> None:
        self.add(f"{name}.weight", width, mean=1, spread=0.2)
        if bias:
            self.add(f"{name}.bias", width, spread=0.2)

    def attention(self, name: str, width: int, heads: int, kv_heads: int, head: int) -> None:
        """Qwen3's, under the checkpoints' names."""
        self.linear(f"{name}.q_proj", heads * head, width)
        self.linear(f"{name}.k_proj", kv_heads * head, width)
        self.linear(f"{name}.v_proj", kv_heads * head, width)
        self.linear(f"{name}.o_proj", width, heads * head)
        self.norm(f"{name}.q_norm", head)
        self.norm(f"{name}.k_norm", head)

    def swiglu(self, name: str, width: int, inner: int) -> None:
        self.linear(f"{name}.gate_proj", inner, width)
        self.linear(f"{name}.up_proj", inner, width)
        self.linear(f"{name}.down_proj", width, inner)

    def qwen3_layers(self, prefix: str, layers: int, config: dict[str, int]) -> None:
        """PREFIXlayers.N.* and PREFIXnorm, with the sizes of a transformers configuration."""
        width = config["hidden_size"]
        heads = config["num_attention_heads"], config["num_key_value_heads"], config["head_dim"]
        for layer in range(layers):
            name = f"{prefix}layers.{layer}"
            self.norm(f"{name}.input_layernorm", width)
            self.attention(f"{name}.self_attn", width, *heads)
            self.norm(f"{name}.post_attention_layernorm", width)
            self.swiglu(f"{name}.mlp", width, config["intermediate_size"])
        self.norm(f"{prefix}norm", width)

    def under(self, prefix: str) -> dict[str, Array]:
        """The tensors whose names start with the prefix, without it."""
        return {name[len(prefix) :]: self[name] for name in self if name.startswith(prefix)}


def saved_outputs(name: str) -> dict[str, Array]:
    """What NAME_reference.py gave."""
    with np.load(REFERENCES / f"{name}.npz") as saved:
        return dict(saved)


def relative_rms(got: Array, wanted: Array) -> float:
    if got.shape != wanted.shape:
        raise ValueError(f"got shape {got.shape}, wanted {wanted.shape}")
    exact = wanted.astype(np.float64)
    return float(np.linalg.norm(got - exact) / np.linalg.norm(exact))
