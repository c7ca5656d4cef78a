"""The Jinja engine against jinja2: a table of cases, then seeded random templates."""

import random
import struct

import pytest

from jinja_reference import UNSUPPORTED, compare, jinja2_answers, keel_answers

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")

DATA = {
    "s": " Héllo, wörld 🦙\n",
    "w": "a,b,,C",
    "e": "",
    "n": 7,
    "z": 0,
    "k": -2,
    "f": 2.5,
    "t": True,
    "o": None,
    "l": [3, 1, 2],
    "v": ["b", "A", "a", "it's"],
    "d": {"b": 1, "A": [1.0, None], "items": {"x": 'q"\\'}, "e": {}},
    "m": [{"role": "user", "n": 2}, {"role": "tool", "n": 1}, {"role": "user", "c": "hi"}],
}

EXPRESSIONS = r"""
1 + 2 * 3 ~ 4 ;; 2 ** 3 ** 2 ;; -n // 2, -n % 3, n % k, n / 2, f // k, f % k, 2 ** k, t + t
1_000, 0x1F, 0b11, 0o17, 1e3, 1.5E-7, 1e16, 1e15, 0.0001, -0.0, 00 ;; 01 ;; 1 / z ;; m.0.role
1 < n < 9, 1 < n < 2, n not in l, not n in l, 'é' in s, 'b' in d, 1 in u, (1, 2) < (1, 3)
o or e or 'x', n and l, 1 if z, 1 if z else 2 if t else 3 ;; u.x ;; o.x ;; u + 1 ;; s < 1
'a' "b" '\x41\u00e9\101\q\n\'' ;; '\x4' ;; (), (1,), [1,], {'a': 1, 'a': 2, 1: {2: 3}} ;; {l: 1}
s[1], s[-2], s[99], s[::-1], s[2:9:3], l[-9:9], l[2:0:-1], s|length ;; l[::0] ;; o[1:]
d, [s, '\x00\x7f\xa0\u200b\U000e0001', "'\"", u, t] ;; d['items'], d.items()|list, d.pop, d.e
d.get('q'), d.get('q', 1), d.keys()|list, d.values()|list, d.copy() == d ;; l.append(1)
d|tojson, d|tojson(indent=2), d|tojson(sort_keys=true, separators=(',', ':')), s|tojson(true)
{1: 2, none: '\x01\b'}|tojson(indent='\t') ;; u|tojson ;; l|select|tojson ;; l|select|length
s.split(), s.split(none, 1), s.rsplit(none, 1), w.split(','), w.rsplit(',', maxsplit=1)
s.strip(), w.lstrip('a,'), s.rstrip(), w.replace('', '-', 3), w.partition(','), w.rpartition('?')
w.find(',', 2), w.rfind(','), w.count(','), w.startswith(('x', 'a')), w.endswith('b', 0, 3)
'a\r\nb\x0bc\n'.splitlines(), '-'.join(v), w.removeprefix('a'), w.removesuffix('C') ;; w.split('')
'straße ǆ ﬁ ΟΔΟΣ İ it\'s'|upper, 'ΟΔΟΣ Σ İ'|lower, "it's ßa-b".title(), "it's a-B"|title
s|capitalize, '12'.isdigit(), w.islower(), 'É'.isalpha(), ' '.isspace(), 'a1'.isalnum()
'%s %r %5d|%-5d|%05.1f %x %% %.2s %+e %g' % (s, s, n, k, -f, 255, w, f, f) ;; '%s %s' % n
'%(b)s' % d, '%s-%s'|format(1, o), '{} {x} {{}}'.format(l, x=2), '{1}{0}'.format(1, 2)
'a\n\nb\n'|indent, 'a\n\nb'|indent(2, true, true), u|default(1), e|d(1), e|d(1, true)
' 12 '|int, '1.9'|int, 'x'|int(5), f|int, '.5e1'|float, o|float, k|abs, f|round, 2.675|round(2)
f|round(0, 'ceil'), n|round, l|sum, m|sum('n') ;; l|min, v|max, v|sort, v|sort(true, true)
v|unique|list, d|dictsort, d|dictsort(true, reverse=true), m|sort(attribute='role'), l|reverse|list
m|selectattr('role', 'eq', 'user')|map(attribute='n', default=0)|list, m|rejectattr('c')|list
l|select('odd')|list, l|reject('>', 1)|join('+'), v|map('upper')|first, m|join(',', 'role')
1 if []|select else 2, u|items|list, o|map('x')|list, l|last, e|first ;; l|items|list
'<' + (w|safe) + '&' ;; ('<'|safe) ~ '<' ;; '<"'|e|e ;; [d, l, s, u, n]|select('sequence')|list
range(3)|list, range(9, 0, -4)|list, range(9)[2::3]|list, range(z)|length ;; range(1, 2, 0)
dict(a=1), dict([(1, 2)], b=3), namespace(d).b, l.index(2), v.count('a'), l * 2, 2 * w, l + v
t is sameas true, n is divisibleby 7, n is in l, t is number, t is integer, u is iterable
strftime_now('%Y-%m-%d %b %-d %A') ;; raise_exception('no') ;; s|nothing ;; 1 if t else s|nothing
"""

TEMPLATES = [
    "a\r\nb\rc\n\n",
    "  {% if t %}\n  a\n  {%+ endif +%}\n {#- c -#} b {{- 1 -}}\n c\n\t{# d #}\n {{ 2 }}\n",
    "{% raw %}\n{{ a }}\n  {% endraw %}\nb{%- raw -%} c {%- endraw -%} d",
    "{{ {'a': {'b': '}}'}} }} { } %}",
    "{% for x in l %}{{ loop.index, loop.revindex0, loop.first, loop.last, loop.length }}"
    "{{ loop.previtem }}{{ loop.nextitem }}{{ loop.cycle(1, 2) }}{{ loop.changed(x > 1) }}"
    "{% endfor %}{{ x }}",
    "{% for a, (b, c) in [(1, 'xy')] if a %}{{ c }}{% else %}none{% endfor %}",
    "{% for a, b in l %}{% endfor %}",
    "{% for x in l %}{% break %}{% else %}else{% endfor %}",
    "{% set ns = namespace(go=t) %}{% for x in l if ns.go %}{{ x }}{% set ns.go = z %}{% endfor %}",
    "{% set g = l|select %}{{ g|first }}{{ g|list }}{{ g|list }}",
    "{% for x in l %}{{ n }}{% set n = x %}{{ n }}{% endfor %}{{ n }}",
    "{% for x in l %}[{{ n }}]{% endfor %}{% set n = 1 %}",
    "{% set a = w + 'x' %}{% set b = a + 'y' %}{% set c = a + 'z' %}{{ a, b, c }}",
    "{% set a, b = 1, 2 %}{% set c | trim | upper %} x{{ a }} {% endset %}{{ b, c }}",
    "{% set d.b = 1 %}",
    "{% filter upper %}a{% endfilter %}{% generation %}{% set n = 1 %}b{% endgeneration %}{{ n }}",
    "{% macro f(a, b=a + 1) %}{{ a, b, n }}{% endmacro %}{% set n = 0 %}{{ f(1) }}{{ f(b=1) }}",
    "{% macro f(a) %}{{ a }}{{ f(a - 1) if a }}{% endmacro %}{{ f(40)|length }}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, a=2) }}",
    "{% if z %}{{ s|nothing }}{% elif t: %}b{% else %}c{% endif %}",
    "{% for x in [] %}{{ s|nothing }}{% endfor %}",
    *["{% if t %}", "{% endif %}", "{{ 1", "{# a", "{{ 'a }}", "{{ }}", "{% break %}", "{{ (1] }}"],
]


def cases(sources):
    return [{"source": source, "variables": DATA} for source in sources]


def test_the_language():
    expressions = EXPRESSIONS.strip().replace("\n", " ;; ").split(" ;; ")
    assert compare(cases(["{{ " + e + " }}" for e in expressions] + TEMPLATES)) > 50


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("{{ l|batch(2)|list }}", "batch"),
        ("{{ s.zfill(9) }}", "zfill"),
        ("{{ joiner()() }}", "joiner"),
        ("{{ 2 ** 64 }}", "integer"),
        ("{{ '{:>4}'.format(n) }}", "{:>4}"),
        ("{{ l|select }}", "generator"),
        ("{{ range(*l)|list }}", "*"),
        ("{% with a = 1 %}{% endwith %}", "with"),
        ("{% for x in l recursive %}{% endfor %}", "recursive"),
        ("{% macro f() %}{{ varargs }}{% endmacro %}", "varargs"),
    ],
)
def test_what_is_unsupported_is_named_with_its_line(source, name):
    case = cases(["a\r\n{# b\n #}" + source])
    assert isinstance(jinja2_answers(case)[0], str)
    [answer] = keel_answers(case)
    assert answer["status"] == UNSUPPORTED
    assert answer["cause"].startswith("line 3: ") and name in answer["cause"]


def test_floats_print_as_in_python():
    bits = random.Random(0).randbytes(8 * 3000)
    floats = [x for (x,) in struct.iter_unpack("d", bits) if x - x == 0]
    floats += [2.0**power for power in range(-1074, 1024)] + [10.0**p for p in range(-9, 24)]
    assert compare([{"source": "{{ x }}", "variables": {"x": floats}}]) == 1


FILTERS = """abs capitalize count default dictsort e first float format indent int items join last
length list lower map max min reject rejectattr replace reverse round safe select selectattr sort
string sum title tojson trim unique upper""".split()  # noqa: SIM905
METHODS = """capitalize copy count endswith find format get index isalnum isalpha isdigit islower
isspace isupper items join keys lower lstrip partition removeprefix removesuffix replace rfind
rpartition rsplit rstrip split splitlines startswith strip title upper values""".split()  # noqa: SIM905
TESTS = """defined undefined none boolean integer float number string mapping sequence iterable
callable true false odd even lower upper eq(n) lt(f) in(l) divisibleby(k)""".split()  # noqa: SIM905
OPERATORS = [*"+-*/%~<>", "//", "==", "!=", "<=", ">=", "in", "not in", "and", "or"]
WORDS = ["','", "'a'", "'role'", "'n'", "'odd'", "'upper'", "'%s'", "'1.5'", "1", "2", "none"]


def random_expression(rng, depth):
    if depth == 0:
        return rng.choice([*DATA, "u"])

    def inner():
        return random_expression(rng, rng.randrange(depth))

    def arguments():
        count = rng.choice([0, 0, 0, 1, 1, 2])
        return ", ".join(rng.choice([inner(), rng.choice(WORDS)]) for _ in range(count))

    def bound():
        return rng.choice(["", "", "1", "-1", "k", "n", "z"])

    forms = [
        lambda: f"{inner()} {rng.choice(OPERATORS)} {inner()}",
        lambda: f"({inner()} {rng.choice(OPERATORS)} {inner()})",
        lambda: f"({inner()}|{rng.choice(FILTERS)}({arguments()}))",
        lambda: f"({inner()}|{rng.choice(FILTERS)}({arguments()})|list)",
        lambda: f"{rng.choice(['s', 'w', 'w', inner()])}.{rng.choice(METHODS)}({arguments()})",
        lambda: f"({inner()} is {rng.choice(TESTS)})",
        lambda: f"({rng.choice(['-', 'not '])}{inner()})",
        lambda: f"({inner()} if {inner()} else {inner()})",
        lambda: f"{inner()}[{rng.choice([inner(), *WORDS])}]",
        lambda: f"{inner()}[{bound()}:{bound()}:{bound()}]",
        lambda: rng.choice(["[%s, %s]", "(%s, %s)", "{%s: %s}"]) % (inner(), inner()),
    ]
    return rng.choice(forms)()


def random_statements(rng, depth, in_loop=False):
    def space():
        return rng.choice(["", "", " ", "\n", "\n  ", " \n\n", "x", "\t", "\r\n"])

    def tag(text, marks="%%"):
        left, right = rng.choices(["", "", "", "-", "+"], k=2)
        return f"{space()}{{{marks[0]}{left} {text} {right}{marks[1]}}}{space()}"

    def body(loop=in_loop):
        return random_statements(rng, depth - 1, loop)

    def name():
        return rng.choice("abnz")

    simple = [
        lambda: "{{ " + name() + rng.choice([" }}", " -}}"]) + space(),
        lambda: "{{- [a, b, n, f() if f is not float] }}",
        lambda: tag(f"set {name()} = {name()} ~ {rng.randrange(9)}"),
        lambda: tag("note", "##"),
        lambda: tag(rng.choice(["break", "continue"])) if in_loop else space(),
    ]
    nested = [
        lambda: tag(f"if {name()}") + body() + tag("else") + body() + tag("endif"),
        lambda: tag(f"for {name()} in l") + body(True) + tag("endfor"),
        lambda: tag(f"for a in l if {name()}") + body(True) + tag("else") + body() + tag("endfor"),
        lambda: tag(f"set {name()}") + body(False) + tag("endset"),
        lambda: tag(f"macro f({name()}=1)") + body(False).replace("f()", "0") + tag("endmacro"),
    ]
    return "".join(rng.choice(simple + nested * (depth > 0))() for _ in range(rng.randint(1, 4)))


def test_random_expressions():
    rng = random.Random(1)
    sources = {"{{ " + random_expression(rng, rng.randint(1, 3)) + " }}" for _ in range(4000)}
    assert compare(cases(sorted(sources)), may_be_unsupported=True) > 1000


def test_random_statements():
    rng = random.Random(2)
    assert compare(cases([random_statements(rng, 2) for _ in range(400)])) > 350
