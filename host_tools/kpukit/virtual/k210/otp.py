"""The one-time programmable memory, from which `machine.unique_id()` and locked models take the chip's serial number.

It follows otp.c and manufacture_data.c, which are in CanMV's copy of the SDK. Every emulated chip has the same serial
number, which is made up. The rest is blank, and cannot be programmed.
"""

from kpukit.virtual.halts import Crash
from kpukit.virtual.k210.bus import Bus, Peripheral, Register

OTP_BASE = 0x50420000
MANUFACTURE_DATA = b"kpukit's emulated Kendryte K210."
_MANUFACTURE_DATA_ADDRESS = 0x3D90
_READ_MODE = 0
_CPU_CONTROL_WORDS = 13  # from `otp_cpu_ctrl` to `otp_dat_cpu`, which `otp_init` puts at rest


class Otp(Peripheral):
    """The driver gives the address of a byte's first bit, and the byte is ready at once."""

    otp_ceb = Register(0x00, 1)
    otp_test_mode = Register(0x04)
    otp_mode = Register(0x08)
    gb_otp_en = Register(0x0C)
    test_step = Register(0x18)
    otp_last_dat = Register(0x20)
    otp_data = Register(0x24)
    otp_pwr_mode = Register(0x28)
    otp_apb_adr = Register(0x30)
    data_acp_flag = Register(0x38)
    otp_adr_in_flag = Register(0x3C, 1)
    otp_thershold = Register(0x44)
    otp_cle = Register(0x58)
    data_blk_ctrl = Register(0x5C)
    otp_wrg_adr_flag = Register(0x60)
    otp_status = Register(0x68)
    otp_cpu_ctrl = Register(0x78, words=_CPU_CONTROL_WORDS)
    otp_data_rdy = Register(0xAC, 1)
    block_flag = Register(0xB0, words=2)
    reg_flag = Register(0xB8, words=2)

    def __init__(self, bus: Bus) -> None:
        super().__init__(bus, "the one-time programmable memory (OTP)", OTP_BASE)

    def write_otp_ceb(self, is_disabled: int) -> None:
        """A 0 begins what `otp_mode` has chosen."""
        if not is_disabled and self.otp_mode != _READ_MODE:
            raise Crash(
                "The firmware began to program the chip's one-time programmable memory (OTP), which the emulator "
                "does not model. On a board, that can never be undone."
            )

    def read_otp_data(self) -> int:
        """The byte at the address that was given last."""
        place = self.otp_apb_adr // 8 - _MANUFACTURE_DATA_ADDRESS
        return MANUFACTURE_DATA[place] if 0 <= place < len(MANUFACTURE_DATA) else 0
