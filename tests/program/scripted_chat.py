"""A chat model that says what a script says."""

import numpy as np

import toy_gguf
from toy_gguf import EOS, VOCAB, WIDTH, ids_of

# Hermes's form. The prompt ends with the last character of the last message, which picks a script.
TEMPLATE = """\
{% if tools %}<|im_start|>system
<tools>{{ tools | tojson }}</tools><|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or '' }}{% for call in message.tool_calls %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant{{ mood }}
{{ (messages[-1].content | string)[-1] }}{% endif %}{# <think></think> #}"""
SCRIPTS = {
    "1": ["one, ", "tw", "o, th", "ree, ", "four"],
    "2": ["caf", b"\xc3", b"\xa9", b"\xf0", b"\x9f", b"\x8c", b"\x8a", "!!"],
    "3": ["<think>", "\nlet me ", "see\n", "</think>", "\n\nIt is ", "so."],
    "?": [
        "<tool_call>",
        '\n{"name": "wea',
        'ther", "arguments": {"ci',
        'ty": "Os',
        'lo"}}\n',
        "</tool_call>",
    ],
    "C": ["It is ", "cold."],
}


def write_scripted_model(path, scripts=SCRIPTS):
    """No piece may occur twice in the scripts."""
    texts = [piece for script in scripts.values() for piece in script if isinstance(piece, str)]
    usual = toy_gguf.usual_keys()
    more = {
        "tokens": [text.replace(" ", "▁") for text in texts],
        "scores": [0.0] * len(texts),
        "token_type": [1] * len(texts),
    }
    keys = {f"tokenizer.ggml.{k}": usual[f"tokenizer.ggml.{k}"] + v for k, v in more.items()}
    follows = {}
    for cue, script in scripts.items():
        ids = [VOCAB + texts.index(p) if isinstance(p, str) else ids_of(p)[0] for p in script]
        follows |= dict(zip([*ids_of(cue), *ids], [*ids, EOS], strict=True))
    embeddings, output = np.zeros((2, VOCAB + len(texts), WIDTH), np.float32)
    embeddings[:, 0], output[EOS, 0] = 1, 10
    for place, (token, after) in enumerate(follows.items(), 1):
        embeddings[token] = np.eye(WIDTH)[place]
        output[after, place] = 10
    tensors = toy_gguf.scripted_tensors("") | {
        "token_embd.weight": embeddings,
        "output.weight": output,
    }
    return toy_gguf.write_model(path, tensors, keys | {"tokenizer.chat_template": TEMPLATE})
