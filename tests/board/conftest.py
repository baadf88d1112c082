import pytest

from kpukit.board import link
from kpukit.device.flashmap import BLOCK
from support.models import detector


@pytest.fixture(autouse=True)
def _no_real_board(monkeypatch, tmp_path):
    """Tests see no port of this computer's, leave their backups in a scratch folder, and hold no reset lines."""
    monkeypatch.setattr("serial.tools.list_ports.comports", list)
    monkeypatch.delenv("KPUKIT_PORT", raising=False)
    monkeypatch.setattr(link, "_HOLD_SECONDS", 0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model(tmp_path):
    """A detector of coloured squares, padded so that it takes three of kflash's chunks."""
    path = tmp_path / "squares.kmodel"
    path.write_bytes(detector() + bytes(range(256)) * (2 * BLOCK // 256))
    return path
