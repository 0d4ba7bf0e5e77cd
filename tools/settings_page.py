"""Writes docs/settings.md from the engine's table of settings."""

from pathlib import Path

from tarry._C import Setting, settings

PAGE = Path(__file__).resolve().parents[1] / "docs/settings.md"
INTRODUCTION = """\
# Settings

<!-- Written by `make docs` from the table in src/support/settings.cpp. -->

Each setting is an attribute of `tarry.config`. `TARRY_<NAME>` in the environment gives it its first
value, as does the PyTorch/XLA variable beside it. `python -m tarry info` shows every value, and
where it came from.

```python
import tarry

tarry.config.max_inflight_computations = 2  # or TARRY_MAX_INFLIGHT_COMPUTATIONS=2
```

| name | default | values | meaning | also read from |
|---|---|---|---|---|
"""


def row(setting: Setting) -> str:
    # That default depends on the user.
    default = "$XDG_CACHE_HOME/tarry" if setting.name == "cache_dir" else setting.default
    aliases = ", ".join(f"`{alias}`" for alias in setting.aliases)
    shown = f"`{default}`" if default else ""
    return f"| `{setting.name}` | {shown} | {setting.range} | {setting.description} | {aliases} |\n"


def render() -> str:
    return INTRODUCTION + "".join(map(row, settings()))


if __name__ == "__main__":
    PAGE.write_text(render())
