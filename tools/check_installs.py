"""Installs Tarry in new environments as users do, and runs the fine-tuning example in each.

It builds what has been committed, three times over, so it is no part of `make test`.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
UV = Path(sys.executable).with_name("uv")
REPOSITORY = f"git+{ROOT.as_uri()}"
EXAMPLES = f"tarry[examples] @ {REPOSITORY}"


def run(*command: str | Path, cwd: Path | None = None) -> None:
    print("+", *command, flush=True)
    subprocess.run(command, check=True, cwd=cwd)


def new_venv(folder: Path, torch: str) -> Path:
    python = folder / "env/bin/python"
    run(UV, "venv", "--quiet", "--seed", "--python", sys.executable, folder / "env")
    run(UV, "pip", "install", "--quiet", "--python", python, f"torch=={torch}.*")
    return python


def pip(python: Path, *arguments: str | Path) -> None:
    run(python, "-m", "pip", *arguments, "--quiet", "--disable-pip-version-check")


def check_wheel(folder: Path) -> Path:
    python = new_venv(folder, "2.15")
    pip(
        Path(sys.executable), "wheel", "--no-deps", "--no-build-isolation", "-w", folder, REPOSITORY
    )
    pip(python, "install", f"{next(folder.glob('tarry-*.whl'))}[examples]")
    return python


def check_git(folder: Path) -> Path:
    """Pip's isolated build gets a newer PyTorch than the environment has."""
    python = new_venv(folder, "2.14")
    pip(python, "install", EXAMPLES)
    run(python, "-c", "import tarry", cwd=folder)
    # As if PyTorch had been replaced since: the last line of the error must mend that.
    next(folder.glob("env/lib/*/site-packages/tarry/torch_version.txt")).write_text("2.13")
    error = subprocess.run([python, "-c", "import tarry"], capture_output=True, text=True).stderr
    if "built for PyTorch 2.13" not in error:
        sys.exit(f"error: the import should have failed for the version, and said: {error}")
    run("sh", "-c", error.splitlines()[-1], cwd=folder)
    return python


def check_conda(folder: Path) -> Path:
    conda = shutil.which("micromamba") or shutil.which("conda")
    if conda is None:
        sys.exit("error: this check needs micromamba or conda")
    packages = ["pip", "pytorch-cpu>=2.14,<2.16"]
    run(
        conda,
        "create",
        "-qy",
        "-p",
        folder / "env",
        "--override-channels",
        "-c",
        "conda-forge",
        *packages,
    )
    python = folder / "env/bin/python"
    pip(python, "install", "scikit-build-core", "xla-cpu-pjrt")
    pip(python, "install", "--no-build-isolation", EXAMPLES)
    return python


CHECKS = {"wheel": check_wheel, "git": check_git, "conda": check_conda}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CHECKS)
    parser.add_argument("--folder", type=Path, help="keeps the environments there")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in [args.only] if args.only else CHECKS:
            folder = (args.folder or Path(temporary)).resolve() / name
            shutil.copytree(ROOT / "examples", folder)
            python = CHECKS[name](folder)
            run(python, "-m", "tarry", "info", cwd=folder)
            run(python, "finetune.py", "--steps=2", "--batch=1", "--length=32", cwd=folder)
            print(f"{name}: passed", flush=True)


if __name__ == "__main__":
    main()
