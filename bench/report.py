"""Turns the rounds that compare.py logged into Markdown tables and a chart."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from statistics import median
from typing import Any

from engines import PROMPT, Figures

Round = dict[str, Figures]
Rounds = dict[tuple[str, str], list[Round]]


def group(rows: list[dict[str, Any]]) -> Rounds:
    rounds: Rounds = defaultdict(list)
    for row in rows:
        rounds[row["test"], row["model"]].append(row["runs"])
    return rounds


def middle(rounds: list[Round], name: str, figure: str) -> float:
    return median(r[name][figure] for r in rounds if name in r)


def ratio(rounds: list[Round], name: str, other: str, figure: str) -> float:
    """Taken within each round, since the machine drifts between them."""
    return median(r[name][figure] / r[other][figure] for r in rounds if other in r)


@dataclass(frozen=True)
class Contest:
    test: str
    model: str
    figure: str
    rounds: list[Round]
    peer: str

    @property
    def ratio(self) -> float:
        return ratio(self.rounds, "keel", self.peer, self.figure)

    @property
    def label(self) -> str:
        kind, *settings = self.test.split()
        length = (
            f"{int(settings[0]):,} tokens, {settings[1]} KV" if settings else f"{PROMPT} tokens"
        )
        if self.figure == "prompt":
            label = f"prompt of {length}"
        else:
            label = f"generation after {length}" if settings else "generation"
        return label + (", both held to AVX2" if kind == "avx2" else "")

    def bandwidth_share(self) -> str:
        if self.figure != "generation" or "machine" not in self.rounds[0]:
            return ""
        shares = []
        for r in self.rounds:
            cache = r["machine"]["cache"] if self.test.startswith("long") else 0
            read = (r["machine"]["weights_read"] + cache) * r["keel"]["generation"]
            shares.append(read / r["machine"]["bandwidth"])
        return (
            f"{median(shares):.0%} of {middle(self.rounds, 'machine', 'bandwidth') / 1e9:.0f} GB/s"
        )


def contests(rounds: Rounds) -> Iterator[Contest]:
    """Each is against the peer setting that did best at that figure."""
    for figure in ("prompt", "generation"):
        for (test, model), taken in rounds.items():
            peers = {name for r in taken for name in r} - {"keel", "machine"}
            if peers and test.split()[0] in ("short", "long", "avx2"):
                each = [Contest(test, model, figure, taken, peer) for peer in sorted(peers)]
                yield min(each, key=lambda contest: contest.ratio)


def speed_rows(rounds: Rounds) -> Iterator[list[str]]:
    for c in contests(rounds):
        speeds = [f"{middle(c.rounds, name, c.figure):.1f}" for name in ("keel", c.peer)]
        peer = f"{speeds[1]} ({c.peer})"
        yield [
            c.label,
            c.model,
            speeds[0],
            peer,
            f"{c.ratio:.2f}x",
            c.bandwidth_share(),
            str(len(c.rounds)),
        ]


def footprint_rows(rounds: Rounds) -> Iterator[list[str]]:
    for (test, model), taken in rounds.items():
        if test != "short":
            continue
        peak = max(r["keel"]["peak"] for r in taken)
        megabytes = [middle(taken, "machine", "file"), middle(taken, "machine", "cache"), peak]
        launches = rounds.get(("launch", model), [])
        seconds = [
            f"{middle(launches, name, 'seconds'):.2f} s" if launches and name in launches[0] else ""
            for name in ("keel", "ik -rtr 1")
        ]
        yield [model, *(f"{size / 1e6:,.0f} MB" for size in megabytes), *seconds]


def scaling_rows(rounds: Rounds) -> Iterator[list[str]]:
    for (test, model), taken in rounds.items():
        if test == "together":
            gain = ratio(taken, "x8", "x1", "generation")
            yield ["8 sequences together, in total, to one", model, f"{gain:.2f}x"]
        for figure in ("prompt", "generation") if test == "threads" else ():
            kept = ratio(taken, "twice the threads", "keel", figure)
            yield [f"{figure}, twice as many threads as cores, to as many", model, f"{kept:.2f}x"]


def table(heading: list[str], rows: Iterator[list[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) if len(lines) > 2 else ""


def tables(rounds: Rounds) -> str:
    speed = ["test", "model", "keel, t/s", "best peer, t/s", "ratio", "read bandwidth", "rounds"]
    footprint = ["model", "file", "KV cache", "peak resident", "first token", "ik -rtr 1"]
    made = [
        table(speed, speed_rows(rounds)),
        table(footprint, footprint_rows(rounds)),
        table(["keel against itself", "model", "ratio"], scaling_rows(rounds)),
    ]
    return "\n".join(text for text in made if text)


def chart(rounds: Rounds) -> str:
    """One bar for each ratio, with the peer at 1."""
    bars = list(contests(rounds))
    left, span, top, pitch = 400, 300, 52, 22
    unit = span / max([1.0] + [bar.ratio for bar in bars])
    height = top + pitch * len(bars) + 12
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + span + 60}" height="{height}"'
        ' font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="22" font-size="14" font-weight="bold">'
        "keel's speed on the CPU, as a multiple of the best peer setting's</text>",
    ]
    for index, bar in enumerate(bars):
        y, width = top + pitch * index, unit * bar.ratio
        colour = "#2a6fb0" if bar.figure == "prompt" else "#d9822b"
        label = escape(f"{bar.model}: {bar.label}")
        parts += [
            f'<text x="{left - 8}" y="{y + 12}" text-anchor="end">{label}</text>',
            f'<rect x="{left}" y="{y}" width="{width:.0f}" height="16" fill="{colour}"/>',
            f'<text x="{left + max(width, unit) + 6:.0f}" y="{y + 12}">{bar.ratio:.2f}x</text>',
        ]
    line = left + unit
    parts += [
        f'<path d="M{line:.0f} {top - 6}V{height - 12}" stroke="#222" stroke-dasharray="4 3"/>',
        f'<text x="{line:.0f}" y="{top - 10}" text-anchor="middle">peer</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)
