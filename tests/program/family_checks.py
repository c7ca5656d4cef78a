"""The checks that every family of models must pass."""

import numpy as np

import vulkan_drivers
from harness import keel
from model_files import logits, relative_error, run_logits
from stand_ins import device_of
from tiny_models import reference_logits, save_checkpoint

EXACT_CACHE = {"keys": "f32", "values": "f32"}


def random_ids(count, below=261):
    return np.random.default_rng(count).integers(0, below, count).tolist()


def converted(name, folder, **options):
    """The transformers model, and the path of its GGUF. The arguments are save_checkpoint's."""
    model = save_checkpoint(name, folder / "checkpoint", **options)
    keel("convert", folder / "checkpoint", folder / "model.gguf", "F32")
    return model, folder / "model.gguf"


def check_logits(model, path, folder):
    """Against transformers, across page, window and batch edges, and with several sequences."""
    ids = random_ids(131)
    wanted = reference_logits(model, ids)
    runs = [{"device": "reference", "batch": 33, "singly": 40}, {}, {"batch": 32, "singly": 70}]
    runs += [{"batch": 10}, {"batch": 17, "wanted": 3}]
    for settings in runs:
        got = logits(path, ids, folder, **EXACT_CACHE, **settings)
        assert relative_error(got, wanted[-len(got) :], axis=1) < 1e-4, settings
    parts = [ids[:60], ids[60:120], ids[:-61:-1]]
    joined = np.concatenate(parts)
    got = logits(path, joined, folder, **EXACT_CACHE, window=60, together=1, context=256)
    wanted = np.concatenate([wanted[:60], *(reference_logits(model, part) for part in parts[1:])])
    assert relative_error(got, wanted, axis=1) < 1e-4


def check_once(model, path, folder):
    ids = random_ids(70)
    got = logits(path, ids, folder, **EXACT_CACHE, batch=33, singly=3)
    assert relative_error(got, reference_logits(model, ids), axis=1) < 1e-4


def gpus_of(tier_machines, folder):
    """The environment of each stand-in, and of lavapipe, by its device."""
    devices = {device_of(chip): machine.env for chip, machine in tier_machines.items()}
    return devices | {"vulkan0": vulkan_drivers.only(vulkan_drivers.install(folder))}


def check_runs_wholly_on(gpus, model, path, folder):
    ids = random_ids(70)
    wanted = reference_logits(model, ids)
    for device, env in gpus.items():
        settings = {"device": device, "env": env, "context": 70, "batch": 33, "singly": 4}
        assert "cannot run" not in run_logits(path, ids, folder, **EXACT_CACHE, **settings).stderr
        got = np.fromfile(folder / "logits", np.float32).reshape(wanted.shape)
        assert relative_error(got, wanted, axis=1) < 1e-4, device
