"""The keel program."""

import os
import signal
import subprocess
import sys

from ._native import PROGRAM


def main() -> int:
    if os.name != "nt":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execv(PROGRAM, ["keel", *sys.argv[1:]])
    # Windows has no exec, and gives Ctrl-C to both processes.
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call([str(PROGRAM), *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
