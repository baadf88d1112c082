"""`Maix.GPIO`, `Maix.FPIOA` and `fpioa_manager`."""

from typing import Any

from kpukit.virtual.maixpy.arguments import integer, os_error
from kpukit.virtual.maixpy.binding import Device, Members, Part, Unsimulated, numbered, wired
from kpukit.virtual.maixpy.state import BoardState
from kpukit.virtual.pins import FUNCTIONS, PIN_COUNT, UNCONNECTED

_GPIOS = [name for name in FUNCTIONS if name.startswith("GPIO")]


def manager_members(board: BoardState) -> Members:
    """What `import fpioa_manager` gives."""
    return {"fm": PinManager(board), "FPIOA": wired(FPIOA, board)}


class FPIOA(Device):
    """MaixPy's `Maix.FPIOA`, which has a constant for each function that a pin can be given."""

    vars().update(numbered(FUNCTIONS))
    help = Unsimulated("FPIOA.help")

    def set_function(
        self, pin: int = 0, func: int = 0, set_sl: int = -1, set_st: int = -1, set_io_driving: int = -1
    ) -> bool:
        if not 0 <= integer(pin) <= PIN_COUNT:
            raise ValueError("Don't have this Pin")
        if pin == PIN_COUNT:  # passes the firmware's check, and fails in the driver
            raise os_error("EIO")
        self._board.pins.connect(pin, _function_name(func))
        return True

    def get_Pin_num(self, func: int = 0) -> int | None:
        pin = self._board.pins.carrying(_function_name(func))
        return pin.number if pin else None


class GPIO(Device):
    """MaixPy's `Maix.GPIO`, which has a constant for each GPIO. A pull is one of the modes."""

    vars().update(numbered(_GPIOS))
    IN, PULL_DOWN, PULL_UP, OUT, PULL_NONE = 0, 1, 2, 3, -1
    IRQ_NONE, IRQ_FALLING, IRQ_RISING, IRQ_BOTH = range(4)
    WAKEUP_NOT_SUPPORT = 0

    def __init__(self, number: int, /, *settings: Any, **options: Any) -> None:
        if not 0 <= integer(number) < len(_GPIOS):
            raise ValueError("invalid pin")
        self._function = _GPIOS[number]
        self._state = self._board.pins.gpios[self._function]
        self.init(*settings, **options)

    def init(self, mode: int | None = None, pull: int | None = None, *, value: object = None) -> None:
        if mode is None:
            return
        if pull not in (None, self.PULL_NONE):
            if mode == self.OUT:
                raise ValueError("When this pin is in output mode, it is not allowed to pull up and down.")
            if pull not in (self.PULL_UP, self.PULL_DOWN):
                raise ValueError("this mode not support.")
            mode = pull
        if not self._board.pins.carrying(self._function):
            self._board.note(f"{self._function} is set up while it is on no pin. Map it with fm.register first.")
        self.mode(mode)
        if value is not None:
            self.value(value)

    def mode(self, mode: int = -1) -> int | None:
        if integer(mode) == -1:
            return self._state.mode
        if not self.IN <= mode <= self.OUT:
            raise ValueError("arg error")
        self._state.mode = mode
        self._state.pull = 1 if mode == self.PULL_UP else 0
        return self.value(self._state.latch)

    def value(self, *level: object) -> int | None:
        if not level:
            return self._board.pins.read(self._function)
        state = self._state
        state.latch = int(bool(*level))
        signal = state.latch if state.mode == self.OUT else None
        self._board.pins.put(self._function, signal)
        return None

    __call__ = value

    def irq(self, handler: Any = None, trigger: int = IRQ_BOTH, wake: int | None = None, priority: int = 7) -> None:
        if wake:
            raise ValueError("This platform does not support interrupt wakeup")
        if not self._function.startswith("GPIOHS"):
            self._board.note(f"{self._function}.irq does nothing, on the board too. Use a GPIOHS.")
            return

        def on_edge(level: int) -> None:
            edge = self.IRQ_RISING if level else self.IRQ_FALLING
            if handler and trigger & edge:
                self._board.schedule(handler, self)

        self._state.on_edge = on_edge

    def disirq(self) -> None:
        self._state.on_edge = None


class PinManager(Part):
    """MaixPy's `fpioa_manager.fm`."""

    help = Unsimulated("fm.help")

    def __init__(self, board: BoardState) -> None:
        super().__init__(board)
        self.fpioa = wired(FPIOA, board)()

    def get_pin_by_function(self, function: int) -> int | None:
        return self.fpioa.get_Pin_num(function)

    def register(self, pin: int, function: int, force: bool = True) -> None:
        holder = self.get_pin_by_function(function)
        if holder is not None and holder != pin:
            warning = f"[Warning] function is used by {self.str_function(function)}(pin:{holder})"
            if not force:
                raise Exception(warning)
            self._board.print(warning + "\n")
        self.fpioa.set_function(pin, function)

    def unregister(self, pin: int) -> None:
        self.fpioa.set_function(pin, FUNCTIONS.index(UNCONNECTED))

    def str_function(self, function: int) -> str:
        name = _function_name(function)
        return f"fm.fpioa.{name}" if name in _GPIOS else "unknown"

    def get_gpio_used(self) -> list[tuple[str, int | None]]:
        functions = map(FUNCTIONS.index, _GPIOS)
        return [(self.str_function(each), self.get_pin_by_function(each)) for each in functions]


def _function_name(number: int) -> str:
    if not 0 <= integer(number) < len(FUNCTIONS):
        raise ValueError("This function is invalid")
    return FUNCTIONS[number]
