"""Writes tiny random music models, or the reference outputs that the tests compare keel with."""

import argparse
import importlib
from pathlib import Path

import numpy as np

from music.parameters import REFERENCES

SCRIPTS = Path(__file__).resolve().parent


def module_names(suffix: str) -> list[str]:
    paths = (SCRIPTS / "music").glob(f"*{suffix}.py")
    return sorted(path.stem.removesuffix(suffix) for path in paths)


def save_reference(name: str) -> Path:
    import torch

    with torch.no_grad():
        outputs = importlib.import_module(f"music.{name}_reference").outputs()
    REFERENCES.mkdir(parents=True, exist_ok=True)
    path = REFERENCES / f"{name}.npz"
    np.savez_compressed(path, **outputs)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="modules of scripts/music; the default is all")
    parser.add_argument("--references", action="store_true", help="needs `make references`")
    parser.add_argument("--output", type=Path, default=SCRIPTS.parent / "build" / "fixtures")
    options = parser.parse_args()

    known = module_names("_reference" if options.references else "_fixture")
    if unknown := set(options.names) - set(known):
        parser.error(f"no module for {', '.join(sorted(unknown))}; there are {', '.join(known)}")
    for name in options.names or known:
        if options.references:
            print(save_reference(name))
        else:
            importlib.import_module(f"music.{name}_fixture").write(options.output / name)
            print(options.output / name)


if __name__ == "__main__":
    main()
