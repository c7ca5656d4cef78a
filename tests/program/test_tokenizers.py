"""The tokenizers against llama.cpp, `tokenizers` and `sentencepiece`, on seeded random text."""

import io
import itertools
import json
import random
import re
from pathlib import Path

import gguf
import pytest

from harness import keel, llama_cpp, refusal, shared, tool

Kind = gguf.TokenType

WORDS = """the The THE quick camelCase HTTPServer x_1 don't I'LL we'Re it's 'd 've 'm 'S naïve
straße Öl привет Мир γειά 你好 世界 こんにちは カナ 한국어 مرحبا שלום 7 42 123 1000 9876543 3.14
٣٤٥٦ ½ Ⅷ ² . , ... !? -- // /* $ + <= > ^ ~ | ` # @ ( ] " “ 。 € © 🦙 👩‍🚀 \u180e \u200b \ufeff"""
SPACES = [" ", " ", " ", "  ", "     ", "\t", "\n", "\n\n", "\r\n", *"\v\f\x85\xa0\u2028\u3000"]
COMMON = WORDS.replace("\n", " ").split(" ") + 4 * SPACES
MARKED = ["नमस्ते", "สวัสดี", "e\u0301", "\u0301", "ǅ", "ʰ", "ÉCOLE"]

PRE_TOKENIZERS = """default gpt-2 qwen2 llama-bpe smollm tekken starcoder deepseek-coder
phi-2 mpt olmo jais trillion granite-docling exaone4 gigachat a.x-4.0 mellum jina-es jina-de
deepseek-r1-qwen stablelm2 megrez hunyuan kormo f2llmv2 llama3 llama-v3 falcon3 falcon-h1 pixtral
midm-2.0 lfm2 jina-v5-nano dbrx smaug-bpe refact command-r codeshell exaone minerva-7b
qwen35 gpt-4o llama4 glm4 chatglm-bpe deepseek-v3 hunyuan-dense"""

# Characters on which llama.cpp only approximates the publisher's pattern.
# It also lacks the whole-word shortcut of GLM and gpt-4o, which only "quick" takes here.
APPROXIMATED = {
    "tekken": r"[^\W\d\0-\x7f]|\u0301",
    "deepseek-coder": "[\u2028\u3000]",
    **dict.fromkeys(["gpt-4o", "llama4"], r"[^\W\d\0-\x7f]|\u0301|quick"),
    **dict.fromkeys(["glm4", "chatglm-bpe"], "quick"),
    **dict.fromkeys(["deepseek-v3", "hunyuan-dense"], "~"),
}

UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CONTRACTION, LEAD = "(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?"
LINES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PUBLISHED = {
    "tekken": [TEKKEN],
    "qwen35": [
        CONTRACTION + "|" + LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + LINES
    ],
    "glm4": [CONTRACTION + "|" + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + LINES],
    "gpt-4o": [
        f"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + LINES
    ],
    "deepseek-v3": [
        r"\p{N}{1,3}",
        "[一-龥\u3040-ゟ゠-ヿ]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
        r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*" + LINES,
    ],
    "deepseek-coder": [
        r"[\r\n]",
        r"\s?\p{L}+",
        r"\s?\p{P}+",
        "[一-龥\u0800-一가-\ud7ff]+",
        r"\p{N}",
    ],
}


def random_text(parts, length, seed=0):
    return "".join(random.Random(seed).choices(parts, k=length))


def random_texts(parts):
    return [random_text(parts, seed % 40, seed) for seed in range(1000)]


def run_keel(path, texts, *flags):
    """The end tokens, and each text's ids."""
    packed = b"".join(b"%d\n%s" % (len(text.encode()), text.encode()) for text in texts)
    lines = tool("encode_texts", path, *flags, stdin=packed).stdout.splitlines()
    ends, *ids = ([int(word) for word in line.split()] for line in lines)
    return ends, ids


def check_against_llama_cpp(path, text, plain=False, more_ends=()):
    flags = ["--no-bos", "--no-parse-special"] if plain else []
    done = llama_cpp(
        "llama-tokenize", "-m", path, "--ids", "--no-escape", "--stdin", *flags, stdin=text
    )
    ends, [ids] = run_keel(path, [text], *(["--plain"] if plain else []))
    assert ids == json.loads(done.stdout)
    assert ends == sorted([*map(int, re.findall(r"EOG token += (\d+)", done.stderr)), *more_ends])


def write_vocabulary(path, model, tokens, kinds, arrays=(), **keys):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model(model)
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    for name, value in keys.items():
        getattr(writer, f"add_{name}")(value)
    for key, items in dict(arrays).items():
        writer.add_array(key, items)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


class RevealingVocabulary:
    """Any two bytes that meet in the text can merge, so a wrong cut changes the ids."""

    def __init__(self, text):
        shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
        hidden = (chr(code) for code in itertools.count(256))
        letters = [chr(byte) if byte in shown else next(hidden) for byte in range(256)]
        pairs = sorted(set(itertools.pairwise(text.encode())))
        random.Random(0).shuffle(pairs)
        # Pairs that span two characters merge first.
        pairs.sort(key=lambda pair: pair[1] & 0xC0 == 0x80)
        self.merges = [(letters[left], letters[right]) for left, right in pairs]
        # No merge makes the last two, so they show whether merges are ignored.
        self.tokens = [*letters, *map("".join, self.merges), "quick", "Ġquick"]

    def write(self, path, added=(), **keys):
        added = {"<|start|>of": Kind.CONTROL, "<|stop|>": Kind.CONTROL, **dict(added)}
        return write_vocabulary(
            path,
            "gpt2",
            [*self.tokens, *added],
            [Kind.NORMAL] * len(self.tokens) + list(added.values()),
            token_merges=[" ".join(pair) for pair in self.merges],
            bos_token_id=len(self.tokens),
            eos_token_id=len(self.tokens) + 1,
            **keys,
        )


@pytest.fixture(scope="module")
def revealing():
    return RevealingVocabulary(random_text(COMMON + MARKED, 100_000))


@pytest.mark.parametrize("name", [*PRE_TOKENIZERS.split(), None])
def test_pre_tokenizer_matches_llama_cpp(name, revealing, tmp_path):
    parts = COMMON + MARKED
    if name in APPROXIMATED:
        parts = [part for part in parts if not re.search(APPROXIMATED[name], part)]
    path = revealing.write(tmp_path / "vocab.gguf", **({"tokenizer_pre": name} if name else {}))
    check_against_llama_cpp(path, random_text(parts, 10_000))


@pytest.mark.parametrize("name", PUBLISHED)
def test_pre_tokenizer_matches_its_publishers_patterns(name, revealing, tmp_path):
    library = pytest.importorskip("tokenizers")
    ids = {token: index for index, token in enumerate(revealing.tokens)}
    model = library.models.BPE(
        ids, revealing.merges, ignore_merges=name in ("tekken", "glm4", "gpt-4o")
    )
    steps = library.pre_tokenizers
    splits = [steps.Split(library.Regex(pattern), "isolated") for pattern in PUBLISHED[name]]
    reference = library.Tokenizer(model)
    reference.pre_tokenizer = steps.Sequence(
        [*splits, steps.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    texts = random_texts(COMMON + 3 * MARKED)
    path = revealing.write(tmp_path / "vocab.gguf", tokenizer_pre=name)
    assert run_keel(path, texts, "--plain")[1] == [reference.encode(text).ids for text in texts]


@pytest.mark.parametrize(
    ("mark", "rule"),
    [
        ("<|start_header_id|>", "llama-bpe"),
        ("<|constrain|>", "gpt-4o"),
        ("[gMASK]", "glm4"),
        ("<|tool_call_start|>", "lfm2"),
    ],
)
def test_a_known_vocabulary_with_ollamas_default_gets_its_own_rule(mark, rule, revealing, tmp_path):
    def ids(added, name):
        path = revealing.write(tmp_path / "vocab.gguf", added, tokenizer_pre=name)
        return run_keel(path, [random_text(COMMON, 500)], "--plain")[1]

    assert ids({mark: Kind.CONTROL}, "default") == ids({}, rule) != ids({}, "default")


@pytest.mark.parametrize("name", ["default", "pixtral"])
def test_tekken_is_known_by_its_layout(name, revealing, tmp_path):
    def ids(rule):
        path = write_vocabulary(
            tmp_path / "vocab.gguf",
            "gpt2",
            [f"<SPECIAL_{index}>" for index in range(1000)] + revealing.tokens,
            [Kind.CONTROL] * 1000 + [Kind.NORMAL] * len(revealing.tokens),
            token_merges=[" ".join(pair) for pair in revealing.merges],
            tokenizer_pre=rule,
        )
        return run_keel(path, [random_text(COMMON, 500)], "--plain")[1]

    assert ids(name) == ids("tekken") != ids("llama-bpe")


@pytest.mark.parametrize(
    ("ends", "others"),
    [
        (["<|return|>", "<|call|>"], ["<|end|>", "<|start|>"]),
        (["<eos>", "<turn|>", "<|tool_response>"], ["</s>", "<|turn>"]),
        (["<|user|>", "<|observation|>"], ["[gMASK]", "<|assistant|>"]),
        (["<|end|>", "</s>"], ["<|user|>"]),
    ],
)
def test_each_family_ends_with_its_own_tokens(ends, others, revealing, tmp_path):
    added = dict.fromkeys(ends + others, Kind.CONTROL)
    path = revealing.write(tmp_path / "vocab.gguf", added, tokenizer_pre="qwen2")
    found, [wanted] = run_keel(path, ["".join(["<|stop|>", *ends])])
    assert found == wanted


def test_ollamas_list_of_end_tokens_is_read(revealing, tmp_path):
    keys = {"tokenizer_pre": "qwen2", "arrays": {"tokenizer.ggml.eos_token_ids": [7, 300]}}
    path = revealing.write(tmp_path / "vocab.gguf", **keys)
    assert run_keel(path, [])[0] == [7, 300, len(revealing.tokens) + 1]


@pytest.mark.parametrize("model", ["gemma4", "llama"])
def test_gemma4_matches_llama_cpp_and_tokenizers(model, tmp_path):
    library = pytest.importorskip("tokenizers")
    reference = library.Tokenizer(library.models.BPE(byte_fallback=True))
    reference.normalizer = library.normalizers.Replace(" ", "▁")
    reference.pre_tokenizer = library.pre_tokenizers.Split(library.Regex("\n+"), "isolated")
    trainer = library.trainers.BpeTrainer(vocab_size=1500, show_progress=False)
    reference.train_from_iterator(random_texts(COMMON), trainer)
    trained = json.loads(reference.to_str())["model"]
    # A score for each token could not express merges in this order.
    random.Random(0).shuffle(trained["merges"])
    merges = [tuple(pair) for pair in trained["merges"]]
    tokens = ["<bos>", "<eos>", *(f"<0x{byte:02X}>" for byte in range(256)), *trained["vocab"]]
    ids = {token: index for index, token in enumerate(tokens)}
    reference.model = library.models.BPE(ids, merges, byte_fallback=True)
    path = write_vocabulary(
        tmp_path / "vocab.gguf",
        model,
        tokens,
        [Kind.CONTROL] * 2 + [Kind.BYTE] * 256 + [Kind.NORMAL] * len(trained["vocab"]),
        token_merges=[" ".join(pair) for pair in merges],
        bos_token_id=0,
        eos_token_id=1,
        add_bos_token=False,
        **({"tokenizer_pre": "gemma4"} if model == "llama" else {}),  # as Ollama writes it
    )
    texts = [text for text in random_texts(COMMON + MARKED) if "\n\n\n" not in text]
    assert run_keel(path, texts)[1] == [[0, *reference.encode(text).ids] for text in texts]
    if model == "gemma4":
        check_against_llama_cpp(path, random_text([*COMMON, *MARKED, "<eos>"], 5000))


def test_phi3s_turn_tokens_swallow_white_space():
    parts = [*COMMON, "<|user|>\n", "<|end|>\n", "<|assistant|>", "<|endoftext|> ", "<s> ", "</s> "]
    path = shared("vocab/ggml-vocab-phi-3.gguf")
    text = random_text(parts, 3000)
    done = llama_cpp("llama-tokenize", "-m", path, "--ids", "--no-escape", "--stdin", stdin=text)
    assert run_keel(path, [text])[1] == [json.loads(done.stdout)]


@pytest.mark.parametrize("plain", [False, True])
def test_special_tokens_match_llama_cpp(plain, revealing, tmp_path):
    added = {
        "<think>": Kind.USER_DEFINED,
        "<think>ing": Kind.USER_DEFINED,
        "<|im_start|>": Kind.CONTROL,
        "<|im_end|>": Kind.USER_DEFINED,
        "<|endoftext|>": Kind.NORMAL,
        "<|fim_prefix|>": Kind.USER_DEFINED,
        "<|file_sep|>": Kind.USER_DEFINED,
        "<|eom_id|>": Kind.CONTROL,
        "</s>": Kind.CONTROL,
        "<unk>": Kind.UNKNOWN,
        "[PAD7]": Kind.UNUSED,
    }
    path = revealing.write(tmp_path / "vocab.gguf", added, tokenizer_pre="qwen2")
    check_against_llama_cpp(path, random_text([*COMMON, *added, "ing", "<|im_"], 5000), plain)


@pytest.mark.parametrize("name", ["llama-spm", "gpt-2", "starcoder", "deepseek-coder"])
def test_shared_vocabulary_matches_llama_cpp(name):
    parts = [*COMMON, *MARKED, "<s>", "</s>", "<0x41>", "▁", "<|endoftext|>", "<｜fim▁hole｜>", "ü"]
    path = shared(f"vocab/ggml-vocab-{name}.gguf")
    end_of_turn = [32021] if name == "deepseek-coder" else []  # <|EOT|>
    check_against_llama_cpp(path, random_text(parts, 10_000), more_ends=end_of_turn)


@pytest.mark.parametrize("add_space", [False, True])
def test_sentencepiece_matches_its_library(add_space, tmp_path):
    library = pytest.importorskip("sentencepiece")
    # As in Gemma: no added space, and user-defined tokens that overlap.
    added = [] if add_space else ["\n", "\n\n", "\n\n\n", "<b>", *(f"<x{i}>" for i in range(3000))]
    trained = io.BytesIO()
    library.SentencePieceTrainer.train(
        sentence_iterator=iter(random_texts(COMMON)),
        model_writer=trained,
        model_type="bpe",
        vocab_size=1200 + len(added),
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        split_by_whitespace=add_space,
        add_dummy_prefix=add_space,
        user_defined_symbols=added,
        num_threads=1,
        minloglevel=2,
    )
    reference = library.SentencePieceProcessor(model_proto=trained.getvalue())
    ids = range(reference.vocab_size())
    tokens = [reference.id_to_piece(index) for index in ids]
    kinds = {"<unk>": Kind.UNKNOWN, "<s>": Kind.CONTROL, "</s>": Kind.CONTROL}
    kinds |= dict.fromkeys(added, Kind.USER_DEFINED)
    kinds |= {tokens[index]: Kind.BYTE for index in ids if reference.is_byte(index)}
    path = write_vocabulary(
        tmp_path / "vocab.gguf",
        "llama",
        tokens,
        [kinds.get(token, Kind.NORMAL) for token in tokens],
        token_scores=[reference.get_score(index) for index in ids],
        add_space_prefix=add_space,
    )
    texts = random_texts([*COMMON, *MARKED, "<s>", "<b>", "<x29>", "<x2999>", "<x29"])
    assert run_keel(path, texts, "--plain")[1] == reference.encode(texts)


def test_turn_tokens_that_are_mistyped_as_normal_are_repaired(revealing, tmp_path):
    added = ["<start_of_turn>", "<|own|>", "<｜wide｜>", "<b>", "<|unused|>"]
    path = revealing.write(
        tmp_path / "vocab.gguf",
        dict.fromkeys(["<|stop|>", *added], Kind.NORMAL),
        tokenizer_pre="qwen2",
        chat_template="<|own|><b>{{ '<｜wide｜>' }}",
    )
    texts = ["<|stop|>", *added]
    assert [len(ids) == 1 for ids in run_keel(path, texts)[1]] == [True] * 4 + [False] * 2
    assert all(len(ids) > 1 for ids in run_keel(path, texts, "--plain")[1])


@pytest.mark.parametrize(
    "keys", [{"remove_extra_whitespaces": True}, {"precompiled_charsmap": b"rules"}]
)
def test_a_normalizer_is_refused(revealing, tmp_path, keys):
    path = revealing.write(tmp_path / "vocab.gguf", tokenizer_pre="qwen2", **keys)
    assert next(iter(keys)) in refusal("tokenize", "-m", path, "-p", "a")[0]


def test_a_byte_with_no_token_leaves_a_mark():
    path = shared("vocab/ggml-vocab-starcoder.gguf")

    def ids(text):
        return json.loads(keel("tokenize", "-m", path, "--ids", stdin=text).stdout)

    assert ids(b"a\xffb") == ids("a") + ids("\ufffd") + ids("b")


def test_real_model_matches_its_tokenizer(real_model_folder, tmp_path):
    library = pytest.importorskip("tokenizers")
    reference = library.Tokenizer.from_file(str(Path(real_model_folder) / "tokenizer.json"))
    ids = range(reference.get_vocab_size())
    added = reference.get_added_tokens_decoder()
    path = write_vocabulary(
        tmp_path / "vocab.gguf",
        "gpt2",
        [reference.id_to_token(index) for index in ids],
        [Kind.CONTROL if index in added else Kind.NORMAL for index in ids],
        token_merges=[" ".join(pair) for pair in json.loads(reference.to_str())["model"]["merges"]],
        tokenizer_pre="smollm",
    )
    texts = random_texts([*COMMON, *MARKED, "<|im_start|>", "<|im_end|>", "<|im_", "\0"])
    assert run_keel(path, texts)[1] == [reference.encode(text).ids for text in texts]
