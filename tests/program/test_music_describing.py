"""ACE-Step's language model in its other modes: describing a recording, inspire and format."""

import json

import numpy as np
import pytest

from acestep_files import QUICK_SET, arguments, completed, models, part, sing
from harness import keel, tool
from music import acestep_fixture as fixture
from music import acestep_task_cases as cases
from music import vocabulary
from music.parameters import saved_outputs
from sound_files import float_wav

BRIEF = {"caption": "slow cello", "lyrics": "la la", "bpm": 90, "duration": 10, "seed": 3}
BRIEF |= {"keyscale": "C major", "timesignature": "3"}
# Each token then has a chance of about one in eight to end its line or its lyrics.
TERSE = {"lm_temperature": 10, "lm_top_k": 8}
DETAILED = "the user's input into a more detailed and specific musical description:"


def described(tmp_path, samples, request):
    (tmp_path / "source").write_bytes(float_wav(samples, 200))
    folder = models(tmp_path, "terse language", "turbo", "coarse vae")
    done = keel(
        *arguments(folder, request | TERSE), "--describe", "--src-audio", tmp_path / "source"
    )
    assert "warning" not in done.stderr and "rewrote" not in done.stderr
    return json.loads(done.stdout)


def test_a_description_has_diffusers_codes_and_is_a_request(tmp_path):
    samples = cases.TASKS["cover"].recording("source")
    found = described(tmp_path, samples, {"seed": 1, "bpm": 77})
    assert found["audio_codes"] == ",".join(
        map(str, saved_outputs("acestep_tasks")["source codes"])
    )
    assert (found["duration"], found["bpm"]) == (11.4, 77)
    assert all(found[name] for name in ["caption", "lyrics", "keyscale", "timesignature"])
    assert described(tmp_path, -samples, {"seed": 1, "bpm": 77})["caption"] != found["caption"]

    # As in acestep.cpp's client-understand.sh, which sends the recording again.
    request, source = found | {"audio_cover_strength": 0.04}, ["--src-audio", tmp_path / "source"]
    song, printed = sing(models(tmp_path, *QUICK_SET[1:]), request, flags=source)
    assert len(song) == 2280 and "recording is not used" in printed


def test_a_short_recordings_description_is_a_request_too(tmp_path):
    found = described(tmp_path, np.ones((50, 2)), {"seed": 1})
    song, printed = sing(models(tmp_path, *QUICK_SET[1:]), found)
    assert len(song) == 80 and "warning" not in printed


@pytest.mark.parametrize("mode", ["inspire", "format"])
def test_a_mode_writes_text_and_codes_only_for_a_song(tmp_path, mode):
    folder = models(tmp_path, "terse language", *QUICK_SET[1:])
    request = BRIEF | TERSE | {"lm_mode": mode, "use_cot_caption": False}
    found = completed(folder, request)
    assert "audio_codes" not in found and (found["bpm"], found["lm_mode"]) == (90, "generate")
    assert found["lyrics"] not in ("la la", "[Instrumental]")
    assert (found["caption"] == BRIEF["caption"]) == (mode == "format")
    assert completed(folder, request | {"lyrics": "[Instrumental]"})["lyrics"] == "[Instrumental]"
    sing(folder, request)
    saved = json.loads((tmp_path / "song.json").read_text())
    assert saved["lyrics"] == found["lyrics"] and saved["audio_codes"].count(",") == 49


@pytest.mark.parametrize(
    "given, instruction, asked",
    [
        (
            np.int32([5, 63999]),
            "Understand the given musical conditions and describe the audio semantics accordingly:",
            "<code 5><code 63999>",
        ),
        ({"lm_mode": "format"}, f"Format {DETAILED}", "# Caption\nslow cello\n\n# Lyric\nla la"),
        ({"lm_mode": "inspire"}, f"Expand {DETAILED}", "slow cello\n\ninstrumental: false"),
        (
            {"lm_mode": "inspire", "lyrics": "[Instrumental]"},
            f"Expand {DETAILED}",
            "slow cello\n\ninstrumental: true",
        ),
    ],
    ids=["describe", "format", "inspire", "instrumental"],
)
def test_the_prompt_is_the_authors(tmp_path, given, instruction, asked):
    is_request = isinstance(given, dict)
    (tmp_path / "in").write_bytes(json.dumps(BRIEF | given).encode() if is_request else given)
    kind = "writing" if is_request else "describing"
    tool("run_acestep", kind, part("terse language"), tmp_path / "out", tmp_path / "in")
    pieces = dict(enumerate(vocabulary.tokens_and_merges()[0]))
    pieces |= {number: name for name, number in vocabulary.QWEN_SPECIAL.items()}
    spelled = "".join(
        pieces.get(number) or vocabulary.spell(f"<code {number - fixture.CODE_BASE}>")
        for number in np.fromfile(tmp_path / "out", np.float32).astype(int)
    )
    assert spelled == vocabulary.spell(
        f"<|im_start|>system\n# Instruction\n{instruction}\n\n<|im_end|>\n"
        f"<|im_start|>user\n{asked}<|im_end|>\n<|im_start|>assistant\n"
    )
