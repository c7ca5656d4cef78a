"""Tiny embedding models and rerankers with random weights, and what transformers makes of texts."""

import json
import string

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")
safetensors = pytest.importorskip("safetensors.torch")

LONGEST = 200
SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3, "vocab_size": 300}
SIZES |= {"num_attention_heads": 2, "max_position_embeddings": LONGEST}
DECODER = {"num_key_value_heads": 1, "head_dim": 32}
GEMMA = {"use_bidirectional_attention": True, "sliding_window": 20, "query_pre_attn_scalar": 16}
GEMMA |= {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
ROBERTA = {"type_vocab_size": 1, "max_position_embeddings": LONGEST + 2, "num_labels": 1}

# The class, its settings, the tokenizer and the pooling.
FAMILIES = {
    "bert": ("BertModel", {}, "wordpiece", "cls"),
    "xlm-roberta": ("XLMRobertaModel", ROBERTA, "unigram", "mean"),
    "nomic-bert": ("NomicBertModel", {"head_dim": 32}, "wordpiece", "mean"),
    "qwen3": ("Qwen3ForCausalLM", DECODER, "bytes", "lasttoken"),
    "gemma-embedding": ("Gemma3TextModel", DECODER | GEMMA, "unigram", "mean"),
    "bert-reranker": ("BertForSequenceClassification", {"num_labels": 1}, "wordpiece", None),
    "xlm-roberta-reranker": ("XLMRobertaForSequenceClassification", ROBERTA, "unigram", None),
    "Qwen3-Reranker": (
        "Qwen3ForCausalLM",
        DECODER | {"max_position_embeddings": 600},
        "bytes",
        None,
    ),
}
EMBEDDERS = [name for name, family in FAMILIES.items() if family[3]]
RERANKERS = [name for name in FAMILIES if name not in EMBEDDERS]

QWEN_START = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages that "
    "answer the query\n<Query>: {}\n<Document>: {}"
)
QWEN_END = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"


def passages(*lengths):
    chance = np.random.default_rng(0)
    return ["a" + "".join(chance.choice(list("abcdeyno  "), n)) + "z" for n in lengths]


def frame(made, single, pair=None):
    names = [word for word in single.split() if word != "$A"]
    marks = [(name, made.token_to_id(name)) for name in names]
    made.post_processor = tokenizers.processors.TemplateProcessing(single, pair, marks)
    return made


def wordpiece():
    marks = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    parts = [*string.ascii_lowercase, "ab", "abc", "no"]
    words = [*marks, *parts, *(f"##{part}" for part in parts), ",", "!"]
    made = tokenizers.Tokenizer(tokenizers.models.WordPiece({w: i for i, w in enumerate(words)}))
    made.normalizer = tokenizers.normalizers.BertNormalizer()
    made.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    made.add_special_tokens(marks)
    return frame(made, "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1")


def unigram():
    marks = ["<s>", "<pad>", "</s>", "<unk>"]
    parts = ["▁", *string.ascii_lowercase, "▁a", "ab", "bc", "abc", "▁no"]
    scores = np.random.default_rng(0).uniform(-9, -3, len(parts)).tolist()
    pieces = [(mark, 0.0) for mark in marks] + list(zip(parts, scores, strict=True))
    made = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 3))
    steps = tokenizers.pre_tokenizers
    made.pre_tokenizer = steps.Sequence([steps.WhitespaceSplit(), steps.Metaspace()])
    made.add_special_tokens(marks)
    return frame(made, "<s> $A </s>", "<s> $A </s> </s> $B </s>")


def byte_pairs():
    merges = [("y", "e"), ("ye", "s"), ("n", "o")]
    words = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()) + [a + b for a, b in merges]
    made = tokenizers.Tokenizer(tokenizers.models.BPE({w: i for i, w in enumerate(words)}, merges))
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    return frame(made, "$A <|endoftext|>")


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


class Checkpoint:
    def __init__(self, name, parent):
        kind, settings, words, self.pooling = FAMILIES[name]
        self.folder = parent / name
        self.tokenizer = {"wordpiece": wordpiece, "unigram": unigram, "bytes": byte_pairs}[words]()
        torch.manual_seed(0)
        model_class = getattr(transformers, kind)
        self.model = model_class(model_class.config_class(**SIZES | settings)).eval()
        for weights in self.model.parameters():
            weights.data += torch.randn_like(weights) * 0.1
        self.model.save_pretrained(self.folder)
        self.tokenizer.save(str(self.folder / "tokenizer.json"))
        self.dense = []
        if name == "gemma-embedding":
            # transformers saves the half of the window that it keeps, and would halve that again.
            config = json.loads((self.folder / "config.json").read_text())
            write_json(self.folder / "config.json", config | GEMMA)
            self.dense = [torch.randn(96, 64) / 8, torch.randn(48, 96) / 8]
        if self.pooling:
            self.write_modules()

    def write_modules(self):
        flag = {"cls": "cls_token", "mean": "mean_tokens"}.get(self.pooling, self.pooling)
        write_json(self.folder / "1_Pooling/config.json", {f"pooling_mode_{flag}": True})
        paths = ["1_Pooling"]
        for matrix in self.dense:
            paths.append(f"{len(paths) + 1}_Dense")
            module = self.folder / paths[-1]
            write_json(module / "config.json", {"activation_function": "torch.nn.Identity"})
            safetensors.save_file({"linear.weight": matrix}, module / "model.safetensors")
        modules = [{"path": p, "type": f"sentence_transformers.models.{p[2:]}"} for p in paths]
        write_json(self.folder / "modules.json", modules)

    @torch.no_grad()
    def hidden_states(self, text):
        ids = torch.tensor([self.tokenizer.encode(text).ids])
        return self.model.base_model(ids).last_hidden_state[0]

    def embed(self, text):
        states = self.hidden_states(text)
        vector = {"cls": states[0], "mean": states.mean(0), "lasttoken": states[-1]}[self.pooling]
        for matrix in self.dense:
            vector = matrix @ vector
        return vector.numpy()

    @torch.no_grad()
    def score(self, query, document):
        if self.model.config.model_type != "qwen3":
            pair = self.tokenizer.encode(query, document)
            ids, types = torch.tensor([pair.ids]), torch.tensor([pair.type_ids])
            return self.model(ids, token_type_ids=types).logits.item()
        prompt = QWEN_START.format(query, document) + QWEN_END
        ids = torch.tensor([self.tokenizer.encode(prompt, add_special_tokens=False).ids])
        answers = [self.tokenizer.token_to_id(word) for word in ("yes", "no")]
        return self.model(ids).logits[0, -1, answers].softmax(0)[0].item()
