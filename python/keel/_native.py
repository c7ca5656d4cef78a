"""keel.h, for ctypes."""

import ctypes as c
import functools
import os
from pathlib import Path
from typing import Any

FILES = Path(__file__).with_name("files")
PROGRAM = FILES / ("keel.exe" if os.name == "nt" else "bin/keel")
LIBRARY = FILES / ("keel.dll" if os.name == "nt" else "lib/libkeel.so.0")

CANCELLED = 10
FINISHES = {1: "stop", 2: "length", 3: "length", 5: "stop", 6: "tool_calls"}
Progress = c.CFUNCTYPE(c.c_bool, c.c_void_p, c.c_char_p, c.c_uint64, c.c_uint64)
Log = c.CFUNCTYPE(None, c.c_void_p, c.c_int, c.c_char_p)


def fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Error(c.Structure):
    _fields_ = fields((c.c_int, "status"), (c.c_char * 1020, "cause"), (c.c_char * 512, "remedy"))


class Sized(c.Structure):
    """A struct that later versions may lengthen."""

    def __init__(self, **values: object) -> None:
        super().__init__(size=c.sizeof(self), **values)


class Chat(Sized):
    _fields_ = fields(
        (c.c_size_t, "size"),
        (c.c_void_p, "messages"),
        (c.c_size_t, "message_count"),
        (c.c_char_p, "template_source variables messages_json tools"),
        (c.c_bool, "prefill"),
        (c.c_char_p, "reasoning_effort"),
    )


class ContextOptions(Sized):
    _fields_ = fields(
        (c.c_size_t, "size"),
        (c.c_char_p, "devices helper"),
        (c.c_size_t, "threads context batch sequences gpu_layers cpu_expert_layers"),
        (c.c_char_p, "key_type value_type"),
        (c.c_bool, "require_gpu many_logits"),
        (Progress, "progress"),
        (c.c_void_p, "progress_user"),
        (c.c_char_p, "draft_types projector"),
    )


class ContextInfo(c.Structure):
    _fields_ = fields((c.c_char_p, "devices"), (c.c_size_t, "context"))


class EmbedderOptions(Sized):
    _fields_ = fields(
        (c.c_size_t, "size"),
        (c.c_char_p, "devices helper"),
        (c.c_size_t, "threads gpu_layers"),
        (c.c_bool, "require_gpu"),
        (c.c_size_t, "batch max_tokens"),
        (c.c_char_p, "pooling"),
        (Progress, "progress"),
        (c.c_void_p, "progress_user"),
    )


class EmbedderInfo(c.Structure):
    _fields_ = fields((c.c_char_p, "device"), (c.c_size_t, "dimensions"))


class Request(Sized):
    _fields_ = fields(
        (c.c_size_t, "size"),
        (c.POINTER(c.c_int32), "prompt"),
        (c.c_size_t, "prompt_count max_tokens"),
        (c.c_bool, "is_message ignore_end"),
        (c.c_float, "temperature top_p min_p"),
        (c.c_uint32, "top_k"),
        (c.c_float, "repeat_penalty frequency_penalty presence_penalty"),
        (c.c_size_t, "repeat_last_n"),
        (c.c_uint64, "seed"),
        (c.c_char_p, "grammar json_schema"),
        (c.POINTER(c.c_char_p), "stops"),
        (c.c_size_t, "stop_count"),
        (c.POINTER(Chat), "chat"),
        (c.c_bool, "inline_reasoning single_call"),
        (c.c_char_p, "tool_choice"),
    )


class Event(c.Structure):
    _fields_ = fields(
        (c.c_uint64, "request"),
        (c.c_int32, "token"),
        (c.c_int, "finish"),
        (c.c_void_p, "text"),
        (c.c_size_t, "text_size"),
        (c.c_void_p, "logits"),
        (c.POINTER(Error), "error"),
        (c.c_void_p, "reasoning"),
        (c.c_size_t, "reasoning_size"),
        (c.c_void_p, "calls"),
        (c.c_size_t, "call_count"),
        (c.c_char_p, "stop message"),
    )


class KeelError(Exception):
    """`status` is one of keel.h's KEEL_ERROR_ numbers."""

    def __init__(self, status: int, cause: str, remedy: str) -> None:
        super().__init__(status, cause, remedy)
        self.status, self.cause, self.remedy = status, cause, remedy

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}"


def exception(error: Error) -> KeelError:
    return KeelError(
        error.status, *(t.decode(errors="replace") for t in (error.cause, error.remedy))
    )


@functools.cache
def library() -> c.CDLL:
    loaded = c.CDLL(str(LIBRARY))
    loaded.keel_version.restype = c.c_char_p
    loaded.keel_context_describe.restype = c.POINTER(ContextInfo)
    loaded.keel_embedder_describe.restype = c.POINTER(EmbedderInfo)
    return loaded


def call(name: str, *arguments: object) -> None:
    """Calls a function that can fail."""
    error = Error()
    if getattr(library(), name)(*arguments, c.byref(error)):
        raise exception(error)


def text(value: str | os.PathLike[str] | None) -> bytes | None:
    """C would silently end it at a NUL."""
    if value is None:
        return None
    encoded = value.encode() if isinstance(value, str) else os.fsencode(value)
    if b"\0" in encoded:
        raise ValueError("this text cannot hold a NUL character")
    return encoded
