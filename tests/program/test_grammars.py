"""GBNF against Python's re, its limits, and the flags of keel run."""

import itertools
import json
import random
import re

import jsonschema
import pytest

from harness import keel, refusal

TEXTS = ["".join(text) for size in range(5) for text in itertools.product("abé", repeat=size)]


def random_rules(chance, count):
    """Rules that call only earlier ones, and which of TEXTS they match."""
    atoms = {'"a"': "a", '"ab"': "ab", '""': "", "[bé]": "[bé]", "[^a]": "[^a]", ".": "."}
    lines = []
    for name in [*(f"r-{i}" for i in range(count)), "root"]:
        branches = [
            [
                (chance.choice(list(atoms)), chance.choice(["", "", "", *"?*+", "{2}", "{0,2}"]))
                for _ in range(chance.randrange(1, 3))
            ]
            for _ in range(chance.randrange(1, 3))
        ]
        body = " |\n".join(" ".join(atom + times for atom, times in b) for b in branches)
        lines.append(f"{name} ::= ({body}) # a comment\n")
        pattern = "|".join("".join(f"(?:{atoms[a]}){t}" for a, t in b) for b in branches)
        verdicts = [bool(re.fullmatch(pattern, text)) for text in TEXTS]
        # A rule stands for the texts that it matches, since nested repeats would stall re.
        atoms[name] = "|".join(itertools.compress(TEXTS, verdicts)) if any(verdicts) else "(?!)"
    return "".join(lines), verdicts


def test_random_grammars_match_re(match):
    chance = random.Random(0)
    cases = [random_rules(chance, 2) for _ in range(250)]
    results = match([{"gbnf": gbnf, "texts": TEXTS} for gbnf, _ in cases])
    for (gbnf, verdicts), result in zip(cases, results, strict=True):
        assert result["accepted"] == verdicts, gbnf


def test_classes_hold_exactly_their_characters(match):
    edges = [0, 0x7F, 0x7FF, 0xFFF, 0x1040, 0xD7FE, 0xE001, 0xFFFF, 0x1F600, 0x3FFFF, 0x10FFFE]
    codes = sorted({max(edge + step, 0) for edge in edges for step in (-1, 0, 1)})
    cases = [(*pair, sign) for pair in itertools.combinations(codes, 2) for sign in ("", "^")]
    texts = [chr(code) for code in codes]
    jobs = [{"gbnf": f"root ::= [{s}\\U{a:08x}-\\U{b:08x}]?", "texts": texts} for a, b, s in cases]
    for (low, high, sign), result in zip(cases, match(jobs), strict=True):
        assert result["accepted"] == [(low <= code <= high) != bool(sign) for code in codes]


def test_long_repetitions_count_exactly(match):
    bounds = [(0, 513), (256, 768), (257, 1025), (700, 700), (300, 10**9)]
    sizes = [0, 255, 256, 257, 299, 300, 512, 513, 514, 699, 700, 701, 768, 769, 1025, 1026]
    texts = ["x" * size for size in sizes]
    results = match([{"gbnf": f'root ::= "x"{{{a},{b}}}', "texts": texts} for a, b in bounds])
    for (least, most), result in zip(bounds, results, strict=True):
        assert result["accepted"] == [least <= size <= most for size in sizes]


def test_ambiguous_repeats_count_exactly(match):
    """Readings are merged, so the counts that each could have must not get mixed."""
    chance = random.Random(1)
    sizes = range(40)
    jobs, wanted = [], []
    for _ in range(150):
        body, lengths = '("x" | "xxx")', {1, 3}
        for _ in range(chance.randrange(1, 4)):
            least = chance.randrange(4)
            most = least + chance.randrange(3)
            sums, found = {0}, set()
            for count in range(most + 1):
                found |= sums if count >= least else set()
                sums = {a + b for a in sums for b in lengths if a + b in sizes}
            tail = chance.randrange(2)
            body, lengths = f'({body}{{{least},{most}}} "{"x" * tail}")', {n + tail for n in found}
        jobs.append({"gbnf": "root ::= " + body, "texts": ["x" * size for size in sizes]})
        wanted.append([size in lengths for size in sizes])
    for job, result, verdicts in zip(jobs, match(jobs), wanted, strict=True):
        assert result["accepted"] == verdicts, job["gbnf"]


def chain(body, count, last):
    rules = [f"r{i} ::= " + body.replace("@", f"r{i + 1}") for i in range(count)]
    return "\n".join(["root ::= r0", *rules, f"r{count} ::= {last}"])


@pytest.mark.parametrize(
    ("gbnf", "good", "bad"),
    [
        ('root ::= "\\x41\\u00e9\\t\\"\\\\#" [\\]\\-a-] ', 'Aé\t"\\#-', 'Aé\t"\\#b'),
        ('root ::= ("(" root ")")*', "(" * 5000 + ")" * 5000, "(" * 5000 + ")" * 4999),
        ('root ::= "x" root | ""', "x" * 70_000, "y"),
        ('root ::= "(" root ")" | "(" root "]" | ""', "(" * 200 + ")]" * 100, "(" * 200),
        ('root ::= (word " "?)*\nword ::= letter+\nletter ::= [a-z]', "x" * 70_000, "1"),
        ('root ::= ((("x"?){1000}){1000})', "xx", "y"),
        (chain("@ @", 100, '"x"?'), "xxx", "y"),
        (chain('@ "x"?', 30_000, '"y"'), "yx", "x"),
    ],
    ids=["escapes", "nested", "right", "ambiguous", "words", "counts", "doubling", "chain"],
)
def test_hard_grammars_run(match, gbnf, good, bad):
    (result,) = match([{"gbnf": gbnf, "texts": [good, bad]}])
    assert result == {"accepted": [True, False], "samples": []}


REFUSED = [
    ("", "no rule named root"),
    ('root ::= a\n\na ::= "x" b', "line 3 of the grammar: rule b is not defined"),
    ('root ::= "a"\nroot ::= "b"', "line 2 of the grammar: rule root is defined twice"),
    ('\nroot ::= "a\n\n', "line 2 of the grammar: expected a closing quote"),
    ("root ::= [a", "expected ]"),
    ('root ::= ("a"', "expected )"),
    ('root ::= "a")', "expected a rule, as name ::= ... at `)`"),
    ('root = "a"', "expected a rule"),
    ("root ::= *", "expected a literal"),
    ("root ::= &cut", "expected a literal"),
    ('root ::= "\\q"', "expected an escape"),
    ('root ::= "\\ud800"', "surrogate"),
    ("root ::= [z-a]", "runs backwards"),
    ('root ::= "a"{3,2}', "runs backwards"),
    ("root ::= <absent>", "<absent> is not a token"),
    ("root ::= !<[99999]>", "<[99999]> is not a token"),
    ('root ::= sum\nsum ::= sum "+" | "1"', "line 2 of the grammar: rule sum is left-recursive"),
    ('root ::= "x"? a{2}\na ::= root "y" | "z"', "rule root is left-recursive"),
    ('root ::= "a" root', "no text matches"),
    ('root ::= "a"{99999999999}', "more than 1000000000"),
    ("root ::= " + "(" * 100_000, "more than 256 deep"),
    ("root ::= " + "." * 100_000, "more than 1048576 nodes"),
    ("#" * (4 * 2**20 + 1), "larger than 4"),
]


def test_a_bad_grammar_is_refused_with_its_cause(match):
    results = match([{"gbnf": gbnf} for gbnf, _ in REFUSED])
    for (gbnf, words), result in zip(REFUSED, results, strict=True):
        assert words in result.get("error", ""), gbnf[:100]


def test_matching_stops_at_its_limits(match):
    deep = {"gbnf": 'root ::= ("(" root ")")?', "texts": ["(" * 70_000]}
    many = '"x" | ' * 3000
    callers = "".join(f'root{i} ::= r{i} "y" | root{i + 1}\nr{i} ::= many\n' for i in range(2000))
    wide = {"gbnf": f"root ::= root0\n{callers}root2000 ::= many\nmany ::= {many}"}
    steady = {"gbnf": 'root ::= ("x" | "xxx"){100000}', "texts": ["x" * 9000]}
    for result in match([deep, wide, steady]):
        assert "more than 65535 live states" in result["error"]


SCHEMA = {
    "properties": {"pet": {"enum": ["cat", "dög"]}, "age": {"type": "integer", "maximum": 0}},
    "required": ["pet", "age"],
}
GRAMMAR = '# An answer.\nroot ::= " \\\\n" digit{3} "日本"\ndigit ::= [0-9]\n'


def answer(model, *flags):
    return keel("run", "-m", model, "-p", "hi", "-s", 1, "-n", 300, *flags).stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_run_follows_each_flag(toy_model, tmp_path, encoding):
    path = tmp_path / "as saved.txt"
    path.write_text(GRAMMAR, encoding, newline="\r\n")
    text = answer(toy_model, "--grammar-file", path)
    assert re.fullmatch(r" \\n\d{3}日本\n", text)
    assert answer(toy_model, "--grammar", GRAMMAR) == text

    path.write_text(json.dumps(SCHEMA, indent=2, ensure_ascii=False), encoding, newline="\r\n")
    text = answer(toy_model, "--json-schema-file", path)
    jsonschema.validate(json.loads(text), SCHEMA | {"type": "object"})
    assert answer(toy_model, "-j", json.dumps(SCHEMA)) == text


def test_run_explains_what_went_wrong(toy_model, tmp_path):
    run = ["run", "-m", toy_model, "-p", "hi"]
    path = tmp_path / "bad.gbnf"
    path.write_text("\nroot ::= a")
    assert f"{path}: line 2" in refusal(*run, "--grammar-file", path)[0]
    assert "is not JSON" in refusal(*run, "-j", "schema.json")[0]
    assert "absent" in refusal(*run, "-jf", tmp_path / "absent")[0]
    assert "no value satisfies" in refusal(*run, "-j", "false")[0]
    assert "multipleOf" in refusal(*run, "-j", '{"multipleOf": 2}')[0]
    assert "more than one" in refusal(*run, "-j", "{}", "--grammar", GRAMMAR, status=2)[0]
    assert "banned" in refusal(*run, "--grammar", 'root ::= ""', "--ignore-eos", status=2)[0]
    assert "cut short by -n" in keel(*run, "--grammar", GRAMMAR, "-n", 2).stderr
