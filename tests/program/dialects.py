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
# More digits than a float has, and than an integer of 64 bits.
PAYMENT = {"sum": 12345678.91, "account": 10**24 + 1}
PAYMENT_SCHEMA = {"properties": {"sum": {}, "account": {"type": "integer", "maximum": 10**30}}}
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
    "6": [
        '<tool_call>\n{"name": "pay", "arguments": {"sum": 12345678.91,\n',
        '"account": 1000000000000000000000001}}\n</tool_call>',
    ],
}


def scripted_server(folder, *flags):
    model = write_scripted_model(folder / "scripted.gguf", SCRIPTS | MORE_SCRIPTS)
    return Server("-m", model, "-c", 4096, *flags)


def user(text):
    return [{"role": "user", "content": text}]
