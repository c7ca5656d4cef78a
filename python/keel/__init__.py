"""keel, an inference engine for GGUF models. docs/guides/python.md is the manual."""

from ._embedder import Embedder
from ._model import ChatOptions, Chunk, Model, Options, Reply, ToolCall
from ._native import KeelError, library

__all__ = ["ChatOptions", "Chunk", "Embedder", "KeelError", "Model", "Options", "Reply", "ToolCall"]
__version__: str = library().keel_version().decode()
