"""Runs a script or a module under `patch`, as the `python` command does."""

import argparse
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from robustfast._patch import patch


def run_command() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m robustfast",
        usage="%(prog)s [-h] (script | -m module) [argument ...]",
        description="Run a Python program under robustfast.patch().",
    )
    parser.add_argument("-m", action="store_true", help="run a module instead of a script")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the program and its arguments")
    options = parser.parse_args()
    if not options.command:
        parser.error("a script or -m module is required")
    program, sys.argv = options.command[0], options.command
    if not options.m and not Path(program).is_file():
        parser.error(f"the script {program!r} does not exist")
    if not options.m and not sys.flags.safe_path:
        sys.path[0] = str(Path(program).resolve().parent)
    # The patch is never undone, because threads and exit handlers can outlive the program's body.
    patch()
    module: Any
    if not options.m:
        module = ModuleType("__main__")
        module.__file__ = str(Path(program).absolute())
        code = SourceFileLoader("__main__", module.__file__).source_to_code(
            Path(program).read_bytes(), module.__file__
        )
    elif (spec := _find_main_spec(program)) is None:
        parser.error(f"the module {program!r} does not exist, or is a package without __main__")
    else:
        module = module_from_spec(spec)
        code, module.__name__ = module.__loader__.get_code(spec.name), "__main__"
        sys.argv[0] = str(spec.origin)
    # `runpy` would restore this module when the body ends, and exit handlers could then not pickle
    # the program's classes.
    sys.modules["__main__"] = module
    exec(code, vars(module))


def _find_main_spec(name: str) -> ModuleSpec | None:
    try:
        spec = find_spec(name)
    except ModuleNotFoundError:  # A parent package does not exist.
        return None
    is_package = spec is not None and spec.submodule_search_locations is not None
    return find_spec(f"{name}.__main__") if is_package else spec


if __name__ == "__main__":
    run_command()
