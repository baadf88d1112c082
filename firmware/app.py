"""The loop over the camera's frames, and what happens when it cannot go on."""

import gc
import sys

import machine
import utime

from actions import NO_TARGET, DetailFinder, Pilot, lowest_score, steering_target
from apprunner import AppRunner
from camera import BoardCamera, grey_strip
from family import UnknownFirmware
from faults import Failure, failure, is_stop, show_fault
from outputs import BoardOutputs
from protocol import boxes_line, fault_line, hello_line, label_lines, next_sequence, script_line, verdict_line
from screen import Overlay, start_lcd
from storage import StoredModel, model_place, running_script
from tally import Tally, wanted_classes
from vision import Vision

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from actions import Predictions
    from kpukit.device.settings import Settings

REPEAT_MS = 1000  # labels and faults are sent again this often, for a reader that joins late
CAMERA_FRAME_MS = 33
AVERAGED_FRAMES = 8  # for the frame rate, since single frames keep step with the camera and so jump about


class Firmware:
    """The whole program: `start` sets each part up, and `loop` runs them for each frame."""

    def __init__(self, settings: "Settings") -> None:
        self.settings = settings
        self.outputs = BoardOutputs(settings)
        self.sequence = 0  # the frame's number
        self.vision = None  # type: Vision | None
        self.watchdog = None  # type: Any
        self.tally = None  # type: Tally | None
        self.app = None  # type: AppRunner | None
        self.app_is_driving = False  # whether the command in force is the app's

    def start(self) -> Vision:
        """Check and load the model, start the camera, and greet whoever listens. Raises Failure if it cannot."""
        settings = self.settings
        self.outputs.idle(self.sequence)
        script = running_script()
        if script:
            name, crc = script
            self.outputs.send(script_line(name, crc, model_place(settings.address)))
        start_lcd(settings.rotation)
        if settings.app:
            self.app = AppRunner(str(settings.app), self.outputs.send)

        model = StoredModel(settings.address)
        gc.collect()  # checking the model has filled the heap with pieces of it
        card = model.card
        labels = self.labels = card["labels"]
        for label, _ in settings.on:
            if label not in labels:
                raise failure("bad-rule", label)
        wanted = wanted_classes(settings, labels, model.is_detector)
        if settings.track or settings.count_line:
            self.tally = Tally(labels, wanted, settings.count_line)

        threshold = lowest_score(settings, card["threshold"])
        iou = card["iou"] if settings.iou is None else settings.iou
        self.vision = Vision(model, threshold, iou, wanted)
        self.pilot = Pilot(labels, card["task"], settings)
        self.finder = DetailFinder(card["crop"])
        self.overlay = Overlay(labels, tuple(card["crop"]), model.is_detector, settings.count_line)
        self.camera = BoardCamera(settings.hflip, settings.vflip)
        self.vision.load()
        self.camera.start()

        self.label_lines = label_lines(labels)
        self.outputs.send(hello_line(card["task"], card["model_crc"]))
        for line in self.label_lines:
            self.outputs.send(line)
        if self.app:
            self.app.start()
        if settings.watchdog:
            self.watchdog = machine.WDT(id=0, timeout=int(settings.watchdog * 1000))
        return self.vision

    def loop(self, vision: Vision) -> "NoReturn":
        """For each frame: run the model, tell the robot, call the app, send the frame's line, and draw on the LCD."""
        last_frame = last_labels = utime.ticks_ms()
        recent_ms = AVERAGED_FRAMES * CAMERA_FRAME_MS  # about how long the last few frames took together
        tally = self.tally
        app = self.app
        while True:
            self.outputs.use_spare_time(self.camera.due_at())
            frame = self.camera.take()
            if frame is None:
                self.miss_frame()
                continue

            predictions = vision.predict(frame)
            shown = predictions[: self.settings.max_boxes]
            command = self.send_command(frame, predictions)  # first, as it is the most urgent
            if tally:
                tally.update(predictions)
            if app:
                command = self.call_app(app, frame, predictions, command)

            lines = tally.lines(self.sequence, len(shown)) if tally else []
            if vision.is_detector:
                lines.append(boxes_line(self.sequence, len(predictions), shown))
            else:
                class_id, percent = predictions[0]
                lines.append(verdict_line(self.sequence, class_id, percent))
            self.outputs.send_frame(lines)
            self.sequence = next_sequence(self.sequence)

            now = utime.ticks_ms()
            recent_ms -= recent_ms // AVERAGED_FRAMES
            recent_ms += utime.ticks_diff(now, last_frame)
            last_frame = now
            status = "%d fps" % ((AVERAGED_FRAMES * 1000 + recent_ms // 2) // recent_ms)
            if command:
                status += " " + command
            if tally:
                self.overlay.show(frame, shown, status, tally.ids[: len(shown)], tally.totals)
            else:
                self.overlay.show(frame, shown, status)
            if app:
                app.run_helpers()

            if utime.ticks_diff(now, last_labels) >= REPEAT_MS:
                last_labels = now
                self.repeat_labels()
                if app:
                    app.console.end_line()
            if self.watchdog:
                self.watchdog.feed()

    def send_command(self, frame: "Any", predictions: "Predictions") -> "str | None":
        """Tell the robot what the rules say of this frame. Returns the command, or None if none was sent."""
        if not self.settings.on:
            return None
        command, target = self.pilot.decide(predictions, lambda: self.finder.has_detail(frame, grey_strip))
        if self.app_is_driving and not self.pilot.rule_applies():
            return None  # an idle command between each two of the app's would make the motors stutter
        self.outputs.command(self.sequence, command, target)
        return command

    def call_app(self, app: AppRunner, frame: "Any", predictions: "Predictions", sent: "str | None") -> "str | None":
        """Show the app a frame, and obey it unless a rule applies. Returns the command to show on the LCD."""
        command, place = app.show(frame, self.labels, predictions, self.tally)
        self.app_is_driving = command is not None and not self.pilot.rule_applies()
        if command and self.app_is_driving:
            self.outputs.command(self.sequence, command, steering_target([(0, 0) + place]) if place else NO_TARGET)
            return command
        if not sent:
            self.outputs.command(self.sequence, self.settings.idle, NO_TARGET)
        return sent

    def miss_frame(self) -> None:
        """Go on after the camera has timed out."""
        self.pilot.forget()
        if self.tally:
            self.tally.tracker.forget()
        self.announce(failure("camera-timeout"))
        if self.app:
            self.app.run_helpers()

    def repeat_labels(self) -> None:
        """Send one line of labels. If there are several, they take turns."""
        line = self.label_lines.pop(0)
        self.outputs.send(line)
        self.label_lines.append(line)

    def announce(self, fault: Failure) -> None:
        """Stop the robot, and put a new fault on the LCD and the serial ports."""
        self.outputs.idle(self.sequence)  # before the LCD, which takes its time
        show_fault(*fault.args)
        self.outputs.send(fault_line(*fault.args))

    def repeat_fault(self, fault: Failure) -> None:
        """Send the idle command and the fault's line again."""
        self.outputs.use_spare_time(0)  # to hear whether a reader has come or gone
        self.outputs.idle(self.sequence)
        self.outputs.send(fault_line(*fault.args))

    def run_until_fault(self) -> Failure:
        """Run, and return whatever went wrong as a Failure. Ctrl-C and the IDE's Stop are raised, not returned."""
        try:
            self.loop(self.start())
        except Failure as fault:
            return fault
        except UnknownFirmware:
            return failure("unknown-firmware")
        except MemoryError:
            return failure("heap")
        except Exception as error:
            if is_stop(error):
                raise
            sys.print_exception(error)  # type: ignore[attr-defined]
            return failure("error", repr(error))

    def close_app(self) -> "Failure | None":
        """Stop the robot, and only then let the app finish, which may take time. Returns any fault of the app's."""
        fault = None
        while self.app:
            self.outputs.idle(self.sequence)
            try:
                self.app.close()
                self.app = None
            except Failure as error:
                fault = fault or error
        return fault

    def free_kpu(self) -> None:
        """Unload the model, if one was loaded."""
        if self.vision:
            self.vision.close()

    def stop(self) -> None:
        """Leave the robot idle, the KPU free and the watchdog off, though tools send Ctrl-C again and again."""
        while True:
            try:
                if self.watchdog:
                    self.watchdog.stop()
                fault = self.close_app()
                self.free_kpu()
                if fault:
                    self.announce(fault)
                self.outputs.idle(self.sequence)
                self.outputs.close()
                return
            except KeyboardInterrupt:
                pass


def main(settings: "Settings") -> None:
    """Run until stopped. After a fault, keep the robot idle and repeat the fault."""
    gc.collect()  # so that what lasts fills the compiler's gaps, and the heap's free end stays whole for pictures
    firmware = Firmware(settings)
    try:
        fault = firmware.run_until_fault()
        firmware.close_app()  # a second fault would only hide the first
        firmware.free_kpu()  # which also makes room to draw the message
        firmware.announce(fault)
        while True:  # a watchdog that has started now goes unfed, and restarts the board
            utime.sleep_ms(REPEAT_MS)
            firmware.repeat_fault(fault)
    finally:
        firmware.stop()
