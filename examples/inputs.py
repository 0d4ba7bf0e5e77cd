"""What the examples take from their user: numbers, a text file and a pretrained model."""

from __future__ import annotations

import argparse
import logging
import re
import unicodedata
from pathlib import Path
from typing import TYPE_CHECKING

import charset_normalizer
import huggingface_hub
import torch
import transformers

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

# A guess among code pages is often wrong in a few letters, so the user has to name those.
UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
NOT_TEXT = re.compile(r"[\x00-\x06\x0e-\x19]")  # control characters that no text file holds


class InputError(Exception):
    """A problem with the user's input, described in one line."""


def positive(word: str) -> int:
    """An argparse type."""
    if int(word) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {word}")
    return int(word)


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text, with no byte-order mark and with "\\n" for every line end."""
    try:
        data = path.read_bytes()
    except IsADirectoryError:
        raise InputError(f"{path} is a folder, not a text file") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None

    if encoding is None:
        match = charset_normalizer.from_bytes(data, cp_isolation=UNICODE).best()
        if match is None:
            raise InputError(
                f"{path} is not text in UTF-8, UTF-16 or UTF-32; "
                "if it has another encoding, name that, as in --encoding cp1252"
            )
        encoding = match.encoding
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InputError(f"{encoding} is not the name of a text encoding") from None
    except UnicodeError as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if found := NOT_TEXT.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise InputError(f"{path} is binary, not text: line {line} holds {found[0]!r}")

    # Files that were joined have marks in the middle, and DOS tools end a file with Ctrl-Z.
    text = re.sub(r"\r*\n|\r", "\n", text.replace("\ufeff", "").removesuffix("\x1a"))
    if not text.strip():
        raise InputError(f"{path} is empty")
    return unicodedata.normalize("NFC", text)  # the form that tokenizers have learnt


def load_model(
    name: str, dtype: torch.dtype | str = torch.float32
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """A causal language model and its tokenizer, from the Hugging Face Hub or a folder."""
    if name.startswith(("/", ".")) and not Path(name).is_dir():
        raise InputError(f"cannot load the model {name}: there is no such folder")
    # `transformers` imports torchao if it is installed, and that logs a deprecation.
    logging.getLogger("torch.utils._pytree").setLevel(logging.ERROR)
    huggingface_hub.logging.set_verbosity_error()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, config=config, dtype=dtype)
        return model, transformers.AutoTokenizer.from_pretrained(name)
    except Exception as error:  # the hub, HTTP and each file format have types of their own
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"cannot load the model {name}: {reason}") from None
