"""Models of real sizes whose weights are a hole in the file, for commands that only count them."""

import math

import gguf
import numpy as np

from model_files import ModelFile


def sizes(blocks, width, inner, heads, **more):
    return {
        "block_count": blocks,
        "context_length": 131072,
        "embedding_length": width,
        "feed_forward_length": inner,
        "attention.head_count": heads,
        "attention.head_count_kv": 8,
    } | more


LLAMA_8B = sizes(32, 4096, 14336, 32)
LLAMA_70B = sizes(80, 8192, 28672, 64)
MIXTRAL = sizes(32, 4096, 14336, 32, expert_count=8, expert_used_count=2, context_length=32768)


class Hole:
    """Stands for a tensor's bytes where the gguf package writes them."""

    dtype = np.dtype(np.uint8)

    def __init__(self, shape, kind):
        self.shape = gguf.quant_shape_to_byte_shape(shape, kind)
        self.nbytes = math.prod(self.shape)

    def tofile(self, file):
        file.truncate(file.seek(self.nbytes, 1))


def write_hollow(path, keys):
    """A Llama in Q4_0."""
    model = ModelFile()
    model.keys |= keys
    shapes, types = model.shapes(["output"]), gguf.GGMLQuantizationType
    model.types = {name: types.Q4_0 if shape[1:] else types.F32 for name, shape in shapes.items()}
    model.tensors = {name: Hole(shape, model.types[name]) for name, shape in shapes.items()}
    return model.write(path)
