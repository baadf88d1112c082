"""Lets a core sleep while a script only waits for a pin, as in `while button.value(): pass`.

A turn of such a loop is too long for `idle.SpinFinder` to step through, and a script that counts its turns must not be
slowed down. So the proof is that two reads of the pins find the core's registers and all of RAM just the same.
"""

from kpukit.virtual.k210.bus import Bus

_LONGEST_TURN_SECONDS = 30e-6  # a loop that takes longer costs little, or sleeps by itself
_SECONDS_BEFORE_A_PROOF = 0.02
_PROOF_LASTS_SECONDS = 0.2
_READS_IN_A_PROOF = 140  # MicroPython counts to 32 before it lets another thread run, and a turn may read several pins
_NAP_SECONDS = 0.001  # so a timeout in such a loop may come this much late


class PinWait:
    """Watches the reads of one block of GPIO."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._levels: int | None = None
        self._resumed_at = 0.0  # after the last read, and any nap that followed it
        self._next_proof_at = 0.0
        self._is_proven = False
        self._registers: list[int] = []  # at the start of a proof that is under way
        self._ram = b""
        self._reads_left = 0

    def forget(self) -> None:
        """The script has done something other than wait."""
        self._levels = None

    def on_read(self, levels: int) -> None:
        """The running core has read these levels. It naps if it is known to do nothing else."""
        clock = self._bus.clock
        now = clock.now
        is_quick = now - self._resumed_at < _LONGEST_TURN_SECONDS
        self._resumed_at = now
        if levels != self._levels:
            self._levels = levels
            self._conclude(False)
        elif now >= self._next_proof_at and (is_quick or self._reads_left):
            self._prove()
        elif self._is_proven and is_quick:
            self._resumed_at = max(now, min(now + _NAP_SECONDS, clock.next_alarm_time))  # an alarm may change a pin
            self._bus.core.doze(self._resumed_at)

    def _prove(self) -> None:
        registers = self._bus.core.engine.registers()
        ram = self._bus.memory.ram
        if not self._reads_left:
            self._registers, self._ram = registers, ram.tobytes()
            self._reads_left = _READS_IN_A_PROOF
            return
        self._reads_left -= 1
        is_same = registers == self._registers and ram.obj == self._ram  # whose bytearray compares far faster
        if is_same or not self._reads_left:
            self._conclude(is_same)

    def _conclude(self, only_waits: bool) -> None:
        self._is_proven = only_waits
        self._next_proof_at = self._bus.clock.now + (_PROOF_LASTS_SECONDS if only_waits else _SECONDS_BEFORE_A_PROOF)
        self._reads_left = 0
        self._ram = b""
