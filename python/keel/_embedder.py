"""Embedding and reranking."""

import ctypes as c
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Self

from . import _native as native
from ._loading import Worker, locate
from ._native import KeelError, call, library, text

TRUNCATE, UNNORMALIZED = 1, 2
# Texts in one call, which is as long as Ctrl-C may wait.
BATCH = 64


class Embedder:
    """An embedding model or a reranker, loaded on the best device."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        hf: str | None = None,
        devices: str | None = None,
        threads: int = 0,
        require_gpu: bool = False,
    ) -> None:
        file = locate(path, hf)["model"]
        worker, self._lock = Worker(), threading.Lock()
        self._embedder = made = c.c_void_p()
        model = c.c_void_p()
        self._free = weakref.finalize(self, _free, model, made)
        call("keel_model_open", text(file), c.byref(model))
        options = native.EmbedderOptions(
            devices=text(devices),
            helper=text(native.PROGRAM),
            threads=threads,
            require_gpu=require_gpu,
            progress=worker.progress,
        )
        worker.run(lambda: call("keel_embedder_create", model, c.byref(options), c.byref(made)))
        self.dimensions: int = library().keel_embedder_describe(made).contents.dimensions

    def close(self) -> None:
        with self._lock:
            self._free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def embed(
        self, texts: Sequence[str], *, truncate: bool = False, normalize: bool = True
    ) -> list[list[float]]:
        """A vector for each text. One that is too long is an error, unless `truncate` is set."""
        flags = TRUNCATE * truncate | UNNORMALIZED * (not normalize)
        return self._each("keel_embed", [], texts, flags, self.dimensions)

    def rerank(
        self, query: str, documents: Sequence[str], *, truncate: bool = False
    ) -> list[float]:
        """A score for each document, in their order. A higher one answers the query better."""
        rows = self._each("keel_rerank", [text(query)], documents, TRUNCATE * truncate, 1)
        return [score for (score,) in rows]

    def _each(
        self, function: str, first: list[bytes | None], texts: Sequence[str], flags: int, width: int
    ) -> list[list[float]]:
        if isinstance(texts, str):
            raise TypeError("give a list of texts")
        rows: list[list[float]] = []
        for start in range(0, len(texts), BATCH):
            part = texts[start : start + BATCH]
            given = (c.c_char_p * len(part))(*map(text, part)), c.c_size_t(len(part))
            results = (c.c_float * (width * len(part)))()
            with self._lock:
                if not self._free.alive:
                    raise ValueError("the model is closed")
                try:
                    call(function, self._embedder, *first, *given, flags, results)
                except KeelError as error:
                    where = f"counting from text {start}: " if start else ""
                    raise KeelError(error.status, where + error.cause, error.remedy) from None
            rows += [results[at : at + width] for at in range(0, len(results), width)]
        return rows


def _free(model: c.c_void_p, embedder: c.c_void_p) -> None:
    library().keel_embedder_free(embedder)
    library().keel_model_free(model)
