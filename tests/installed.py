"""Runs the tests that other libraries install, under `robustfast.patch`."""

import pytest


def collect_installed_tests(source, excluded_names=()):
    """Return a test class with the tests of `source`, which is a module or a test class."""
    is_class = isinstance(source, type)
    tests = {
        name: None if name in excluded_names else staticmethod(getattr(source, name))
        for name in dir(source)
        if name.startswith("test_") and (name in excluded_names or not is_class)
    }
    test_class = type("TestInstalled", (source,) if is_class else (), tests)
    return pytest.mark.usefixtures("_patched")(test_class)
