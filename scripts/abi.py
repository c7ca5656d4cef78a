"""Prints what a program that is built with keel.h relies on, a line for each fact.

tests/api/abi.txt is its output for the last release. A change may add lines, and may lengthen a
struct that can grow; any other difference breaks programs.

    scripts/python.sh scripts/abi.py include/keel.h > tests/api/abi.txt
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

Node = dict[str, Any]


def clang(header: str, dump: str) -> str:
    command = ["clang", "-x", "c", "-fsyntax-only", "-Xclang", dump, header]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def layouts(header: str) -> Iterator[str]:
    for record in clang(header, "-fdump-record-layouts-complete").split("*** Dumping"):
        if not (name := re.search(r"\| struct (keel_\w+)\n", record)):
            continue
        for offset, kind, field in re.findall(r"(\d+) \|   (\S.*?) (\w+)\n", record):
            yield f"field {name[1]}.{field} at {offset}: {kind}"
        for size in re.findall(r"sizeof=(\d+)", record):
            yield f"size {name[1]} {size}"


def value_in(node: Node) -> str:
    return str(node["value"]) if "value" in node else value_in(node["inner"][0])


def declarations(header: str) -> Iterator[str]:
    for node in json.loads(clang(header, "-ast-dump=json"))["inner"]:
        name = node.get("name", "")
        if not name.startswith("keel_"):
            continue
        if node["kind"] == "FunctionDecl":
            yield f"function {name}: {node['type']['qualType']}"
        if node["kind"] == "TypedefDecl":
            yield f"type {name}: {node['type']['qualType']}"
        if node["kind"] == "EnumDecl":
            for constant in node["inner"]:
                yield f"constant {constant['name']} {value_in(constant)}"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: abi.py HEADER")
    facts = "\n".join([*declarations(sys.argv[1]), *layouts(sys.argv[1])])
    # Which of the two clang prints depends on its version.
    print(facts.replace("_Bool", "bool"))
