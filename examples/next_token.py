"""Prints the five likeliest tokens after a text, through ctypes.

python3 next_token.py model.gguf "The capital of France is"
"""

import ctypes as c
import math
import os
import sys

KEEL_TEXT_ADD_SPECIAL, KEEL_TEXT_CONTROL, KEEL_TEXT_PIECES = 1, 2, 4
keel = c.CDLL("libkeel.so.0")


class Error(c.Structure):
    _fields_ = (("status", c.c_int), ("cause", c.c_char * 1020), ("remedy", c.c_char * 512))


class ModelInfo(c.Structure):
    """keel owns it, so its first fields are enough."""

    _fields_ = (
        ("architecture", c.c_char_p),
        ("layers", c.c_size_t),
        ("trained_context", c.c_size_t),
        ("vocab_size", c.c_size_t),
    )


keel.keel_model_describe.restype = c.POINTER(ModelInfo)


def call(name: str, *arguments: object) -> None:
    """Calls a function that ends in a keel_error, and exits if it fails."""
    err = Error()
    if keel[name](*arguments, c.byref(err)):
        sys.exit(f"error: {os.fsdecode(err.cause)}\n  {os.fsdecode(err.remedy)}")


def piece(model: c.c_void_p, token: int) -> str:
    text, size = c.c_void_p(), c.c_size_t()
    one = c.byref(c.c_int32(token)), c.c_size_t(1)
    flags = KEEL_TEXT_CONTROL | KEEL_TEXT_PIECES
    call("keel_detokenize", model, *one, flags, c.byref(text), c.byref(size))
    data = c.string_at(text, size.value)
    keel.keel_free(text)
    return data.decode(errors="replace")


def logits_after(model: c.c_void_p, text: bytes) -> list[float]:
    context, tokens, count = c.c_void_p(), c.c_void_p(), c.c_size_t()
    source = text, c.c_size_t(len(text))
    call("keel_tokenize", model, *source, KEEL_TEXT_ADD_SPECIAL, c.byref(tokens), c.byref(count))
    call("keel_context_create", model, None, c.byref(context))
    logits = (c.c_float * keel.keel_model_describe(model).contents.vocab_size)()
    call("keel_logits", context, tokens, count, c.c_size_t(1), logits)
    keel.keel_context_free(context)
    keel.keel_free(tokens)
    return list(logits)


def main(path: str, text: str) -> None:
    model = c.c_void_p()
    call("keel_model_open", os.fsencode(path), c.byref(model))
    logits = logits_after(model, os.fsencode(text))
    highest = max(logits)
    total = sum(math.exp(logit - highest) for logit in logits)
    for token in sorted(range(len(logits)), key=lambda token: -logits[token])[:5]:
        print(f"{math.exp(logits[token] - highest) / total:.4f} {piece(model, token)!r}")
    keel.keel_model_free(model)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        print("usage: next_token.py MODEL TEXT", file=sys.stderr)
        sys.exit(2)
    main(*sys.argv[1:])
