"""Sphinx configuration. docs/development.md has the build command."""

import sys
from importlib.metadata import version as get_version
from pathlib import Path

sys.path.append(str(Path(__file__).with_name("_site")))

project = "robustfast"
release = get_version(project)
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "generate_gallery",
    "generate_reference",
    "rewrite_links",
]

myst_enable_extensions = ["attrs_inline"]
myst_heading_anchors = 3
# Quotes and dashes in docstrings are often Python literals or command-line options.
smartquotes = False

default_role = "code"
add_module_names = False
autodoc_preserve_defaults = True
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autosummary_generate = False
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
pygments_style = "default"
html_title = f"{project} {release}"
html_static_path = ["_site/style.css"]
html_css_files = ["style.css"]
html_copy_source = False
html_show_copyright = False
