"""What the reference modules share. It needs `make references`."""

import json
from collections.abc import Mapping
from typing import Any

import tokenizers
import torch
import transformers

from music.parameters import Array
from music.vocabulary import tokenizer_json


def loaded(model: Any, parameters: Mapping[str, Array]) -> Any:
    """The torch module, with every one of its parameters replaced. None may be left over."""
    model.load_state_dict({name: torch.tensor(values) for name, values in parameters.items()})
    return model.eval()


def tokenizer(special: Mapping[str, int], **options: Any) -> Any:
    """The fixtures' vocabulary as a transformers tokenizer."""
    inner = tokenizers.Tokenizer.from_str(json.dumps(tokenizer_json(special)))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **options)
