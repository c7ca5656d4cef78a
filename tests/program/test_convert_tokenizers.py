"""The tokenizers and chat templates that `keel convert` writes, against their sources."""

import io
import json
import shutil
from pathlib import Path

import pytest

from converted import convert, edit_json, llama_token_ids, read_keys
from harness import keel
from test_tokenizers import PUBLISHED
from tiny_models import CHAT_TEMPLATE, sample_text, save_checkpoint, save_tokenizer, token_ids

PLAIN_TEXT = sample_text(400, seed=5) + " unseen: Ωμέγα 🦀   indented\n\n\tend"
TEXT = PLAIN_TEXT + "<|im_start|>a keel<think> holds<|im_end|>\n"


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    save_checkpoint("llama", folder, num_hidden_layers=1)
    return folder


@pytest.fixture
def folder(weights, tmp_path):
    return Path(shutil.copytree(weights, tmp_path / "a model"))


def converted_keys(folder):
    return read_keys(convert(folder, folder / "model.gguf"))


PRE_TOKENIZERS = ["default", "gpt-2", "smollm", "qwen2", "llama-bpe", "tekken", "deepseek-coder"]


@pytest.mark.parametrize("name", [*PRE_TOKENIZERS, "spm", "spm-no-prefix"])
def test_llama_cpp_gives_the_tokenizers_ids(name, folder):
    save_tokenizer(name, folder)
    pre_tokenizer = "default" if name.startswith("spm") else name
    assert converted_keys(folder)["tokenizer.ggml.pre"] == pre_tokenizer
    assert llama_token_ids(folder / "model.gguf", TEXT) == token_ids(folder, TEXT)


@pytest.mark.parametrize("name", ["qwen35", "glm4", "dbrx", "gpt-4o", "deepseek-v3"])
def test_recent_pre_tokenizers_are_known_by_their_patterns(name, folder):
    def change(tokenizer):
        # Granite and Phi-4 keep the matches, where the others isolate them.
        how = {"behavior": "Removed" if name == "dbrx" else "Isolated", "invert": name == "dbrx"}
        patterns = PUBLISHED.get(name, PUBLISHED["glm4"])
        steps = tokenizer["pre_tokenizer"]["pretokenizers"]
        steps[:-1] = [{"type": "Split", "pattern": {"Regex": text}, **how} for text in patterns]
        tokenizer["model"]["ignore_merges"] = name in ("glm4", "gpt-4o")
        if name == "glm4":
            tokenizer["model"]["vocab"]["[gMASK]"] = 410

    save_tokenizer("qwen2", folder)
    edit_json(folder / "tokenizer.json", change)
    assert converted_keys(folder)["tokenizer.ggml.pre"] == name
    ids = keel("tokenize", "-m", folder / "model.gguf", "--ids", stdin=PLAIN_TEXT).stdout
    assert json.loads(ids) == token_ids(folder, PLAIN_TEXT)


def test_the_real_tokenizer(real_model, real_model_folder):
    # In transformers 5, AutoTokenizer drops the step in this tokenizer.json that splits digits.
    fast = pytest.importorskip("transformers").PreTrainedTokenizerFast
    tokenizer = fast(tokenizer_file=f"{real_model_folder}/tokenizer.json")
    assert llama_token_ids(real_model("F32"), TEXT) == tokenizer.encode(TEXT)


def test_starcoder_is_told_from_smollm_by_its_vocabulary(folder):
    edit_json(
        folder / "tokenizer.json", lambda t: t["model"]["vocab"].update({"<fim_prefix>": 410})
    )
    assert converted_keys(folder)["tokenizer.ggml.pre"] == "starcoder"
    assert llama_token_ids(folder / "model.gguf", PLAIN_TEXT) == token_ids(folder, PLAIN_TEXT)


def test_the_pattern_in_transformers_own_qwen2_class_is_known(folder):
    save_tokenizer("qwen2", folder)
    pytest.importorskip("transformers").Qwen2Tokenizer.from_pretrained(folder).save_pretrained(
        folder
    )
    assert converted_keys(folder)["tokenizer.ggml.pre"] == "qwen2"


def save_sentencepiece(folder, **changes):
    sentencepiece = pytest.importorskip("sentencepiece")
    (folder / "tokenizer.json").unlink()
    options = {
        "vocab_size": 400,
        "model_type": "bpe",
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "minloglevel": 2,
    }
    model = io.BytesIO()
    lines = iter(sample_text(2000).splitlines())
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_writer=model, num_threads=1, **options | changes
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


@pytest.mark.parametrize("prefix", [True, False])
def test_llama_cpp_gives_sentencepieces_ids(prefix, folder):
    reference = save_sentencepiece(folder, add_dummy_prefix=prefix)
    added = {"<|end|>": 400, "▁▁x": 401, "[TURN]": 403, "far": 999}
    (folder / "added_tokens.json").write_text(json.dumps(added))
    (folder / "special_tokens_map.json").write_text('{"additional_special_tokens": ["[TURN]"]}')
    assert "past the model's 421" in keel("convert", folder, folder / "model.gguf").stderr
    assert llama_token_ids(folder / "model.gguf", PLAIN_TEXT) == [1, *reference.encode(PLAIN_TEXT)]
    keys = read_keys(folder / "model.gguf")
    assert keys["tokenizer.ggml.scores"][:400] == [reference.get_score(i) for i in range(400)]
    assert keys["tokenizer.ggml.tokens"][400:403] == ["<|end|>", "  x", "[PAD402]"]
    types = keys["tokenizer.ggml.token_type"]
    assert (types[:4], types[399:404]) == ([2, 3, 3, 6], [1, 3, 4, 5, 3])


@pytest.mark.parametrize("class_name", ["LlamaTokenizer", "GemmaTokenizer"])
def test_sentencepiece_as_transformers_saves_it(class_name, folder):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("google.protobuf")
    save_sentencepiece(folder)
    tokenizer = getattr(transformers, class_name).from_pretrained(folder, add_bos_token=True)
    tokenizer.save_pretrained(folder)
    wanted = token_ids(folder, PLAIN_TEXT)
    assert llama_token_ids(convert(folder, folder / "both.gguf"), PLAIN_TEXT) == wanted
    (folder / "tokenizer.model").unlink()
    assert llama_token_ids(convert(folder, folder / "json.gguf"), PLAIN_TEXT) == wanted


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "unigram", "hard_vocab_limit": False}, "other than BPE"),
        ({"normalization_rule_name": "nmt_nfkc"}, "normalization rule"),
        ({"remove_extra_whitespaces": True}, "remove_extra_whitespaces"),
        ({"treat_whitespace_as_suffix": True}, "treat_whitespace_as_suffix"),
        ({"byte_fallback": False, "vocab_size": 100}, "byte_fallback"),
        ({"vocab_size": 430}, "430 tokens, but the model has only 421"),
    ],
)
def test_sentencepiece_that_gguf_cannot_follow_is_refused(changes, words, folder):
    save_sentencepiece(folder, **changes)
    assert words in keel("convert", folder, folder / "model.gguf", status=1).stderr


def test_special_tokens(folder):
    settings = {"eos_token": {"content": "<|im_end|>"}, "pad_token": "<unk>", "add_bos_token": True}
    edit_json(folder / "tokenizer_config.json", lambda config: config.update(settings))
    (folder / "generation_config.json").write_text('{"eos_token_id": [4, 2]}')
    keys = converted_keys(folder)
    roles = "bos", "eos", "eot", "unknown", "padding"
    assert [keys[f"tokenizer.ggml.{role}_token_id"] for role in roles] == [1, 4, 2, 0, 0]
    assert keys["tokenizer.ggml.add_bos_token"] is True
    assert keys["tokenizer.ggml.add_eos_token"] is False
    types = dict(zip(keys["tokenizer.ggml.tokens"], keys["tokenizer.ggml.token_type"], strict=True))
    assert [types[text] for text in ("a", "<|im_end|>", "<think>", "[PAD420]")] == [1, 3, 4, 5]


def test_chat_templates_from_each_place(folder):
    def templates():
        keys = converted_keys(folder).items()
        prefix = "tokenizer.chat_template"
        return {key.removeprefix(prefix): value for key, value in keys if key.startswith(prefix)}

    def set_in_config(value):
        edit_json(folder / "tokenizer_config.json", lambda c: c.update(chat_template=value))

    assert templates() == {"": CHAT_TEMPLATE}
    set_in_config(None)
    assert templates() == {}
    (folder / "chat_template.json").write_text('{"chat_template": "json"}')
    assert templates() == {"": "json"}
    set_in_config([{"name": "tool use", "template": "b"}, {"name": "default", "template": "a"}])
    assert templates() == {"": "a", ".tool_use": "b", "s": ["tool_use"]}
    (folder / "chat_template.jinja").write_text("jinja é", encoding="utf-8-sig")
    assert templates() == {"": "jinja é"}
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates" / "tool_use.jinja").write_text("tools")
    assert templates() == {"": "jinja é", ".tool_use": "tools", "s": ["tool_use"]}
