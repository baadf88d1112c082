"""All that leaves the board for a robot or a PC: serial lines on USB and a header pin, and the command pins."""

from fpioa_manager import fm
from machine import UART
from Maix import GPIO

from actions import NO_TARGET
from protocol import action_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kpukit.kmodel.settings import Settings

FIFO_BYTES = 8  # a UART takes this much without making the writer wait


class Outputs:
    def __init__(self, settings: "Settings") -> None:
        self.settings = settings
        self.uart = None
        if settings.tx_pin is not None:
            fm.register(settings.tx_pin, fm.fpioa.UART1_TX, force=True)
            self.uart = UART(UART.UART1, settings.baud, 8, 0, 0)
        self.pins = []
        for index, pin in enumerate(sorted({pin for _, pin in settings.pins})):
            name = "GPIOHS%d" % index
            fm.register(pin, getattr(fm.fpioa, name), force=True)
            commands = [command for command, its_pin in settings.pins if its_pin == pin]
            self.pins.append((GPIO(getattr(GPIO, name), GPIO.OUT, value=0), commands))

    def send(self, line: str) -> None:
        """Writing blocks, so two ports are fed by turns and drain together, in the time of one."""
        if self.uart is None or self.settings.plain:
            print(line)
            return
        for start in range(0, len(line), FIFO_BYTES):
            piece = line[start : start + FIFO_BYTES]
            print(piece, end="")
            self.uart.write(piece)
        print()
        self.uart.write("\r\n")

    def command(self, sequence: int, command: str, target: "tuple[int, int, int]") -> None:
        for gpio, commands in self.pins:  # lower first, so that two sides of a motor bridge are never on together
            if command not in commands:
                gpio.value(0)
        for gpio, commands in self.pins:
            if command in commands:
                gpio.value(1)
        if self.uart is not None and self.settings.plain:
            self.uart.write(command + "\n")
        self.send(action_line(sequence, command, target))

    def idle(self, sequence: int) -> None:
        if self.settings.on:
            self.command(sequence, self.settings.idle, NO_TARGET)
