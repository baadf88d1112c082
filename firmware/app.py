"""The loop over the camera's frames, and what happens when it cannot go on."""

import gc
import sys

import machine
import utime

from actions import DetailFinder, Pilot, lowest_score
from camera import BoardCamera, grey_strip
from family import UnknownFirmware
from faults import Failure, failure, show_fault
from outputs import BoardOutputs
from protocol import boxes_line, fault_line, hello_line, label_lines, next_sequence, script_line, verdict_line
from screen import Overlay, start_lcd
from storage import StoredModel, model_place, running_script
from vision import Vision

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from actions import Predictions
    from kpukit.device.settings import Settings

IDE_STOP = "IDE interrupt"  # the Stop button raises a plain Exception with this text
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

    def start(self) -> Vision:
        """Check and load the model, start the camera, and greet whoever listens. Raises Failure if it cannot."""
        settings = self.settings
        self.outputs.idle(self.sequence)
        script = running_script()
        if script:
            name, crc = script
            self.outputs.send(script_line(name, crc, model_place(settings.address)))
        start_lcd(settings.rotation)

        model = StoredModel(settings.address)
        gc.collect()  # checking the model has filled the heap with pieces of it
        card = model.card
        labels = card["labels"]
        for label, _ in settings.on:
            if label not in labels:
                raise failure("bad-rule", label)

        threshold = lowest_score(settings, card["threshold"])
        iou = card["iou"] if settings.iou is None else settings.iou
        self.vision = Vision(model, threshold, iou)
        self.pilot = Pilot(labels, card["task"], settings)
        self.finder = DetailFinder(card["crop"])
        self.overlay = Overlay(labels, tuple(card["crop"]), model.is_detector)
        self.camera = BoardCamera(settings.hflip, settings.vflip)
        self.vision.load()
        self.camera.start()

        self.label_lines = label_lines(labels)
        self.outputs.send(hello_line(card["task"], card["model_crc"]))
        for line in self.label_lines:
            self.outputs.send(line)
        if settings.watchdog:
            self.watchdog = machine.WDT(id=0, timeout=int(settings.watchdog * 1000))
        return self.vision

    def loop(self, vision: Vision) -> "NoReturn":
        """For each frame: run the model, tell the robot, send the frame's line, and draw on the LCD."""
        last_frame = last_labels = utime.ticks_ms()
        recent_ms = AVERAGED_FRAMES * CAMERA_FRAME_MS  # about how long the last few frames took together
        while True:
            frame = self.camera.take()
            if frame is None:
                self.pilot.forget()
                self.announce(failure("camera-timeout"))
                continue

            predictions = vision.predict(frame)
            shown = predictions[: self.settings.max_boxes]
            command = self.send_command(frame, predictions)  # first, as it is the most urgent
            if vision.is_detector:
                self.outputs.send(boxes_line(self.sequence, len(predictions), shown))
            else:
                class_id, percent = predictions[0]
                self.outputs.send(verdict_line(self.sequence, class_id, percent))
            self.sequence = next_sequence(self.sequence)

            now = utime.ticks_ms()
            recent_ms -= recent_ms // AVERAGED_FRAMES
            recent_ms += utime.ticks_diff(now, last_frame)
            last_frame = now
            status = "%d fps" % (AVERAGED_FRAMES * 1000 // recent_ms)
            if command:
                status += " " + command
            self.overlay.show(frame, shown, status)

            if utime.ticks_diff(now, last_labels) >= REPEAT_MS:
                last_labels = now
                self.repeat_labels()
            if self.watchdog:
                self.watchdog.feed()

    def send_command(self, frame: "Any", predictions: "Predictions") -> "str | None":
        """Tell the robot what to do in this frame. Returns the command, or None if no label has one."""
        if not self.settings.on:
            return None
        command, target = self.pilot.decide(predictions, lambda: self.finder.has_detail(frame, grey_strip))
        self.outputs.command(self.sequence, command, target)
        return command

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
            if str(error) == IDE_STOP:
                raise
            sys.print_exception(error)  # type: ignore[attr-defined]
            return failure("error", repr(error))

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
                self.free_kpu()
                self.outputs.idle(self.sequence)
                return
            except KeyboardInterrupt:
                pass


def main(settings: "Settings") -> None:
    """Run until stopped. After a fault, keep the robot idle and repeat the fault."""
    gc.collect()  # so that what lasts fills the compiler's gaps, and the heap's free end stays whole for pictures
    firmware = Firmware(settings)
    try:
        fault = firmware.run_until_fault()
        firmware.free_kpu()  # which also makes room to draw the message
        firmware.announce(fault)
        while True:  # a watchdog that has started now goes unfed, and restarts the board
            utime.sleep_ms(REPEAT_MS)
            firmware.repeat_fault(fault)
    finally:
        firmware.stop()
