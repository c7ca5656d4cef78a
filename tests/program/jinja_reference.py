"""jinja2 with transformers' settings, and keel's engine, behind one interface."""

import functools
import json
from datetime import datetime

import pytest

from harness import tool

ARGUMENT, FORMAT, UNSUPPORTED, LIMIT = 1, 3, 4, 5


@functools.cache
def environment():
    """Spelled out here so that these tests need neither transformers nor its slow import."""
    jinja2 = pytest.importorskip("jinja2")
    from jinja2 import ext, nodes, sandbox

    class Generation(ext.Extension):
        tags = frozenset(["generation"])

        def parse(self, parser):
            line = next(parser.stream).lineno
            body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
            return nodes.CallBlock(self.call_method("text"), [], [], body).set_lineno(line)

        def text(self, caller):
            return caller()

    def refuse(message):
        raise jinja2.TemplateError(message)

    def tojson(x, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
        options = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
        return json.dumps(x, ensure_ascii=ensure_ascii, **options)

    made = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    made.filters["tojson"] = tojson
    made.globals["raise_exception"] = refuse
    made.globals["strftime_now"] = lambda format: datetime.now().strftime(format)
    return made


@functools.lru_cache(maxsize=64)
def compiled(source):
    return environment().from_string(source)


def jinja2_answers(cases):
    """The text of each case, or the exception that it raises."""
    answers = []
    for case in cases:
        try:
            # A copy, since jinja2's `indent` changes a list before it fails on it.
            variables = json.loads(json.dumps(case["variables"]))
            answers.append(compiled(case["source"]).render(variables))
        except Exception as error:
            answers.append(error)
    return answers


def keel_answers(cases, *model):
    lines = "".join(json.dumps(case) + "\n" for case in cases)
    return list(map(json.loads, tool("render_chat", *model, stdin=lines).stdout.splitlines()))


def compare(cases, may_be_unsupported=False):
    """Check that keel renders what jinja2 renders, and fails where it raises. Count the former."""
    day = datetime.now().date()
    answers = list(zip(cases, jinja2_answers(cases), keel_answers(cases), strict=True))
    if day != datetime.now().date():
        return compare(cases, may_be_unsupported)
    faults = []
    for case, wanted, got in answers:
        if isinstance(wanted, RecursionError):
            agree = got.get("status") == LIMIT
        elif isinstance(wanted, Exception):
            agree = got.get("status") in (ARGUMENT, FORMAT, UNSUPPORTED)
        else:
            excused = may_be_unsupported and got.get("status") == UNSUPPORTED
            agree = excused or got.get("text") == wanted
        if not agree:
            faults.append(f"{case['source'][:200]!r}\n  jinja2: {wanted!r}\n  keel: {got!r}")
    assert not faults, f"{len(faults)} differ:\n" + "\n".join(sorted(faults, key=len)[:5])
    return sum("text" in got for _, _, got in answers)
