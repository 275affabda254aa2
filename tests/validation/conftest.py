import pytest

from tests.validation.inputs import FRAME_TYPES


@pytest.fixture(params=FRAME_TYPES)
def create_frame(request):
    return FRAME_TYPES[request.param]
