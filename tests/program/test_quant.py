"""The decoders and quantizers, against the gguf package and llama-quantize."""

import gguf
import numpy as np
import pytest

from harness import llama_cpp, tool

PLAIN = ["F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"]
SEARCHED = ["Q4_K", "Q5_K", "Q6_K"]
READ_ONLY = ["Q2_K", "Q3_K", "IQ4_NL", "IQ4_XS", "MXFP4", "NVFP4"]
READ_ONLY += ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]


@pytest.fixture
def convert(tmp_path):
    def converted(action, name, array):
        array.tofile(tmp_path / "in")
        tool("quant_rows", action, name, tmp_path / "in", tmp_path / "out")
        return np.fromfile(tmp_path / "out", np.uint8)

    return converted


def decoded(data, name):
    with np.errstate(all="ignore"):
        return gguf.dequantize(data, gguf.GGMLQuantizationType[name]).ravel()


@pytest.mark.parametrize("name", PLAIN + SEARCHED + READ_ONLY)
def test_decoder_matches_gguf_on_random_bytes(convert, name):
    weights, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
    data = np.random.default_rng(1).integers(0, 256, 2**19 // weights * size, np.uint8)
    ours, theirs = convert("decode", name, data).view(np.float32), decoded(data, name)
    numbers = ~np.isnan(theirs)
    assert np.array_equal(np.isnan(ours), ~numbers)
    assert np.array_equal(ours[numbers].view(np.uint32), theirs[numbers].view(np.uint32))


@pytest.mark.parametrize("name", PLAIN)
def test_plain_quantizer_matches_gguf(convert, name):
    random = np.random.default_rng(2)
    smooth = random.standard_normal((4096, 32)) * 10 ** random.uniform(-12, 3, (4096, 1))
    ties = random.integers(-254, 255, (4096, 32)) / 2
    constant = np.repeat([[0.0], [1.0], [-3.0]], 32, axis=1)
    weights = np.concatenate([smooth, ties, ties // 16, abs(smooth), constant]).astype(np.float32)
    theirs = gguf.quantize(weights, gguf.GGMLQuantizationType[name])
    assert np.array_equal(convert("encode", name, weights), theirs.view(np.uint8).ravel())


@pytest.fixture(scope="module")
def real_weights(real_model_folder, tmp_path_factory):
    """Rows of the real model's matrices, and a GGUF file of them that llama-quantize accepts."""
    pytest.importorskip("torch")
    safetensors = pytest.importorskip("safetensors")
    path = tmp_path_factory.mktemp("weights") / "f32.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(30)
    writer.add_context_length(256)
    writer.add_embedding_length(256)
    writer.add_feed_forward_length(256)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-5)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 30)
    weights = {}
    with safetensors.safe_open(f"{real_model_folder}/model.safetensors", "pt") as source:
        for key in source.keys():  # noqa: SIM118
            if "_proj" in key:
                name = names.get_name(key, try_suffixes=[".weight"])
                weights[name] = source.get_slice(key)[:32, :512].float().numpy()
                writer.add_tensor(name, weights[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path, weights


@pytest.mark.parametrize("name", SEARCHED)
def test_searched_quantizer_errs_no_more_than_llama_quantize(convert, real_weights, tmp_path, name):
    path, weights = real_weights
    llama_cpp("llama-quantize", "--pure", path, tmp_path / "theirs.gguf", name, 1)
    tensors = gguf.GGUFReader(tmp_path / "theirs.gguf").tensors
    assert [tensor.tensor_type.name for tensor in tensors] == [name] * len(weights)
    wanted = np.stack([weights[tensor.name].ravel() for tensor in tensors])

    def errors(data):
        return np.linalg.norm(decoded(data, name).reshape(wanted.shape) - wanted, axis=1)

    theirs = np.concatenate([tensor.data for tensor in tensors])
    ratios = errors(convert("encode", name, wanted)) / errors(theirs)
    print(f"{name}: error ratio {ratios.mean():.3f}, worst {ratios.max():.3f}")
    assert ratios.max() <= 1
