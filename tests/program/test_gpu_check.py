"""The gpu-check bundle, with lavapipe posing as a GPU."""

import pytest

import vulkan_drivers
from harness import BUILD, ROOT, run
from stand_ins import IS_FULL, Machine


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("the bundle")
    run(ROOT / "scripts" / "gpu_check_bundle.sh", BUILD, folder)
    return folder


@pytest.fixture
def check(bundle, tmp_path):
    """check(FLAGS..., status=, SETTINGS...) is the report for a driver with those settings."""

    def report_of(*flags, status, **settings):
        report, temporary = tmp_path / "report.txt", tmp_path / "temporary"
        temporary.mkdir()
        env = vulkan_drivers.only(vulkan_drivers.install(tmp_path, **settings))
        env |= {"TMPDIR": str(temporary), "KEEL_TEST_CACHE": str(BUILD / "tests" / "cache")}
        flags = ["--tiny", "--report", report, *flags]
        done = run(bundle / "gpu-check", *flags, status=status, env=env)
        assert done.stdout == report.read_text()
        assert not list(temporary.iterdir())
        return done.stdout

    return report_of


def test_a_sound_gpu_passes_every_part(check):
    report = check("--limit", 600, status=0)
    assert "vulkan0: chosen" in report
    passed, _, total = report.split("conformance of vulkan0:float: ")[1].split()[:3]
    assert int(passed) == int(total) >= 4
    assert "bench of vulkan0:float: passed" in report
    assert "a step of 2 tokens" in report
    assert "generation after it" in report
    assert report.splitlines()[-1].startswith("PASSED")


def test_the_further_parts_pass_on_a_stand_in(bundle, tmp_path):
    flags = ["--tiny", "--report", tmp_path / "report.txt", "--part", "hybrid,experts,cpu"]
    env = Machine(tmp_path).have("gfx1032 processors=2").env | {"KEEL_TEST_CACHE": str(tmp_path)}
    report = run(bundle / "gpu-check", *flags, "--limit", 600, env=env).stdout
    assert "1 thread: prompt of 32" in report
    for job in ("hybrid on hip0:dot", "experts on hip0:dot", "experts on hip0:dot, held to 12 GiB"):
        assert f"{job}: passed" in report


def test_the_server_and_its_drafts_pass_on_a_stand_in(bundle, tmp_path, toy_model):
    flags = ["--tiny", "--report", tmp_path / "report.txt", "--part", "server,speculation"]
    flags += ["--chat-model", toy_model, "--draft-model", toy_model, "--limit", 600, "--force"]
    env = Machine(tmp_path).have("sm_61 processors=2").env | {"KEEL_TEST_CACHE": str(tmp_path)}
    report = run(bundle / "gpu-check", *flags, env=env).stdout
    for words in "server on cuda0: passed", "speculation on cuda0: passed", "4 clients at once":
        assert words in report
    # The probe needs too little memory to meet this fault.
    env["KEEL_TEST_GPUS"] += " idle_above=2M"
    assert (
        "its answer is not the CPU's" in run(bundle / "gpu-check", *flags, status=1, env=env).stdout
    )


def test_music_passes_on_a_stand_in(bundle, tmp_path):
    flags = ["--tiny", "--report", tmp_path / "report.txt", "--part", "music", "--limit", 600]
    env = Machine(tmp_path).have("sm_61 processors=2").env | {"KEEL_TEST_CACHE": str(tmp_path)}
    assert "music on cuda0: passed" in run(bundle / "gpu-check", *flags, env=env).stdout
    if IS_FULL:  # Only a longer song needs more memory than the probe.
        env["KEEL_TEST_GPUS"] += " idle_above=3M"
        report = run(bundle / "gpu-check", *flags[1:], "--force", status=1, env=env).stdout
        assert "its song is not the CPU's" in report


def test_wrong_logits_fail(check):
    report = check("--part", "bench", status=1, idle_above=1)
    assert "its logits are not the CPU's" in report
    assert report.splitlines()[-1].startswith("FAILED")


def test_a_hang_ends_at_the_time_limit(check):
    flags = ["--part", "conformance", "--limit", 0.3]
    report = check(*flags, status=1, fault="spin", at="vkCreateDevice")
    assert "was stopped by the time limit" in report
    assert "conformance of vulkan0:float: 0 of" in report


def test_no_gpu_is_a_failure(bundle, tmp_path):
    flags = ["--report", tmp_path / "report.txt"]
    env = vulkan_drivers.only(tmp_path / "absent.json")
    assert "there is no GPU" in run(bundle / "gpu-check", *flags, status=1, env=env).stdout
    done = run(bundle / "gpu-check", *flags, "--force", "--device", "vulkan9", status=1, env=env)
    assert "no device named 'vulkan9'" in done.stderr


def test_an_existing_report_is_kept(bundle, tmp_path):
    (tmp_path / "report.txt").write_text("kept")
    flags = ["--report", tmp_path / "report.txt"]
    env = vulkan_drivers.only(tmp_path / "absent.json")
    done = run(bundle / "gpu-check", *flags, status=1, env=env)
    assert "--force" in done.stderr
    assert (tmp_path / "report.txt").read_text() == "kept"


@pytest.mark.parametrize("flags", [["--part", "every"], ["--limit", "nan"], ["--jobs"], ["-x"]])
def test_bad_flags_are_refused(bundle, flags):
    assert "--help" in run(bundle / "gpu-check", *flags, status=2).stderr


def test_keel_runs_on_the_bundles_libraries(bundle):
    loaded = run(bundle / "keel", "--version", env={"LD_DEBUG": "libs"}).stderr
    assert f"calling init: {bundle}/lib/keel/libjansson" in loaded
