"""Generating text."""

import ctypes as c
import json
import os
import secrets
import threading
import weakref
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict, Unpack

from . import _native as native
from ._loading import Worker, locate
from ._native import KeelError, call, library, text

Message = Mapping[str, Any]
ADD_SPECIAL, CONTROL = 1, 2


class Options(TypedDict, total=False):
    """A sampler that is left out takes the value that `keel run` would."""

    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repeat_penalty: float
    repeat_last_n: int
    frequency_penalty: float
    presence_penalty: float
    seed: int
    stop: str | Sequence[str]
    schema: Mapping[str, Any]
    grammar: str


class ChatOptions(Options, total=False):
    tools: Sequence[Mapping[str, Any]]
    tool_choice: str
    reasoning_effort: str
    template_variables: Mapping[str, Any]


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Reply:
    """`message` is the reply in OpenAI's form, to append to the conversation."""

    message: dict[str, Any]
    finish_reason: str

    @property
    def text(self) -> str:
        return self.message.get("content") or ""

    @property
    def reasoning(self) -> str:
        return self.message.get("reasoning_content") or ""

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Empty unless all of them are whole."""
        calls = self.message["tool_calls"] if self.finish_reason == "tool_calls" else []
        return [
            ToolCall(
                each["id"], each["function"]["name"], json.loads(each["function"]["arguments"])
            )
            for each in calls
        ]


@dataclass(frozen=True)
class Chunk:
    """What one token adds. The last of a stream has the whole reply."""

    text: str
    reasoning: str
    reply: Reply | None


def as_json(value: object) -> bytes | None:
    return None if value is None else json.dumps(value).encode()


def read_event(event: native.Event) -> Chunk | KeelError:
    if event.error:
        return native.exception(event.error.contents)
    added, reasoning = (
        c.string_at(at, size).decode(errors="replace") if size else ""
        for at, size in [(event.text, event.text_size), (event.reasoning, event.reasoning_size)]
    )
    message = json.loads(event.message or "{}")
    finish = native.FINISHES.get(event.finish, "stop")
    return Chunk(added, reasoning, Reply(message, finish) if event.finish else None)


class Model:
    """A language model, loaded on the best devices. Threads may share it."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        hf: str | None = None,
        context: int = 0,
        devices: str | None = None,
        threads: int = 0,
        sequences: int = 1,
        require_gpu: bool = False,
        projector: str | os.PathLike[str] | None = None,
    ) -> None:
        files = locate(path, hf)
        self._worker, self._lock = Worker(), threading.RLock()
        self._model, self._context = model, made = c.c_void_p(), c.c_void_p()
        self._waiting: dict[int, deque[Chunk | KeelError]] = {}
        self._abandoned: deque[c.c_uint64] = deque()
        self._free = weakref.finalize(self, _free, model, made)
        paths = text(files["model"]), text(files.get("draft"))
        call("keel_model_open_with_draft", *paths, c.byref(model))
        options = native.ContextOptions(
            devices=text(devices),
            helper=text(native.PROGRAM),
            threads=threads,
            context=context,
            sequences=sequences,
            require_gpu=require_gpu,
            progress=self._worker.progress,
            projector=text(projector or files.get("projector")),
        )
        self._worker.run(
            lambda: call("keel_context_create", model, c.byref(options), c.byref(made))
        )
        info = library().keel_context_describe(made).contents
        self.devices: str = info.devices.decode()
        self.context: int = info.context

    def close(self) -> None:
        with self._lock:
            self._free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def tokenize(self, prompt: str) -> list[int]:
        """With BOS if the model wants it. Control tokens that the text spells out are read."""
        data, tokens, count = prompt.encode(), c.POINTER(c.c_int32)(), c.c_size_t()
        with self._lock:
            self._check_open()
            given = data, c.c_size_t(len(data)), ADD_SPECIAL | CONTROL
            call("keel_tokenize", self._model, *given, c.byref(tokens), c.byref(count))
        found: list[int] = tokens[: count.value]
        library().keel_free(tokens)
        return found

    def stream(
        self, messages: str | Sequence[Message], **options: Unpack[ChatOptions]
    ) -> Generator[Chunk, None, None]:
        """Answers a user's text, or messages in OpenAI's form. Leaving the loop ends the answer."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        chat = native.Chat(
            messages_json=as_json(list(messages)),
            tools=as_json(options.pop("tools", None)),
            variables=as_json(options.pop("template_variables", None)),
            reasoning_effort=text(options.pop("reasoning_effort", None)),
        )
        choice = text(options.pop("tool_choice", None))
        return self._generate(native.Request(chat=c.pointer(chat), tool_choice=choice), options)

    def chat(self, messages: str | Sequence[Message], **options: Unpack[ChatOptions]) -> Reply:
        (last,) = deque(self.stream(messages, **options), maxlen=1)
        assert last.reply
        return last.reply

    def complete(self, prompt: str, **options: Unpack[Options]) -> str:
        """Continues the text, with no chat template."""
        tokens = self.tokenize(prompt)
        request = native.Request(
            prompt=(c.c_int32 * len(tokens))(*tokens), prompt_count=len(tokens)
        )
        return "".join(chunk.text for chunk in self._generate(request, options))

    def _check_open(self) -> None:
        if not self._free.alive:
            raise ValueError("the model is closed")

    def _submit(self, request: native.Request, options: Mapping[str, Any]) -> c.c_uint64:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"there is no option {min(unknown)!r}")
        call("keel_request_default_sampling", self._model, c.byref(request))
        given = {"seed": secrets.randbits(32), **options}
        stops = given.pop("stop", [])
        stops = [stops] if isinstance(stops, str) else stops
        request.stops, request.stop_count = (c.c_char_p * len(stops))(*map(text, stops)), len(stops)
        request.grammar = text(given.pop("grammar", None))
        request.json_schema = as_json(given.pop("schema", None))
        for name, value in given.items():
            if value < (name == "max_tokens") and not name.endswith("_penalty"):
                raise ValueError(f"{name} cannot be {value}; leave it out for the default")
            setattr(request, name, value)
        number = c.c_uint64()
        call("keel_submit", self._context, c.byref(request), c.byref(number))
        self._waiting[number.value] = deque()
        return number

    def _step(self) -> None:
        """Another stream's token may come first, and waits for it."""
        while self._abandoned:
            library().keel_cancel(self._context, self._abandoned.popleft())
        event = c.POINTER(native.Event)()
        try:
            call("keel_next", self._context, c.byref(event))
        except KeelError as error:
            if error.status != native.CANCELLED:
                raise
        if event:
            self._waiting.get(event.contents.request, deque()).append(read_event(event.contents))

    def _generate(
        self, request: native.Request, options: Mapping[str, Any]
    ) -> Generator[Chunk, None, None]:
        with self._lock:
            self._check_open()
            number = self._submit(request, options)
        waiting = self._waiting[number.value]
        try:
            while True:
                while not waiting:
                    with self._lock:
                        self._check_open()
                        if not waiting:
                            self._worker.run(self._step, self._interrupt)
                chunk = waiting.popleft()
                if isinstance(chunk, KeelError):
                    raise chunk
                yield chunk
                if chunk.reply:
                    return
        finally:
            # The garbage collector may come here on any thread, so the next step cancels it.
            del self._waiting[number.value]
            self._abandoned.append(number)

    def _interrupt(self) -> None:
        library().keel_interrupt(self._context)


def _free(model: c.c_void_p, context: c.c_void_p) -> None:
    library().keel_context_free(context)
    library().keel_model_free(model)
