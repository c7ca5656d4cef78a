"""Runs grammars and schemas through the match_texts tool."""

import json
from pathlib import Path

import gguf

from harness import tool
from toy_gguf import usual_keys, write_model

PIECES = ['{"', '":', '",', '"}', '"]', '":"', "},", "[]", "ab", "abc", "name", "▁a", "true"]
PIECES += ["null", "00", "12", "-1", ".5", "\\u", "\\n", '\\"', "d83d", "é", "日本", "\n▁▁", '""']
PIECES += ['","', ",1,", "1,", "1]"]

# What z.toJSONSchema of zod 4.4.3 gives for each expression, with values that fit it and do not.
ZOD = json.loads(Path(__file__).with_name("zod_schemas.json").read_text("utf-8"))


def load_once(text):
    """Reads JSON in which no key may repeat."""

    def checked(pairs):
        assert len(dict(pairs)) == len(pairs), text
        return dict(pairs)

    return json.loads(text, object_pairs_hook=checked)


def write_vocabulary(path):
    """Every byte, and some longer pieces."""
    keys = usual_keys()
    keys["tokenizer.ggml.tokens"] += PIECES
    keys["tokenizer.ggml.scores"] += [0.0] * len(PIECES)
    keys["tokenizer.ggml.token_type"] += [int(gguf.TokenType.NORMAL)] * len(PIECES)
    return write_model(path, {}, keys)


def run_jobs(vocabulary, jobs):
    lines = tool("match_texts", vocabulary, stdin=json.dumps(jobs)).stdout.splitlines()
    assert len(lines) == len(jobs)
    return [json.loads(line) for line in lines]
