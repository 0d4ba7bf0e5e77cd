"""Which lines of Python are the user's, and how to show them."""

import enum
import linecache
import os
import re
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import torch

_PACKAGES = re.compile(r".*/(?:site|dist)-packages/")
_MACHINERY = (
    f"{Path(torch.__file__).parent}/",
    f"{Path(__file__).parent}/",
    "<frozen ",
    "<eval_with_key>",  # code that torch.fx has written
)


class Owner(enum.IntEnum):
    USER = 0
    LIBRARY = 1  # shown beside the user's line
    MACHINERY = 2  # never shown


def owner_of(file: str) -> int:
    if file.startswith(_MACHINERY) or "/torch_xla/" in file:
        return Owner.MACHINERY
    if _PACKAGES.match(file):
        return Owner.LIBRARY
    return Owner.MACHINERY if file.startswith(sysconfig.get_path("stdlib") + "/") else Owner.USER


def printable(text: str) -> str:
    """Spells out control characters, and the bytes of a path that are not UTF-8."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@dataclass(frozen=True)
class Site:
    file: str
    line: int
    library: "Site | None" = None  # the frame in an installed package that this line called

    @property
    def place(self) -> str:
        file = _PACKAGES.sub("", self.file).removeprefix(os.getcwd() + "/")
        return printable(f"{file}:{self.line}")

    @property
    def source(self) -> str:
        return printable(linecache.getline(self.file, self.line).strip())

    def __str__(self) -> str:
        return f"{self.place} (in {self.library.place})" if self.library else self.place
