"""What the tests of the Responses, Messages and Ollama dialects share."""

from scripted_chat import SCRIPTS, write_scripted_model
from serving import Server

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"name": "weather", "description": "Looks outside.", "parameters": SCHEMA}
ANSWER = {
    "type": "object",
    "properties": {"sure": {"const": True}},
    "required": ["sure"],
    "additionalProperties": False,
}
# One token holds the end of a call and the start of the next call.
MORE_SCRIPTS = {
    "4": [
        "<think>Both.",
        "</think>Looking.",
        '<tool_call>\n{"name": "weather", "arguments": {"city": "Ro',
        'me"}}\n</tool_call>\n<tool_call>\n{"name": "weather", "arguments": {"city": "Be',
        'rn"}}\n</tool_call>',
    ],
    "5": [
        '<tool_call>\n{"name": "fs__patch", "arguments": {"input": "a\\',
        'n\\"b"}}\n</tool_call>',
    ],
}


def scripted_server(folder, *flags):
    model = write_scripted_model(folder / "scripted.gguf", SCRIPTS | MORE_SCRIPTS)
    return Server("-m", model, "-c", 4096, *flags)


def user(text):
    return [{"role": "user", "content": text}]
