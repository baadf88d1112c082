"""Each way in which firmware can die is named in words, with its last output, and none of them hangs."""

import pytest

import kpukit
from kpukit.device.images import FirmwareImage
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.emulator.power import Emulator
from kpukit.virtual.halts import SOFT_RESET, WDT_RESET, Crash, Stopped, time_up
from support.bench import DATA, DMAC, SYSCTL, UARTHS, program
from support.real import real


def store(address, value):
    return f"li t0, {address}; li t1, {value}; sw t1, 0(t0);"


def say(text):
    return "".join(store(UARTHS, byte) for byte in text)


def dma(source, target):
    registers = {0x100: source, 0x108: target, 0x110: 99, 0x18: 0x101}
    return "".join(store(DMAC + offset, value) for offset, value in registers.items())


def power_up(source, board=None, **options):
    board = board or SimulatedBoard()
    board.clock.at(1, time_up)
    Emulator(board, FirmwareImage("test.bin", program(source))).run(**options)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (store(0x60001234, 1), "it tried to write near 0x60001000, where there is nothing"),
        ("li t0, 0x40800000; sd t0, -8(t0); la t0, 0x80800000; ld t1, 0(t0)", "tried to read near 0x80800000"),
        ("li t0, -8; ld t1, 0(t0)", "tried to read near 0xfffffffffffff000"),
        ("ld t0, 8(zero); sd t0, 8(zero)", "wrote through a null pointer"),
        ("jr zero", "it jumped to 0x0, where there is no code"),
        ("li t0, 0x61234560; jr t0", "it jumped to 0x61234560, where there is no code"),
        ("li t0, UARTHS; jr t0", "it jumped to 0x38000000, where there is no code"),
        ("la t0, DATA; jr t0", "it ran into 0x80100000, which holds no instruction"),
        ("ecall", "it jumped to 0x0"),  # as it has no handler
        ("ebreak", "breakpoint"),
        (store(0x50240008, 1), "wrote register 0x8 of the SPI slave, at 0x50240008, which the emulator does not model"),
        ("li t0, 0x50430000; lbu t1, 0x7D(t0)", "read register 0x7c of DVP"),
        ("csrr a0, pmpcfg0", "the CPU's register 0x3a0, which the emulator does not model"),
        ("hang: j hang", "waits for ever in an empty loop"),
        (dma(0, DATA), "gave DMA channel 0 the address 0x0, where there is no RAM.*out of memory"),
        (dma(DATA, 0x50210000), "DMA channel 0 waits for request 0, but its peripheral gives 15"),
        (dma(DATA, 0x50280010), "started DMA with register 0x10 of I2C0"),
        (store(0x40800000, 0) * 24, "gave the KPU"),
    ],
)
def test_a_crash_is_named_with_the_last_output(source, words):
    with pytest.raises(Crash, match=words) as crash:
        power_up(say(b"\x1b[0;31mfirst\x1b[0m\r\n\r\nunfinished") + source)
    assert str(crash.value).endswith("\nIts last output:\n  first\n  unfinished")


def test_a_failed_assertion_is_named_though_it_goes_to_no_pin(tmp_path):
    script = tmp_path / "objects.py"
    many_variables = "class A:\n def __init__(self, x):\n  a = b = c = d = e = f = g = h = i = j = x"
    script.write_text(f"import gc\n{many_variables}\ngc.threshold(1)\nA(1)")
    run = kpukit.simulate(script, firmware=real("standard"))
    assert "An assertion failed in its function gc_free: ATB_GET_KIND(block) == AT_HEAD." in run.failure


def test_the_second_core_can_crash_too():
    with pytest.raises(Crash, match=r"null pointer.*The instruction is at 0x8000002c.\nIt had printed nothing"):
        power_up("work: addi t0, t0, 1; j work; .word 0; .word 0; .word 0; second: nop; nop; nop; nop; sw t0, 0(zero)")


def test_a_reset_boots_again_with_its_cause_and_clean_ram():
    source = f"""
        li s0, UARTHS; la s1, DATA; lw t0, 0(s1); sw t0, 0(s0); li t0, 9; sb t0, 0(s1)
        li t0, SYSCTL; lw a0, 0x60(t0); sw a0, 0(s0); addi a0, a0, -2; bnez a0, later
        {store(SYSCTL + 0x30, 1)} j idle
        later: addi a0, a0, -14; bnez a0, idle
        {store(0x50400000, 1)}
        idle: lw t0, 0(s1); j idle
    """
    board, causes = SimulatedBoard(), []
    with pytest.raises(Stopped):
        power_up(source, board, on_reset=lambda reset: causes.append(reset.cause))
    assert causes == [SOFT_RESET, WDT_RESET]
    assert list(board.console.sent) == [0, 2, 0, 16, 0, 4]


def test_an_empty_loop_is_no_crash_while_a_watchdog_will_end_it():
    resets = []
    with pytest.raises(Stopped):
        power_up(store(0x50400004, 7) + store(0x50400000, 1) + "hang: j hang", on_reset=resets.append)
    assert [reset.cause for reset in resets] == [WDT_RESET]
