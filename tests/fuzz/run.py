"""run.py BUILD [TARGET...]: replays the kept inputs, then fuzzes each target.

With FUZZ_SECONDS, a target runs for that long, and goes on from its last corpus. Without, it runs
a fixed number of inputs from the seeds, with a fixed random seed.
"""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import seeds

HERE = Path(__file__).resolve().parent
SOURCES = HERE.parents[1] / "src"

# The runs of a brief check, and the sources whose strings make the dictionary.
TARGETS = {
    "gguf": (3000, "gguf/*.c model/*.c text/tokenizer.c text/tokenize/*.c"),
    "safetensors": (2000, "hub/convert/*.[ch]"),
    "tokenizer": (500, "text/tokenizer.c text/tokenize/*.[ch]"),
    "jinja": (3000, "text/jinja/*.c text/chat*.c"),
    "grammar": (500, "text/grammar/*.c"),
    "tool_calls": (500, "text/reply/*.[ch] text/grammar/conjunction.c"),
    "json": (10000, "base/json_parse.c"),
    "fat_binary": (10000, "doctor/formats/[bchz]*.c"),
    "picture": (2000, "media/[jprw]*.c"),
    "sound": (1000, "media/sound*.c"),
    "address": (5000, "hub/address.c"),
    "lora": (2000, "music/acestep/lora.c"),
    "preset": (5000, "cli/preset.c"),
    "step_message": (5000, "runtime/step_message.c"),
    "log": (2000, "doctor/formats/log*.c doctor/checks/*.c doctor/host/[msv]*.c"),
}


def dictionary(patterns):
    paths = sorted(path for pattern in patterns.split() for path in SOURCES.glob(pattern))
    code = re.sub(r"#include.*|'\\?\"'", "", "".join(path.read_text() for path in paths))
    words = {text for text in re.findall(r'"((?:[^"\\\n]|\\.)*)"', code) if "%" not in text}
    words |= {word for text in words for word in text.split() if text.count(" ") > 8}
    words = {word for word in words if 1 < len(word.encode()) <= 48 and "\\" not in word}
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in sorted(words))
    return "".join(f'"{word}"\n' for word in escaped)


def prepare(name, work):
    (work / "corpus").mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(getattr(seeds, name)()):
        data = seed.encode(errors="surrogatepass") if isinstance(seed, str) else seed
        (work / "corpus" / f"seed-{index}").write_bytes(data)
    (work / "dictionary").write_text(dictionary(TARGETS[name][1]))


def fuzz(build, name, seconds):
    work = build / ("long" if seconds else "brief") / name
    if not seconds:
        shutil.rmtree(work, ignore_errors=True)
    prepare(name, work)
    program = [build / name, "-timeout=30", "-rss_limit_mb=1024", f"-artifact_prefix={work}/"]
    length = [f"-max_total_time={seconds}"] if seconds else [f"-runs={TARGETS[name][0]}", "-seed=1"]
    search = [f"-dict={work}/dictionary", "-max_len=4096", "-len_control=100", "-reload=0"]
    search += [*length, work / "corpus"]
    kept = sorted((HERE / "faults" / name).glob("*"))
    with (work / "log").open("w") as log:
        passed = all(
            subprocess.run([*program, *arguments], stderr=log).returncode == 0
            for arguments in (kept, search)
            if arguments
        )
    printed = (work / "log").read_text(errors="replace")
    totals = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", printed)
    if passed and totals:
        print(f"{name}: {len(kept)} kept inputs, {totals[1]} runs, {totals[2]} edges", flush=True)
    else:
        print(f"{printed[-6000:]}\n{name} failed: see {work / 'log'}", flush=True)
    return bool(passed and totals)


def main():
    build, names = Path(sys.argv[1]), sys.argv[2:] or list(TARGETS)
    seconds = int(os.environ.get("FUZZ_SECONDS") or 0)
    # The default quarantine alone would take a quarter of the memory that a target may use.
    os.environ.setdefault("ASAN_OPTIONS", "quarantine_size_mb=32:malloc_context_size=8")
    with ThreadPoolExecutor(int(os.environ.get("JOBS") or 1)) as pool:
        results = list(pool.map(lambda name: fuzz(build, name, seconds), names))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
