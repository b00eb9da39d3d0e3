"""Refuse a row's folder if its run began with other settings, which --resume would take over.

python benchmarks/papers/same_settings.py SCRIPT FLAGS
"""

import importlib
import shlex
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import datasets  # noqa: E402


def main(script: str, *flags: str) -> None:
    module = importlib.import_module(script.removesuffix(".py"))
    asked = vars(module.parse_args(list(flags)))
    folder = Path(asked["run_dir"])
    config = datasets.read_json(folder / "config.json") or datasets.read_json(folder / "fold0/config.json")
    begun = vars(module.parse_args(shlex.split(config["command"])[1:], {"command": config["command"]}))
    settings = asked.keys() - module.FREE_SETTINGS | {"weights", "split", "mask"} & asked.keys()
    changed = [key for key in sorted(settings) if begun[key] != asked[key]]
    if changes := "; ".join(f"--{key.replace('_', '-')} was {begun[key]}, is now {asked[key]}" for key in changed):
        sys.exit(f"error: {folder} holds a run with other settings: {changes}. Set another RUNS, or remove it.")


if __name__ == "__main__":
    main(*sys.argv[1:])
