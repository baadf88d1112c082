"""The loop, and what happens when it cannot go on."""

import gc
import sys

import utime
from machine import WDT

from actions import DetailFinder, Pilot, lowest_score
from camera import Camera, grey_strip
from faults import Failure, failure
from identity import running_script
from outputs import Outputs
from protocol import boxes_line, fault_line, hello_line, label_lines, next_sequence, script_line, verdict_line
from screen import Overlay, show_message, start_lcd
from storage import StoredModel, model_place
from vision import Vision

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from kpukit.kmodel.settings import Settings

IDE_STOP = "IDE interrupt"  # the Stop button raises a plain Exception with this text
REPEAT_MS = 1000  # labels and faults are sent again this often, for a reader that joins late


class Firmware:
    def __init__(self, settings: "Settings") -> None:
        self.settings = settings
        self.outputs = Outputs(settings)
        self.sequence = 0
        self.vision = None  # type: Vision | None
        self.watchdog = None  # type: WDT | None

    def start(self) -> Vision:
        settings = self.settings
        self.outputs.idle(self.sequence)
        script = running_script()
        if script:
            self.outputs.send(script_line(script[0], script[1], model_place(settings.address)))
        start_lcd(settings.rotation)
        model = StoredModel(settings.address)
        gc.collect()  # checking the model has filled the heap with pieces of it
        card = model.card
        for label, _ in settings.on:
            if label not in card["labels"]:
                raise failure("bad-rule", label)
        self.pilot = Pilot(card["labels"], card["task"], settings)
        self.finder = DetailFinder(card["crop"])
        self.overlay = Overlay(card["labels"], tuple(card["crop"]))
        self.camera = Camera(settings.hflip, settings.vflip)
        iou = card["iou"] if settings.iou is None else settings.iou
        self.vision = Vision(model, lowest_score(settings, card["threshold"]), iou)
        self.camera.start()
        self.label_lines = label_lines(card["labels"])
        for line in [hello_line(card["task"], card["model_crc"])] + self.label_lines:
            self.outputs.send(line)
        if settings.watchdog:
            self.watchdog = WDT(id=0, timeout=int(settings.watchdog * 1000))
        return self.vision

    def loop(self, vision: Vision) -> "NoReturn":
        last_frame = last_labels = utime.ticks_ms()
        eight_frames_ms = 8 * 33  # a running mean, since single frames keep step with the camera and so jump about
        while True:
            frame = self.camera.take()
            if frame is None:
                self.pilot.forget()
                self.announce(failure("camera-timeout"))
                continue
            seen = vision.see(frame)
            shown = seen[: self.settings.max_boxes]
            status = self.report(frame, seen, shown, vision.detects)
            now = utime.ticks_ms()
            eight_frames_ms += utime.ticks_diff(now, last_frame) - eight_frames_ms // 8
            last_frame = now
            self.overlay.show(frame, shown, "%d fps%s" % (8000 // eight_frames_ms, status))
            if utime.ticks_diff(now, last_labels) >= REPEAT_MS:
                last_labels = now
                self.outputs.send(self.label_lines[0])
                self.label_lines.append(self.label_lines.pop(0))
            if self.watchdog:
                self.watchdog.feed()

    def report(
        self, frame: "Any", seen: "list[tuple[int, ...]]", shown: "list[tuple[int, ...]]", are_boxes: bool
    ) -> str:
        """Send the command, which is the more urgent, and then the frame's line. Gives words for the LCD."""
        status = ""
        if self.settings.on:
            command, target = self.pilot.decide(seen, lambda: self.finder.has_detail(frame, grey_strip))
            self.outputs.command(self.sequence, command, target)
            status = " " + command
        if are_boxes:
            self.outputs.send(boxes_line(self.sequence, len(seen), shown))
        else:
            self.outputs.send(verdict_line(self.sequence, *seen[0]))
        self.sequence = next_sequence(self.sequence)
        return status

    def send_fault(self, fault: Failure) -> None:
        self.outputs.idle(self.sequence)
        self.outputs.send(fault_line(*fault.args))

    def announce(self, fault: Failure) -> None:
        self.outputs.idle(self.sequence)  # before the LCD, which takes its time
        show_message(*fault.args)
        self.outputs.send(fault_line(*fault.args))

    def run_until_fault(self) -> Failure:
        try:
            self.loop(self.start())
        except Failure as fault:
            return fault
        except MemoryError:
            return failure("heap")
        except Exception as error:
            if str(error) == IDE_STOP:
                raise
            sys.print_exception(error)  # type: ignore[attr-defined]
            return failure("error", repr(error))

    def free_kpu(self) -> None:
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
    gc.collect()  # so that what lasts fills the compiler's gaps, and the heap's free end stays whole for pictures
    firmware = Firmware(settings)
    try:
        fault = firmware.run_until_fault()
        firmware.free_kpu()  # which also makes room to draw the message
        firmware.announce(fault)
        while True:  # a watchdog that has started now goes unfed, and restarts the board
            utime.sleep_ms(REPEAT_MS)
            firmware.send_fault(fault)
    finally:
        firmware.stop()
