"""`python -m tarry`: explains a script, describes the installation, or manages the kernel cache."""

import argparse
import runpy
import sys
from pathlib import Path

import tarry
from tarry import _cache, _info


def explain(script: Path, arguments: list[str], page: Path | None) -> None:
    script = script.resolve()
    sys.argv = [str(script), *arguments]
    sys.path[0] = str(script.parent)
    report = None
    try:
        with tarry.explain() as report:
            runpy.run_path(str(script), run_name="__main__")
    finally:  # a script that fails, or is stopped with Ctrl-C, is explained up to there
        print(f"\n{report}")
        if report and page:
            report.save(page)
            print(f"\nThe timeline and the graphs are in {page}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tarry")
    commands = parser.add_subparsers(dest="command", required=True)
    explaining = commands.add_parser("explain", help="run a script, and say where its time went")
    explaining.add_argument("--save", type=Path, metavar="PAGE", help="write an HTML page too")
    explaining.add_argument("script", type=Path)
    explaining.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    commands.add_parser("info", help="show versions, the CPU, devices, plugins and settings")
    cache = commands.add_parser("cache", help="show or clear the compiled kernels on disk")
    cache.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    args = parser.parse_args()

    if args.command == "explain":
        page = args.save and args.save.resolve()  # the script may change folders
        if not args.script.is_file():
            explaining.error(f"there is no file {args.script}")
        if page and (page.is_dir() or not page.parent.is_dir()):
            explaining.error(
                f"--save needs the name of a file in an existing folder, not {args.save}"
            )
        explain(args.script, args.arguments, page)
    elif args.command == "info":
        print(_info.describe())
    else:
        try:
            print(_cache.clear() if args.action == "clear" else _cache.describe())
        except OSError as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
