"""Schemas against the jsonschema package, and patterns against Python's re."""

import datetime
import decimal
import enum
import ipaddress
import itertools
import json
import random
import re
import uuid
from typing import Annotated, Any, Literal

import pydantic
import pytest
from jsonschema import Draft202012Validator as Validator

from grammars import ZOD, load_once

INTEGER, STRING, NULL = {"type": "integer"}, {"type": "string"}, {"type": "null"}


def dumps(value, **options):
    return json.dumps(value, ensure_ascii=False, **options)


def record(required=True, **properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties) if required else [],
    }


def is_valid(schema, value):
    return Validator(schema, format_checker=Validator.FORMAT_CHECKER).is_valid(value)


def check_samples(schema, result):
    assert "error" not in result, (schema, result)
    for sample in result["samples"]:
        assert is_valid(schema, load_once(sample)), (schema, sample)


# Each schema, with values that keel must judge as jsonschema does.
TABLE = [
    ({}, [1, -2.5e-7, "x\n\\", [None, True, {"a": {"b": []}}]]),
    ({"type": ["string", "null"]}, ["é😀", None, 1, []]),
    ({"type": "string", "minLength": 2, "maxLength": 3}, ["a", "😀😀", "\n\n\n", "abcd"]),
    ({"type": "string", "maxLength": 1000}, ["a" * n for n in (255, 256, 768, 1000, 1001)]),
    (INTEGER, [0, -7, 1.5, "1", 1700000000000000000]),
    ({"enum": ["a", 1, None, 0.1, [1, {"b": 2}]]}, ["a", "b", 1, 2, 0.1, [1, {"b": 2}]]),
    ({"type": "string", "enum": ["a", "long", 1], "maxLength": 2}, ["a", "long", 1]),
    ({"allOf": [{"enum": [1, 2, 3]}, {"enum": [2.0, 3], "maximum": 2}]}, [1, 2, 3]),
    ({"const": 'q"\\\0 @'}, ['q"\\\0 @', "q"]),
    (record(a=INTEGER, b=STRING), [{"a": 1, "b": ""}, {"a": 1}, {"a": "", "b": ""}, {}]),
    (record(False, a=INTEGER, b=NULL, c=False), [{}, {"b": None}, {"a": 1, "b": None}, {"c": 1}]),
    (record(**{'"\n@é': NULL, "": NULL}), [{'"\n@é': None, "": None}, {"": None}]),
    (
        record(False, a=NULL, ab=NULL, é=NULL) | {"additionalProperties": INTEGER},
        [{key: 1} for key in ["", "a", "ab", "abc", "ac", "b", "é", "è", "\n", "aé", 'ab"', "éa"]],
    ),
    ({"required": [""], "additionalProperties": NULL}, [{"y": None, "": None}, {"": 1}, {}]),
    ({"propertyNames": {"enum": ["a", "b"]}}, [{"a": 1, "b": 2}, {"c": 1}]),
    ({"items": INTEGER, "minItems": 2, "maxItems": 3}, [[1] * n for n in range(5)] + [[1, ""]]),
    ({"prefixItems": [INTEGER, STRING], "items": False}, [[], [1], [1, ""], [""], [1, "", 1]]),
    ({"prefixItems": [NULL], "items": INTEGER, "minItems": 3}, [[None, 1], [None, 1, 2, 3]]),
    ({"oneOf": [STRING, INTEGER]}, ["", 1, None]),
    (
        {"oneOf": [record(k={"const": 1}, v=NULL), record(k={"enum": [2, 3]}, v=INTEGER)]},
        [{"k": k, "v": v} for k in range(4) for v in (None, 1)],
    ),
    (
        {"allOf": [record(a={"minimum": 3}), record(a=INTEGER | {"maximum": 5}, b=NULL)]},
        [{"a": a, "b": None} for a in (2, 3, 4.5, 5, 6)] + [{"a": 3}, {"b": None, "a": 3}],
    ),
    (
        record(False, a=NULL, b=NULL) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{}, {"a": None}, {"b": None}],
    ),
    (
        record(False, next={"$ref": "#"}, v={"$ref": "#/$defs/a~1b%20c"})
        | {"$defs": {"a/b c": INTEGER}, "title": "t", "x-note": 1},
        [{"next": {"next": {"v": 1}}}, {"next": {"v": ""}}],
    ),
    ({"pattern": "^[a-z][a-z0-9]*$", "minLength": 3, "maxLength": 4}, ["a1", "a12", "a1234"]),
    ({"pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}, ["-1.50", ".5", "1.", "+.", "", "1e3"]),
    ({"format": "date"}, ["2024-02-29", "2023-02-29", "1900-02-29", "2000-02-29", "2023-04-31"]),
    ({"format": "ipv4"}, ["1.2.3.255", "1.2.3.256", "01.2.3.4"]),
    ({"format": "ipv6"}, ["::1", "fe80::1:2", "1::2::3", "1:2:3:4:5:6:7:8", "1:2:3:4::5:6:7:8"]),
    ({"format": "uuid"}, [str(uuid.UUID(int=7**45)), "7"]),
    ({"format": "email", "maxLength": 254}, ["a.b+c@mail.example.org", "ab"]),
    ({"format": "date", "pattern": "^19"}, ["1999-12-31", "1999-13-31", "2000-01-01"]),
    ({"minProperties": 1, "maxProperties": 2}, [dict.fromkeys("abc"[:n]) for n in range(4)]),
    (record(False, a=NULL, b=NULL) | {"minProperties": 1}, [{}, {"b": None}]),
    ({"format": "colour", "type": "string"}, ["red", 1]),
    ({"enum": ["ab", "b", 1], "pattern": "^a"}, ["ab", "b", 1]),
    ({"uniqueItems": True}, [[1, True, "1", [1], {}], [0, 0.0], [[1], [1]], [[1, 1], [1, 2]]]),
    ({"uniqueItems": True}, [[{"a": 1, "b": 2}, {"b": b, "a": 1}] for b in (1, 2)]),
    ({"items": {"uniqueItems": True}}, [[["a"], ["a"]], [["a", "ab", "a"]]]),
]


def test_a_table_of_schemas_matches_jsonschema(match):
    styles = [{}, {"separators": (",", ":")}, {"indent": 2}]
    jobs = [
        {"schema": schema, "samples": 25, "texts": [dumps(v, **s) for v in values for s in styles]}
        for schema, values in TABLE
    ]
    for (schema, values), result in zip(TABLE, match(jobs), strict=True):
        check_samples(schema, result)
        assert len(result["samples"]) >= 5, schema
        for index, value in enumerate(values):
            verdicts = result["accepted"][3 * index :][:3]
            # A listed container has one spelling.
            verdicts = verdicts[:1] if "enum" in schema else verdicts
            assert set(verdicts) == {is_valid(schema, value)}, (schema, value)


def test_only_json_is_accepted(match):
    good = ['"\\ud83d\\ude00\\u00e9\\/"', "-0.5E+3", '\n\n{ "a":[ ] }']
    bad = ['"\\ud83d"', '"\\ude00"', '"\n"', "01", "1.", "[1,]", "{a:1}", "[" + " " * 50 + "]", ""]
    (result,) = match([{"schema": True, "texts": good + bad}])
    assert result["accepted"] == [True] * len(good) + [False] * len(bad)


def test_keys_come_in_any_order_and_once(match):
    listed = record(False, a=NULL, ab=NULL, c=NULL) | {"required": ["ab"]}
    orders = [
        keys for size in range(5) for keys in itertools.product(["a", "ab", "c", "x"], repeat=size)
    ]
    texts = ["{" + ", ".join(f'"{key}": null' for key in keys) + "}" for keys in orders]
    schemas = [listed | {"additionalProperties": more} for more in (False, True)] + [{}]
    for schema, result in zip(
        schemas, match([{"schema": s, "texts": texts} for s in schemas]), strict=True
    ):
        assert result["accepted"] == [
            len(set(keys)) == len(keys) and is_valid(schema, dict.fromkeys(keys)) for keys in orders
        ]
    spellings = ['{"é": 1, "\\u00e9": 2}', '{"😀": 1, "\\ud83d\\ude00": 2}', '{"/": 1, "\\/": 2}']
    (result,) = match([{"schema": {}, "texts": [*spellings, '{"a": {"a": 1}, "b": {"a": 1}}']}])
    assert result["accepted"] == [False, False, False, True]


def test_many_properties_in_any_order(match):
    names = [f"name{i}" for i in range(300)]
    schema = record(**dict.fromkeys(names, NULL))
    random.Random(4).shuffle(names)
    texts = [dumps(dict.fromkeys(each)) for each in (names, names[1:])]
    assert match([{"schema": schema, "texts": texts}])[0]["accepted"] == [True, False]


@pytest.mark.parametrize(
    "item",
    [
        {"type": "boolean"},
        {"enum": ["cat", "car", "dog"]},
        INTEGER | {"minimum": 1, "maximum": 12},
        {"pattern": "^[ab]{2}$"},
        record(a={"type": "boolean"}, b={"enum": ["x", "y"]}),
    ],
)
def test_unique_items_never_lead_into_a_dead_end(match, item):
    """A sample keeps its logits, so it would write its first item again and again."""
    schema = {"items": item, "uniqueItems": True, "minItems": 2}
    (result,) = match([{"schema": schema, "samples": 40}])
    check_samples(schema, result)
    assert len(result["samples"]) >= 30


def random_schema(chance, depth):
    def inner():
        return random_schema(chance, depth - 1)

    def some(**keywords):
        return {name: value for name, value in keywords.items() if chance.random() < 0.5}

    small = chance.randrange(3)
    kind = chance.randrange(9 if depth else 4)
    if kind == 0:
        return {"type": chance.choice(["null", "boolean", ["integer", "string"], "number"])}
    if kind == 1:
        return INTEGER | some(minimum=-small, exclusiveMaximum=chance.randrange(1, 4))
    if kind == 2:
        return STRING | some(minLength=small, maxLength=small + 1)
    if kind == 3:
        return {"enum": chance.sample([None, True, 0, 1, "", "a", "ab"], 3)}
    if kind == 4:
        bounds = some(prefixItems=[inner(), inner()], minItems=small, maxItems=small + 1)
        return {"type": "array", "items": inner()} | bounds | some(uniqueItems=True)
    if kind in (5, 6):
        schema = record(False, a=inner(), b=inner()) | some(required=[chance.choice("ab")])
        return schema | {"additionalProperties": chance.choice([False, inner()])}
    return {chance.choice(["anyOf", "anyOf", "allOf", "oneOf"]): [inner(), inner()]}


def random_value(chance, depth):
    kind = chance.randrange(3 if depth else 1)
    if kind == 0:
        return chance.choice([None, True, -2, -1, 0, 1, 2, 3, 0.5, "", "a", "ab", "abc"])
    if kind == 1:
        return [random_value(chance, depth - 1) for _ in range(chance.randrange(4))]
    return {
        key: random_value(chance, depth - 1) for key in chance.sample("abc", chance.randrange(4))
    }


def test_random_schemas_match_jsonschema(match):
    chance = random.Random(1)
    cases = [
        (random_schema(chance, 3), [random_value(chance, 2) for _ in range(40)]) for _ in range(250)
    ]
    jobs = [{"schema": s, "samples": 4, "texts": [dumps(v) for v in values]} for s, values in cases]
    verdicts, samples = [], 0
    for (schema, values), result in zip(cases, match(jobs), strict=True):
        if '"oneOf"' in result.get("error", ""):
            continue
        validator = Validator(schema)
        valid = [validator.is_valid(value) for value in values]
        if result.get("error") == "no value satisfies the schema":
            assert not any(valid), schema
            continue
        check_samples(schema, result)
        assert result["accepted"] == valid, (schema, values)
        verdicts += valid
        samples += len(result["samples"])
    assert min(verdicts.count(True), verdicts.count(False), samples) > 500


def test_number_ranges_match_jsonschema(match):
    chance = random.Random(2)
    ends = [0, 1, 9, 10, 99, 100, 255, 1234, 2**53 + 1, 0.1, 0.25, 1.5, 100.1, 1e-9, 1e20]
    ends += [-end for end in ends]
    numbers = {end + step for end in ends for step in (0, 1, -1, 0.001, -0.001)}
    texts = sorted(format(decimal.Decimal(repr(n)), "f") for n in numbers if abs(n) < 1e18)
    texts = [text for text in texts if not text.endswith(".0") and len(text) < 20]
    schemas = []
    for _ in range(150):
        low, high = sorted(chance.sample(ends, 2))
        bounds = [(chance.choice(["minimum", "exclusiveMinimum"]), low)]
        bounds += [(chance.choice(["maximum", "exclusiveMaximum"]), high)]
        schemas.append(
            dict(chance.sample(bounds, chance.choice([1, 2, 2])))
            | {"type": chance.choice(["integer", "number"])}
        )
    results = match([{"schema": schema, "samples": 8, "texts": texts} for schema in schemas])
    for schema, result in zip(schemas, results, strict=True):
        validator = Validator(schema)
        valid = {text for text in texts if validator.is_valid(json.loads(text))}
        if not valid and result.get("error") == "no value satisfies the schema":
            continue
        check_samples(schema, result)
        accepted = {
            text for text, verdict in zip(texts, result["accepted"], strict=True) if verdict
        }
        assert accepted <= valid, schema
        # Past 2^53, a range of numbers ends at the nearest double inside it.
        assert all(schema["type"] == "number" and abs(float(t)) >= 2**53 for t in valid - accepted)


def random_pattern(chance, depth=2, groups=("", "?:")):
    atoms = [
        "a",
        "b",
        "é",
        '"',
        ".",
        "\\d",
        "\\w",
        "\\W",
        "\\S",
        "\\\\",
        "\\.",
        "[^a]",
        "[a-c\\d-]",
    ]
    atoms += ["\\x61", "\\u00e9", "[\\t ]", "[^\\W_]"]
    parts = []
    for _ in range(chance.randrange(1, 4)):
        atom = chance.choice(atoms)
        if depth and chance.random() < 0.25:
            inside = "|".join(random_pattern(chance, depth - 1, groups) for _ in range(2))
            atom = f"({chance.choice(groups)}{inside})"
        parts.append(
            atom + chance.choice(["", "", "", "?", "*", "+", "+?", "{2}", "{1,2}", "{,2}"])
        )
    return "".join(parts)


def test_random_patterns_match_re(match):
    chance = random.Random(3)

    def anchored():
        return (
            chance.choice(["^", "^", ""]) + random_pattern(chance) + chance.choice(["$", "$", ""])
        )

    patterns = ["|".join(anchored() for _ in range(chance.choice([1, 1, 2]))) for _ in range(200)]
    texts = ["".join(chance.choices('aab1é"\\.-\t _', k=chance.randrange(5))) for _ in range(120)]
    spelled = [dumps(text) for text in texts]
    results = match([{"schema": {"pattern": p}, "texts": spelled} for p in patterns])
    for pattern, result in zip(patterns, results, strict=True):
        assert "error" not in result, (pattern, result)
        assert result["accepted"] == [bool(re.search(pattern, t, re.ASCII)) for t in texts], pattern


def test_random_patterns_together_match_jsonschema(match):
    """With lookaheads, inner anchors and lengths, which need an automaton."""
    chance = random.Random(5)

    def pattern():
        body = random_pattern(chance, 2, ["", "", "?=", "?!", "^|", "$|"]).replace("\\w", "[ab1_]")
        return chance.choice(["^", ""]) + body.replace("\\W", "-") + chance.choice(["$", ""])

    def schema():
        bounds = [{}, {"minLength": 2}, {"maxLength": 3}, {"minLength": 1, "maxLength": 2}]
        patterns = [{"pattern": pattern()} for _ in range(chance.choice([1, 1, 2]))]
        return {"allOf": patterns} | chance.choice(bounds)

    texts = ["".join(chance.choices('aab1é"\\.- ', k=chance.randrange(6))) for _ in range(80)]
    schemas, verdicts = [schema() for _ in range(300)], []
    results = match([{"schema": s, "texts": list(map(dumps, texts))} for s in schemas])
    for each, result in zip(schemas, results, strict=True):
        validator = Validator(each)
        valid = [validator.is_valid(text) for text in texts]
        if result.get("error") == "no value satisfies the schema":
            assert not any(valid), each
            continue
        assert result["accepted"] == valid, (each, result.get("error"))
        verdicts += valid
    assert min(verdicts.count(True), verdicts.count(False)) > 1000


def test_what_zod_writes(match):
    jobs = [
        {
            "schema": row["schema"],
            "samples": 10,
            "texts": list(map(dumps, row["good"] + row["bad"])),
        }
        for row in ZOD
    ]
    for row, result in zip(ZOD, match(jobs), strict=True):
        check_samples(row["schema"], result)
        verdicts = [True] * len(row["good"]) + [False] * len(row["bad"])
        assert [is_valid(row["schema"], v) for v in row["good"] + row["bad"]] == verdicts, row[
            "zod"
        ]
        assert result["accepted"] == verdicts, row["zod"]


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = pydantic.Field(9, ge=0, le=9, description="left")


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    colour: Colour = Colour.RED


class Owner(pydantic.BaseModel):
    """Has pets."""

    name: Annotated[str, pydantic.Field(pattern=r"^[A-Z]\w+$", max_length=8)]
    trust: Annotated[float, pydantic.Field(gt=0, le=1)]
    pets: list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]]
    place: tuple[int, bool]
    scores: dict[Colour, int]
    friend: "Owner | None" = None


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Owner, Owner(name="Al", trust=0.5, pets=[Dog()], place=(1, True), scores={"red": 1})),
        (dict[str, Any], {"a": [1]}),
        (set[Colour], {Colour.RED, Colour.GREEN}),
        (frozenset[int], frozenset({1, 2})),
        (dict[Annotated[str, pydantic.Field(pattern="^a+$")], int], {"a": 1, "aa": 2}),
        (Annotated[str, pydantic.Field(pattern="^a+b+$", min_length=3, max_length=5)], "aab"),
        (datetime.datetime, datetime.datetime(2024, 2, 29, 1, 2, 3, 4, datetime.UTC)),
        (datetime.time, datetime.time(23, 59, tzinfo=datetime.UTC)),
        (datetime.timedelta, datetime.timedelta(days=3, hours=1)),
        (pydantic.UUID4, uuid.UUID(int=7**45, version=4)),
        (ipaddress.IPv6Address, ipaddress.IPv6Address("::1")),
        (pydantic.AnyUrl, pydantic.AnyUrl("https://example.org:8080/a%20b?c=d#e")),
    ],
)
def test_pydantic_reads_what_its_schemas_give(match, kind, value):
    adapter = pydantic.TypeAdapter(kind)
    text = adapter.dump_json(value).decode()
    (result,) = match([{"schema": adapter.json_schema(), "samples": 20, "texts": [text]}])
    assert result.get("error") is None and result["accepted"] == [True] and result["samples"]
    for sample in result["samples"]:
        adapter.validate_json(sample)


def doubling(levels):
    """Each level of choices multiplies the conjunctions."""
    return {"allOf": [{"anyOf": [{"minimum": i}, {"maximum": 99 + i}]} for i in range(levels)]}


TAGGED = {"oneOf": [record(False, k={"const": 1})], "discriminator": {"propertyName": "k"}}
REFUSED = [
    (record(a={"multipleOf": 2}), '"multipleOf" at #/properties/a: cannot be enforced'),
    *[({name: NULL}, f'"{name}"') for name in ["not", "if", "contains", "typ"]],
    (record(False, a=NULL, b=NULL) | {"maxProperties": 1}, '"maxProperties"'),
    (record(a=NULL) | {"patternProperties": {"a": {}}}, '"patternProperties"'),
    ({"pattern": "a.{30}b", "maxLength": 99}, '"maxLength" at #: cannot be enforced as'),
    *[
        ({"pattern": p}, "cannot be enforced")
        for p in ["(?<=a)", "(a)\\1", "\\bx", "(?i)a", "\\p{L}"]
    ],
    *[({"pattern": p}, '"pattern" at #: has') for p in ["(", ")", "[a", "*", "[z-a]", "a{2,1}"]],
    ({"pattern": "(" * 65 + ")" * 65}, "more than 64 deep"),
    ({"pattern": "." * 100_000}, "more than 4.0 MiB"),
    ({"enum": [[]], "minItems": 1}, '"minItems" at #: cannot be enforced beside enum'),
    (record(a=NULL) | {"propertyNames": {"maxLength": 0}}, '"propertyNames"'),
    ({"oneOf": [INTEGER, NULL, {"type": "number"}]}, "both branch 0 and branch 2"),
    ({"oneOf": [record(a=NULL), record(b=NULL)]}, '"oneOf"'),
    # {} fits the first branch, and the second too: a discriminator does not bind a validator.
    ({"oneOf": [{"additionalProperties": False, "type": "object"}, TAGGED]}, '"oneOf" at #:'),
    ({"$ref": "other.json#/a"}, "outside the schema, and keel fetches nothing"),
    ({"$ref": "#/$defs/absent"}, "#/$defs/absent is not in the schema"),
    ({"$ref": "#"}, "leads back to itself"),
    ({"anyOf": [NULL, {"$ref": "#"}]}, "leads back to itself"),
    *[({name: -1}, "not valid") for name in ["type", "minItems", "properties", "required"]],
    ({"type": "float"}, '"type" at #: its value is not valid'),
    ([], "must be a JSON object"),
    *[(s, "no value satisfies") for s in [False, {"enum": []}, record(a={"$ref": "#"})]],
    ({"allOf": [{"minimum": i} for i in range(50)]}, "more than 48 schemas"),
    (doubling(22), "more than 20000 rules"),
    ({"oneOf": [{"const": i} for i in range(5000)]}, "steps to read"),
]


def test_what_is_not_enforced_is_named(match):
    results = match([{"schema": schema} for schema, _ in REFUSED])
    for (schema, words), result in zip(REFUSED, results, strict=True):
        assert words in result.get("error", ""), str(schema)[:200]
