"""From a model to a board that is running it. Any step can be cut short and the whole run again."""

import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

from kpukit.board import camera, startup
from kpukit.board.apps import install_app
from kpukit.board.flashing import flash_holds, write_flash
from kpukit.board.health import check_memory, check_memory_without_board, check_supported, open_maixpy
from kpukit.board.ports import find_port
from kpukit.board.regions import check_room
from kpukit.board.repl import CallFailed, Repl, open_repl
from kpukit.board.selftest import SelfTest, self_test
from kpukit.board.storage import Drive
from kpukit.core.errors import KpukitError
from kpukit.core.geometry import Picture
from kpukit.core.progress import SILENT, Reporter
from kpukit.device.apps import App, read_app
from kpukit.device.bundle import FIRMWARE_MARK, SCRIPT_NAME, main_py
from kpukit.device.edits import settings_for
from kpukit.device.kfpkg import Entry
from kpukit.device.models import read_model
from kpukit.device.packing import model_entry
from kpukit.device.settings import Settings
from kpukit.inference.model import Model
from kpukit.kmodel.model_file import ModelFile

CAMERA_NEEDS_CABLE = "`check_camera` needs the cable, and `sd` uses none. Give `hflip` or `vflip` instead."

ChooseFlips = Callable[[Picture], tuple[bool, bool] | None]


class SettingsFields(TypedDict, total=False):
    """The fields of `Settings`, so that a type checker knows them as keywords of `deploy`.

    Example:
        >>> fields: kpukit.SettingsFields = {"threshold": 0.6, "hflip": True}
        >>> kpukit.deploy("chess", **fields)
    """

    threshold: float | None
    iou: float | None
    max_boxes: int
    hflip: bool
    vflip: bool
    rotation: int
    tx_pin: int | str | None
    baud: int
    plain: bool
    on: tuple[tuple[str, str], ...]
    idle: str
    sure: float | None
    hold: int
    pins: tuple[tuple[str, int | str], ...]
    watchdog: int | None
    address: int
    only: tuple[str, ...] | str
    track: bool
    count_line: tuple[int, int, int, int] | str | None
    app: str | Path | None


@dataclass(frozen=True)
class Deployment:
    """What `deploy` did. A deploy to an SD card has only `sd`, since no board takes part.

    Attributes:
        port: The board's port.
        maixpy: The version of MaixPy, or of CanMV, on the board.
        flashed: Whether the model was written to flash. It is not if the board already holds it.
        self_test: How the board's KPU compared with the simulator. It is None if that test could not run,
            or was not needed since only an app was deployed.
        sd: The SD card that was written.
        family: Which of those two the board has: "MaixPy" or "CanMV".

    Example:
        >>> deployment = kpukit.deploy("chess")
        >>> print(deployment.port, deployment.self_test)
    """

    port: str | None = None
    maixpy: str | None = None
    flashed: bool = False
    self_test: SelfTest | None = None
    sd: Path | None = None
    family: str | None = None

    def __repr__(self) -> str:
        if self.sd:
            return f"<Deployment to the SD card at {self.sd}>"
        return f"<Deployment on {self.port}, {self.family} {self.maixpy}>"

    def as_json(self) -> dict[str, Any]:
        """Give what `kpukit deploy --json` prints."""
        if self.sd:
            return {"sd": str(self.sd)}
        fields = asdict(self)
        del fields["sd"]
        return fields


def deploy(
    model: str | Path | Model,
    port: str | None = None,
    *,
    sd: str | Path | None = None,
    settings: Settings | None = None,
    check_camera: ChooseFlips | None = None,
    backups: str | Path = "board-backups",
    force: bool = False,
    overwrite: bool = False,
    reporter: Reporter = SILENT,
    **fields: Unpack[SettingsFields],
) -> Deployment:
    """Put a model and kpukit's firmware on a board, test them and start them. Or put them on an SD card.

    Args:
        model: A .kmodel, a .kfpkg, a run folder, the name of a ready-made model, or a loaded model.
        port: The board's port. Unless given, it is found.
        sd: The top folder of an SD card in this computer. If given, the files go there, and no cable is used.
        settings: The firmware's settings. They win over those edited in the run's main.py.
        check_camera: A function that finds which way up the camera is. It gets a picture from the board, and returns
            the `(hflip, vflip)` that make it upright, or None to change nothing. The board keeps the answer.
        backups: The folder where the files that get replaced are saved first.
        force: Whether to go on though the board seems to have too little memory.
        overwrite: Whether another model or data in flash may be destroyed.
        reporter: Is told of progress, and of each file that is saved or renamed.
        **fields: Any of the fields of `Settings`, such as `threshold=0.6` or `app="my.py"`. They win over `settings`.

    Returns:
        What was done. With a cable, it returns only once the new main.py has sent a frame from this very model.

    Raises:
        BoardFault: If the firmware reports a fault when it starts, such as a missing camera or an app's error.
        KpukitError: Before anything is written, if the model, the settings, the app, the board or the SD card are
            unfit, or something in flash is in the way. Later, if a step fails. It is safe to call `deploy` again.

    Example:
        >>> kpukit.deploy("runs/cups", threshold=0.6, hflip=True)
        >>> kpukit.deploy("runs/cups", sd="E:/", settings=kpukit.Settings(on=(("cup", "GO"),)))
    """
    if sd is not None and check_camera:
        raise KpukitError(CAMERA_NEEDS_CABLE)
    file = read_model(model, reporter)
    card = file.require_card()
    check_supported(file)
    given = fields if settings is None else replace(settings, **fields)
    chosen = settings_for(file.name, given, reporter)
    for warning in chosen.check(card.labels, card.task):
        reporter.warn(warning)
    chosen = chosen.for_model(card.labels, card.task)
    app = read_app(chosen.app) if chosen.app else None

    if sd is not None:
        if not force:
            check_memory_without_board(file)
        script = main_py(chosen).encode()
        startup.install_on_sd(Path(sd), file.board_data, script, Path(backups), reporter, app)
        return Deployment(sd=Path(sd))

    entry = model_entry(file, chosen.address, with_record=False)
    port = find_port(port)
    with ExitStack() as session:
        with reporter.task(f"Checking the board on {port}"):
            repl, health = session.enter_context(open_maixpy(port))
            if not force:
                check_memory(health, file, port)
            needs_flashing = not flash_holds(repl, entry)
            if needs_flashing and not overwrite:
                check_room(repl, [entry])
        if app and not needs_flashing and not check_camera and Drive(repl).contains_text(SCRIPT_NAME, FIRMWARE_MARK):
            reporter.say("The board already holds this model.")  # and an earlier deploy has tested it
            _start(repl, _install(repl, file, chosen, app, Path(backups), reporter), reporter)
            return Deployment(port, health.version, family=health.family)
    if check_camera:
        _check_camera(port, check_camera, reporter)
    if needs_flashing:
        _write_model(entry, port, reporter)
    else:
        reporter.say("The board already holds this model.")
    with open_repl(port) as repl:
        expected = _install(repl, file, chosen, app, Path(backups), reporter)
        with reporter.task("Testing the KPU"):
            repl.enter()  # installing has left Python's heap in pieces
            test = _try_self_test(repl, file, chosen.address, reporter)
        _start(repl, expected, reporter)
    return Deployment(port, health.version, needs_flashing, test, family=health.family)


def _check_camera(port: str, choose_flips: ChooseFlips, reporter: Reporter) -> None:
    with open_repl(port) as repl:
        with reporter.task("Taking a picture"):
            camera.start_camera(repl, camera.NO_FLIPS)
            picture = camera.take_picture(repl)
        answer = choose_flips(picture)
        if answer is not None:
            hflip, vflip = answer
            camera.store_flips(repl, camera.Flips(bool(hflip), bool(vflip)))


def _write_model(entry: Entry, port: str, reporter: Reporter) -> None:
    verified = write_flash([entry], port, reporter)
    if not verified:
        raise KpukitError("The model was written, but MaixPy did not answer to read it back. Deploy it again.")


def _install(
    repl: Repl, model: ModelFile, settings: Settings, app: App | None, backups: Path, reporter: Reporter
) -> startup.ExpectedStart:
    """Install the files, and say what the board should then run. The app goes first, as main.py needs it."""
    if app:
        with reporter.task(f"Installing {app.path.name}"):
            install_app(repl, app, backups, reporter)
    with reporter.task("Installing main.py"):
        script = main_py(_with_stored_flips(repl, settings, reporter)).encode()
        startup.install_script(repl, script, backups, reporter)
        startup.disable_overriding_files(repl, reporter)
    model_crc = zlib.crc32(model.data[: model.kmodel.length])
    return startup.ExpectedStart(zlib.crc32(script), settings.address, model_crc, has_app=app is not None)


def _start(repl: Repl, expected: startup.ExpectedStart, reporter: Reporter) -> None:
    with reporter.task("Starting the firmware"):
        startup.start(repl, expected, reporter)


def _with_stored_flips(repl: Repl, settings: Settings, reporter: Reporter) -> Settings:
    if settings.hflip or settings.vflip:
        return settings
    flips = camera.stored_flips(repl)
    if flips.names:
        arguments = " ".join(f"`{name}=True`" for name in flips.names)
        reporter.say(f"Using {arguments}, as `check_camera` found for this board.")
    return replace(settings, hflip=flips.hflip, vflip=flips.vflip)


def _try_self_test(repl: Repl, model: ModelFile, address: int, reporter: Reporter) -> SelfTest | None:
    """Flash has been read back by now, so this judges the simulator, and is no reason to withhold the firmware."""
    try:
        test = self_test(repl, model, address)
    except CallFailed as error:
        reporter.warn(f"The self-test could not run: {error.cause}")
        return None
    if not test.agrees:
        reporter.warn(
            "The KPU's output differs from the simulator's, so the scores from `kpukit eval` may not hold on this "
            "board. Please report this, with the model and the output of `kpukit doctor`."
        )
    return test
