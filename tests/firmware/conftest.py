import pytest

from support.firmware import boot_main
from support.real import real


@pytest.fixture(params=["mock", "standard"])
def boot(request):
    """`boot_main`, on the mock and then on the real standard image."""
    firmware = None if request.param == "mock" else real(request.param)
    return lambda *arguments, **options: boot_main(firmware, *arguments, **options)
