"""What the doctor says of Windows machines and their logs. under_wine.py examines a live one."""

import json
import re

from doctor_rig import OVERRIDE, Diagnosis, doctor_text, write
from harness import ROOT, keel

LINUX = re.compile(
    r"sudo|export |unset |&&|LD_|/dev/|\.so\b|dmesg|gdb|lspci|docker|Ubuntu|the kernel(?! that)"
    r"|kernel module|nvidia_uvm|libcuda|doctor PROGRAM"
)
ON_WINDOWS = "load_backend: loaded RPC backend from C:\\llama\\ggml-rpc.dll\n"
GEFORCE = {"name": "NVIDIA GeForce RTX 3090", "vendor": 0x10DE, "driver": "32.0.15.6094"}


def saved(path, **facts):
    host = {"format": "keel doctor host", "version": 1, "complete": True, "windows": True}
    return write(path / "host.json", json.dumps(host | facts))


def test_no_message_of_a_windows_program_gets_an_answer_for_linux():
    table = (ROOT / "src/doctor/formats/log_signs.c").read_text()
    rows = re.findall(r'\{SIGN_(\w+), "([^"]+)", (?:"([^"]+)"|NULL), ', table)
    lines = {sign: f"{words} {also}" for sign, words, also in reversed(rows)}
    for sign in ("WSL", "DOZEN", "PERMISSION", "MODULE_REFUSED", "RESET"):
        del lines[sign]
    assert len(lines) > 40
    for line in lines.values():
        for each in Diagnosis("--log", "-", stdin=(ON_WINDOWS + line).encode()).findings:
            assert not LINUX.search(each["summary"] + each["fix"]), each


def test_commands_are_powershell_s():
    log = ON_WINDOWS + "ggml_vulkan: Compute pipeline creation failed"
    assert Diagnosis("--log", "-", stdin=log.encode()).fixes("driver-fails") == [
        ["$env:GGML_VK_DISABLE_COOPMAT = '1'; $env:GGML_VK_DISABLE_COOPMAT2 = '1'"]
    ]


def test_adapters_without_a_working_driver(tmp_path):
    assert Diagnosis("--root", saved(tmp_path, adapters=[GEFORCE])).is_clean
    for change, finding, words in [
        ({"driver": ""}, "driver-missing", "lacks"),
        ({"problem": 22}, "driver-missing", "disabled"),
        ({"problem": 43}, "driver-fails", "stopped"),
    ]:
        found = Diagnosis("--root", saved(tmp_path, adapters=[GEFORCE | change]))
        assert found.warnings == {finding} and words in found[finding]["summary"]
    remote = {"name": "Microsoft Remote Display Adapter"}
    _, text = doctor_text("--root", saved(tmp_path, adapters=[GEFORCE, remote]))
    assert b"no error found (0 errors, 0 warnings)" in text and b"3090, driver 32.0.15.6094" in text


def test_variables(tmp_path):
    radeon = {"amd_gpus": [{"chip": "gfx1032"}]}
    ignored = {OVERRIDE: "nonsense", "ROCR_VISIBLE_DEVICES": "9"}
    found = Diagnosis("--root", saved(tmp_path, variables=ignored, **radeon))
    assert (found.errors, found.warnings) == (set(), {"override-unused"})
    found = Diagnosis("--root", saved(tmp_path, variables={"HIP_VISIBLE_DEVICES": "9"}, **radeon))
    assert found.fixes("no-visible-device") == [["$env:HIP_VISIBLE_DEVICES = $null"]]


def test_no_program_is_compared_with_a_windows_machine(tmp_path):
    refused = keel("doctor", "--root", saved(tmp_path), "/bin/sh", status=1)
    assert "cannot read programs" in refused.stderr
