"""Times a vocoder, or the VAE's encoder, at its published size, with random weights.

    make test  # or build the targets keel and vocode
    PYTHONPATH=scripts scripts/python.sh bench/vocoder.py [--peer ACESTEP_CPP/build/neural-codec]

With a peer, the runs alternate, and the two programs' outputs are compared.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
import wave
from pathlib import Path

import numpy as np

from music.acestep_fixture import VAE, vae_parameters
from music.files import write_gguf
from music.parameters import Array, Parameters, random_array, relative_rms
from music.vocoders import vocoder_parameters

Figures = dict[str, float]

BUILD = Path(__file__).resolve().parents[1] / "build"
OOBLECK = VAE | {"channel_multiples": [1, 2, 4, 8, 16], "decoder_channels": 128}
MINIMAX = {
    "latent_channels": 128,
    "decoder_input_dim": 1024,
    "decoder_hidden_dim": 1536,
    "upsampling_ratios": [8, 8, 4, 2],
}


def multiply_adds(parameters: Parameters) -> int:
    """For one frame and one pass. The parameters are in the order of the layers. The encoder
    mirrors the decoder, and so has the same count, within a thousandth."""
    total, rows = 0, 1
    for name, values in parameters.items():
        if name.endswith(("weight", "weight_v")) and not name.startswith("encoder."):
            total += rows * values.size
            rows *= values.shape[2] // 2 if "conv_t1" in name else 1
    return total


def run_keel(options: argparse.Namespace, folder: Path) -> Figures:
    files = [folder / name for name in ("model.gguf", "input.f32", "keel.f32")]
    settings = ["0", options.device, str(options.threads), BUILD / "keel"]
    command = [BUILD / "tests" / "vocode", options.kind, *files, *settings]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return {name: float(value) for name, value in map(str.split, printed.splitlines())}


def clocks(process: int) -> Figures:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    ticks = int(fields[11]) + int(fields[12])
    return {"seconds": time.perf_counter(), "processor_seconds": ticks / os.sysconf("SC_CLK_TCK")}


def run_peer(options: argparse.Namespace, folder: Path) -> Figures:
    """Timed between its lines before and after the work, which leaves out loading."""
    if options.kind == "encoder":
        work = ["--encode", "-i", folder / "input.wav"]
        marks = ("[VAE] Encoding", "[VAE-Enc] Encode:", "[VAE-Enc] Tiled encode done")
    else:
        work = ["--decode", "--format", "wav32", "-i", folder / "input.f32"]
        marks = ("[VAE] Decoding", "[VAE] Decoded", "[VAE] Tiled decode done")
    command = [options.peer, "--vae", folder / "model.gguf", *work, "-o", folder / "peer.out"]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as peer:
        readings = [clocks(peer.pid) for line in peer.stderr or [] if line.startswith(marks)]
    if peer.returncode or len(readings) != 2:
        raise SystemExit(f"{options.peer} failed")
    return {name: readings[1][name] - start for name, start in readings[0].items()}


def write_noise(path: Path, frames: int) -> Array:
    """A recording of so many of ACE-Step's frames. Returns its samples."""
    numbers = random_array("samples", frames * 1920, 2, spread=5000).astype(np.int16)
    with wave.open(str(path), "wb") as file:
        file.setparams((2, 2, 48000, 0, "NONE", ""))
        file.writeframes(numbers.tobytes())
    return numbers.astype(np.float32) / np.float32(32768)


def report(name: str, runs: list[Figures], work: float) -> None:
    for clock in "seconds", "processor_seconds":
        times = [figures[clock] for figures in runs]
        middle = statistics.median(times)
        print(
            f"{name}: {middle:.2f} {clock.replace('_', ' ')} ({min(times):.2f} to "
            f"{max(times):.2f}), {work / middle / 1e9:.1f} G multiply-adds in each"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kind", choices=["oobleck", "encoder", "minimax"], default="oobleck")
    parser.add_argument("--frames", type=int, default=250)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=0, help="keel's; match it to the peer's")
    parser.add_argument("--peer", type=Path, help="acestep.cpp's neural-codec")
    options = parser.parse_args()
    if options.peer and options.kind == "minimax":
        parser.error("the peer has only ACE-Step's VAE")

    passes = 2 if options.kind == "minimax" else 1
    parameters = vae_parameters(OOBLECK) if passes == 1 else vocoder_parameters(MINIMAX)
    work = multiply_adds(parameters) * passes * options.frames
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_gguf(
            folder / "model.gguf", "acestep-vae" if passes == 1 else "mm3-vae", {}, parameters
        )
        if options.kind == "encoder":
            write_noise(folder / "input.wav", options.frames).tofile(folder / "input.f32")
        else:
            random_array("latents", options.frames, 64 * passes).tofile(folder / "input.f32")
        own, others = [], []
        for _ in range(options.runs):
            own.append(run_keel(options, folder))
            if options.peer:
                others.append(run_peer(options, folder))
        report("keel", own, work)
        print(f"planned memory: {(own[0]['host_bytes'] + own[0]['gpu_bytes']) / 2**20:.0f} MiB")
        if options.peer:
            report("peer", others, work)
            samples = np.fromfile(folder / "keel.f32", np.float32)
            theirs = np.frombuffer(
                (folder / "peer.out").read_bytes()[-samples.nbytes :], np.float32
            )
            print(f"the peer's output differs by {relative_rms(theirs, samples):.1e} relative RMS")


if __name__ == "__main__":
    main()
