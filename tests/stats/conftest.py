# The installed test modules of SciPy and astropy use these markers.
INSTALLED_MARKERS = [
    "array_api_backends",
    "fail_slow",
    "skip_xp_backends",
    "slow",
    "uses_xp_capabilities",
    "xfail_on_32bit",
    "xfail_xp_backends",
    "xslow",
]


def pytest_configure(config):
    for marker in INSTALLED_MARKERS:
        config.addinivalue_line("markers", marker)
