"""Writes GGUF files with the `gguf` package."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from music.parameters import Array


def encode(values: Array, kind: gguf.GGMLQuantizationType) -> Any:
    if kind == gguf.GGMLQuantizationType.BF16:
        return (values.view(np.uint32) >> 16).astype(np.uint16)
    return gguf.quantize(values, kind)


def write_gguf(
    path: Path,
    architecture: str,
    keys: Mapping[str, Any],
    tensors: Mapping[str, Array],
    kind: str | Callable[[str, Array], str] = "BF16",
) -> None:
    """`kind` is a tensor type's name, or gives one for each tensor. Whole numbers become UINT32."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".part")
    writer = gguf.GGUFWriter(partial, architecture)
    types = gguf.GGUFValueType
    for key, value in keys.items():
        value_type = types.UINT32 if type(value) is int else types.get_type(value)
        writer.add_key_value(key, value, value_type)
    # Benchmarks give many tensors the same array.
    encoded = {}
    for name, values in tensors.items():
        stored = gguf.GGMLQuantizationType[kind if isinstance(kind, str) else kind(name, values)]
        if (id(values), stored) not in encoded:
            encoded[id(values), stored] = encode(values, stored)
        writer.add_tensor(name, encoded[id(values), stored], raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(path)
