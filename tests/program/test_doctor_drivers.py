"""What the doctor learns from the stand-ins for CUDA and HIP, through the probe."""

import pytest

from doctor_rig import Diagnosis, bundle, fatbin, link, write
from stand_ins import Machine


def on(tmp_path, words, *arguments, **more):
    return Diagnosis(*arguments, env=Machine(tmp_path).have(words).env | more)


def test_the_driver_gives_the_capability_and_its_version(tmp_path):
    """As under WSL, the kernel says nothing of this GPU. Its failure keeps the probe short."""
    code = write(tmp_path / "k", fatbin("sm_86", "compute_80", ptx=(8, 7)))
    assert on(tmp_path, "driver=12040 fail=open sm_86", code).errors == set()
    assert on(tmp_path, "driver=12040 fail=open sm_75", code).errors == {"no-code-for-device"}
    assert on(tmp_path, "driver=12060 fail=open sm_90", code).errors == {"ptx-too-new"}
    assert on(tmp_path, "driver=12080 fail=open sm_90", code).errors == set()


@pytest.mark.parametrize(("fault", "name"), [("crash", "crashes"), ("spin", "hangs")])
def test_only_the_programs_own_driver_counts(tmp_path, fault, name):
    deadline = {"KEEL_PROBE_TIMEOUT": 0.5} if fault == "spin" else {}
    cuda = write(tmp_path / "cuda", fatbin("sm_86"))
    hip = write(tmp_path / "hip", bundle("gfx1100"))
    for program, backend in ((cuda, "cuda"), (hip, "hip")):
        found = on(tmp_path, f"{fault}=init sm_86 gfx1100", program, **deadline)
        assert f"the {backend} driver" in found[f"driver-{name}"]["summary"]
        assert [each["backend"] for each in found.all["host"]["probed"]] == [backend]


def test_healthy_drivers(tmp_path):
    library = link(tmp_path / "libk.so", cuda=fatbin("sm_61"))
    found = on(tmp_path, "sm_61", library)
    assert found.findings == []
    assert found.all["host"]["probed"][0]["kind"] == "discrete"
    assert not (tmp_path / "cache").exists()
