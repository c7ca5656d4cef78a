"""LoRA adapters for the tiny ACE-Step, and the songs that PEFT and diffusers make with them.

    pip install --no-deps --target FOLDER peft accelerate
    PYTHONPATH=scripts:FOLDER scripts/python.sh -m music.acestep_lora

This saves those songs for the tests, which need neither package.
"""

import importlib
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from music import acestep_cases as cases
from music import acestep_fixture as fixture
from music.parameters import REFERENCES, Array, random_array

MODEL, SCALE, SAMPLE_STRIDE = "xl", 0.75, 3
REQUEST = cases.SONG | {"inference_steps": 3, "guidance_scale": 2, "shift": 2}
RANKS, ALPHAS = {"down_proj": 33}, {"layers.1.mlp.up_proj": 3}
CONFIG = {"peft_type": "LORA", "r": 5, "lora_alpha": 12}
CONFIG |= {"rank_pattern": RANKS, "alpha_pattern": ALPHAS}
DIFFUSERS_NAMES = {"q_proj": "to_q", "k_proj": "to_k", "v_proj": "to_v", "o_proj": "to_out.0"}


def matrices() -> dict[str, tuple[Array, Array]]:
    """For every linear module of the decoder, by the checkpoint's names: A and B."""
    found = {}
    for name, weight in fixture.dit_parameters(cases.MODELS[MODEL]).under("decoder.").items():
        if weight.ndim == 2 and name.endswith(".weight"):
            module, (rows, cols) = name.removesuffix(".weight"), weight.shape
            rank = RANKS.get(module.rpartition(".")[2], 5)
            found[module] = (
                random_array(f"{module} A", rank, cols, spread=cols**-0.5),
                random_array(f"{module} B", rows, rank, spread=0.04),
            )
    return found


def in_diffusers(module: str) -> str:
    start, dot, end = module.rpartition(".")
    return start + dot + DIFFUSERS_NAMES.get(end, end)


def write_safetensors(path: Path, tensors: dict[str, Any], bf16: bool = False) -> None:
    """The header's odd length leaves the data unaligned."""
    header, data = {}, b""
    for name, values in tensors.items():
        kind = {"float32": "F32", "float16": "F16", "int64": "I64"}[values.dtype.name]
        if bf16 and kind == "F32":
            kind, values = "BF16", (values.view(np.uint32) >> 16).astype(np.uint16)
        places = [len(data), len(data) + values.nbytes]
        header[name] = {"dtype": kind, "shape": list(values.shape), "data_offsets": places}
        data += values.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (1 - len(text) % 2)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def peft_tensors(diffusers: bool = False) -> dict[str, Array]:
    return {
        f"base_model.model.{in_diffusers(module) if diffusers else module}.lora_{side}.weight": each
        for module, pair in matrices().items()
        for side, each in zip("AB", pair, strict=True)
    }


def write_peft(folder: Path, tensors: dict[str, Array], **settings: Any) -> None:
    write_safetensors(folder / "adapter_model.safetensors", tensors)
    (folder / "adapter_config.json").write_text(json.dumps(CONFIG | settings))


def comfyui_tensors() -> dict[str, Any]:
    tensors: dict[str, Any] = {}
    for place, (module, (down, up)) in enumerate(matrices().items()):
        stem = f"diffusion_model.decoder.{module}"
        alpha = np.array(ALPHAS.get(module, 12), [np.float32, np.float16, np.int64][place % 3])
        tensors |= {f"{stem}.lora_down.weight": down, f"{stem}.lora_up.weight": up}
        tensors[f"{stem}.alpha"] = alpha
    return tensors


def song_with(folder: Path) -> Any:
    peft, diffusers, reference, oracle = map(
        importlib.import_module, ["peft", "diffusers", "music.acestep_reference", "music.oracle"]
    )
    pipe = reference.pipeline(cases.MODELS[MODEL])
    pipe.vae = diffusers.AutoencoderOobleck(encoder_hidden_size=4, **fixture.COARSE_VAE)
    oracle.loaded(pipe.vae.decoder, fixture.vae_parameters(fixture.COARSE_VAE).under("decoder."))
    adapted = peft.PeftModel.from_pretrained(pipe.transformer, folder)
    assert set(peft.get_peft_model_state_dict(adapted)) == set(peft_tensors(diffusers=True))
    with peft.helpers.rescale_adapter_scale(adapted, SCALE):
        return reference.song(pipe, REQUEST).detach().numpy()


def main() -> None:
    importlib.import_module("peft.helpers")
    importlib.import_module("torch").set_grad_enabled(False)
    cases.SAMPLE_STRIDE = SAMPLE_STRIDE
    songs, targets = {}, [in_diffusers(module) for module in matrices()]
    for name, is_stabilized in [("plain", False), ("rslora", True)]:
        with tempfile.TemporaryDirectory() as folder:
            tensors = peft_tensors(diffusers=True)
            write_peft(Path(folder), tensors, target_modules=targets, use_rslora=is_stabilized)
            songs[name] = song_with(Path(folder))
    np.savez_compressed(REFERENCES / "acestep_lora.npz", **songs)


if __name__ == "__main__":
    main()
