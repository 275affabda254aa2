"""A Sphinx extension that writes docs/reference/, with one page for each name in an `__all__`."""

import importlib
import inspect
import pkgutil
import shutil
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.util.typing import ExtensionMetadata

import robustfast


def format_title(title: str) -> str:
    return f"{title}\n{'=' * len(title)}\n\n"


def list_own_members(cls: type) -> list[str]:
    """Return the documented public methods and properties that robustfast defines for `cls`."""
    members = {
        name: member
        for base in reversed(cls.__mro__)
        if base.__module__.startswith("robustfast")
        for name, member in vars(base).items()
    }
    # scikit-learn generates the `set_*_request` methods in each subclass.
    return [
        name
        for name, member in members.items()
        if not name.startswith("_")
        and not name.endswith("_request")
        and (inspect.isroutine(member) or isinstance(member, property))
        and member.__doc__
    ]


def format_object_page(module_name: str, name: str, value: object) -> str:
    # The subpackage distinguishes `torch.cvar` from `cvar` in the navigation.
    page = format_title(f"{module_name}.{name}".removeprefix("robustfast."))
    page += f".. currentmodule:: {module_name}\n\n"
    page += f".. code-block:: python\n\n   from {module_name} import {name}\n\n"
    if not inspect.isclass(value):
        return page + f".. autofunction:: {name}\n"
    page += f".. autoclass:: {name}\n"
    if members := list_own_members(value):
        page += f"   :members: {', '.join(members)}\n"
    return page


def write_reference(app: Sphinx) -> None:
    directory = Path(app.srcdir, "reference")
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    submodules = pkgutil.iter_modules(robustfast.__path__, prefix="robustfast.")
    module_names = ["robustfast", *(info.name for info in submodules if "._" not in info.name)]
    index = format_title("API reference")
    index += "The methods that a class inherits from scikit-learn or PyTorch are not listed.\n"
    index += ":doc:`../api` links each name to its guide.\n\n"
    for module_name in module_names:
        module = importlib.import_module(module_name)
        index += f"{module_name}\n{'-' * len(module_name)}\n\n.. currentmodule:: {module_name}\n\n"
        index += ".. autosummary::\n   :toctree: .\n   :signatures: none\n\n"
        index += "".join(f"   {name}\n" for name in module.__all__) + "\n"
        for name in module.__all__:
            page = format_object_page(module_name, name, getattr(module, name))
            (directory / f"{module_name}.{name}.rst").write_text(page, encoding="utf-8")
    (directory / "index.rst").write_text(index, encoding="utf-8")


def setup(app: Sphinx) -> ExtensionMetadata:
    app.connect("builder-inited", write_reference)
    return {"parallel_read_safe": True}
