"""A virtual board for tests, and a judge of what a deploy did to one."""

import kpukit
from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter
from kpukit.device.bundle import main_py
from kpukit.device.flashmap import MODEL_ADDRESS, SECTOR
from kpukit.device.models import read_model
from kpukit.virtual.faults import InjectedFault
from kpukit.virtual.maixduino import VirtualBoard, maixpy_image
from kpukit.virtual.maixpy.board import Board
from support.models import squares

USER_FILES = {
    "/flash/main.py": "# café\r\n".encode() + b"print('my own script')\n" * 150,
    "/flash/notes.bin": bytes(range(256)),
}
SD_FILES = {"/sd/main.py": b"print('on my SD card')\n", "/sd/model.kmodel": b"my other model"}


def virtual_board(pictures=None, faults=(), files=None, has_maixpy=True, firmware=None, **options):
    """A board to use in a `with`. `faults` are written as for --fault, and `options` are those of `Board`.

    `firmware` is the path of a real image, to run in place of the mock.
    """
    board = Board(realtime=True, **options)
    for path, content in (files or {}).items():
        board.store(path, content)
    pictures = pictures or [squares(("red", 32, 48))]
    image = firmware.read_bytes() if firmware else maixpy_image(board.version)
    return VirtualBoard(board, lambda: pictures, image if has_maixpy else None, faults=map(InjectedFault.parse, faults))


def be_patient(monkeypatch):
    """An emulated board is as slow as the PC is busy, so no deadline may be the real one."""
    monkeypatch.setattr("kpukit.board.startup.FIRST_FRAME_SECONDS", 120)
    monkeypatch.setattr("kpukit.board.repl.PROMPT_SECONDS", 60)
    monkeypatch.setattr("kpukit.board.repl.CALL_SECONDS", 60)


class Notes(Reporter):
    """Keeps what a job says and warns of, so that a test can ask `"words" in notes`."""

    def __init__(self):
        self.lines = []

    def say(self, text):
        self.lines.append(text)

    warn = say

    def __contains__(self, words):
        return any(words in line for line in self.lines)


class Trial:
    """Deploys to a board, and asserts after each deploy that no harm was done and no false success claimed."""

    def __init__(self, virtual, model, backups):
        self.virtual, self.model, self.backups = virtual, model, backups
        self.data = read_model(model).data
        virtual.board.write_flash(MODEL_ADDRESS - SECTOR, b"\x5a" * (len(self.data) + 40 * SECTOR))
        self.flash_before = bytes(virtual.board.flash)
        self.files_before = dict(virtual.board.files)

    def deploy(self, reporter=SILENT):
        """Gives the message if it failed, or else None."""
        failure = None
        self.virtual.cable.wait_until_plugged()
        try:
            kpukit.deploy(self.model, self.virtual.port, backups=self.backups, reporter=reporter)
        except KpukitError as error:
            failure = str(error)
        self._check_no_harm()
        if failure is None:
            self._check_success()
        return failure

    def _check_no_harm(self):
        board = self.virtual.board
        end = MODEL_ADDRESS + len(self.data) + -len(self.data) % SECTOR
        untouched = board.flash[:MODEL_ADDRESS] + board.flash[end:]
        assert untouched == self.flash_before[:MODEL_ADDRESS] + self.flash_before[end:], "other flash was changed"
        files = dict(board.files)
        kept = [*files.values(), *(path.read_bytes() for path in self.backups.glob("*"))]
        for path, content in self.files_before.items():
            assert content in kept, f"{path} was lost"
            if path.endswith("/main.py"):
                assert files.get(path) in (content, main_py().encode()), f"{path} is neither the old nor the new"

    def _check_success(self):
        board = self.virtual.board
        assert board.flash.startswith(self.data, MODEL_ADDRESS), "false success: the model is not in flash"
        assert board.files["/sd/main.py" if board.sd else "/flash/main.py"] == main_py().encode(), "false success"
