"""The simulated Maixduino with an interpreter in it, and so with a way to run a script."""

import gc

from kpukit.virtual.halts import Crash, HostFailure, Reset, ScriptEnd, Stopped, on_board, time_up
from kpukit.virtual.maixpy.interpreter import Interpreter
from kpukit.virtual.maixpy.printing import format_exception, script_frames
from kpukit.virtual.maixpy.state import BoardState

_DEADLINE = "deadline"  # the owner of a run's alarm


class Board(BoardState):
    """A board that runs MaixPy scripts, with all the rights of this process. Its arguments are `BoardState`'s.

    Attributes:
        interpreter: The built-in names and the import system.
        globals: The variables of the script or the prompt.
    """

    def reset(self) -> None:
        """Forget all that RAM and the chip's registers held. It runs neither boot.py nor main.py."""
        super().reset()
        self.interpreter = Interpreter(self)
        self.globals = self.interpreter.new_globals()

    def run(
        self,
        source: str | bytes,
        name: str = "<stdin>",
        *,
        fresh: bool = False,
        echo: bool = False,
        seconds: float | None = None,
    ) -> ScriptEnd:
        """Run a script. Globals last from run to run.

        Args:
            source: The script's text.
            name: Its file's name, for tracebacks.
            fresh: Start with new globals, as the IDE's Run does.
            echo: Print the value of an expression, as the prompt does.
            seconds: The most board time that it may take.

        Returns:
            How it ended, whatever it did.

        Raises:
            Exception: Any error of the PC's during the run, such as an unreadable picture.
        """
        if fresh:
            self.globals = self.interpreter.new_globals()
            gc.collect()  # so that the board's next collection finds what only the old globals held
        if seconds is not None:
            self.clock.set_alarm(_DEADLINE, seconds, time_up)
        with on_board():
            end = self._execute(source, name, echo)
            self.screen.flush()
        return end

    def _execute(self, source: str | bytes, name: str, echo: bool) -> ScriptEnd:
        self._running = True
        try:
            self.interpreter.execute(source, name, self.globals, echo)
        except HostFailure:
            raise
        except Stopped as stop:
            return ScriptEnd("stopped", str(stop))
        except Reset as reset:
            self.reset_cause = reset.cause
            return ScriptEnd("reset", str(reset))
        except Crash as crash:
            return ScriptEnd("fault", f"{crash}\n{script_frames(crash)}")
        except SystemExit:
            return ScriptEnd("finished")  # nothing outside a board can tell the two apart
        except BaseException as error:
            text = format_exception(error)
            # Without its traceback, the error no longer keeps the script's variables alive.
            return ScriptEnd("error", text, error.with_traceback(None))
        finally:
            self._running = False
            self.clock.cancel_alarm(_DEADLINE)
            self.clock.forget_interrupt()
        return ScriptEnd("finished")
