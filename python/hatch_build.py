"""Puts the library and the program in the wheel, building them if need be."""

import os
import platform
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeFiles(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for_windows = bool(os.environ.get("KEEL_WHEEL_FOR_WINDOWS"))
        target = "windows-bundle" if for_windows else "bundle"
        subprocess.run(["make", "-C", self.root, target], check=True)
        bundle = Path(self.root, "build", target)
        for path in bundle.rglob("*"):
            name = path.relative_to(bundle)
            # A wheel holds no links, so the library goes in once, under its soname.
            is_wanted = path.name == "libkeel.so.0" or not path.name.startswith("libkeel")
            if path.is_file() and is_wanted:
                build_data["force_include"][str(path)] = f"keel/files/{name}"
        glibc = platform.libc_ver()[1].replace(".", "_")
        system = "win_amd64" if for_windows else f"manylinux_{glibc}_{platform.machine()}"
        build_data |= {"pure_python": False, "tag": f"py3-none-{system}"}
