"""The cores: counting, machine mode, interrupts, and the loops that they sleep through."""

import struct

import pytest

from kpukit.virtual.halts import SOFT_RESET, Reset
from kpukit.virtual.k210.engine import EXECUTE, PC, READ, RiscvEngine
from support.bench import CLINT, DATA, HZ, PLIC, SYSCTL
from support.riscv import assemble

RAM = 0x80000000
SOFTWARE, TIMER, EXTERNAL = (1 << 63 | cause for cause in (3, 7, 11))
MTIMECMP, MTIME = CLINT + 0x4000, CLINT + 0xBFF8
# A timer interrupt after TICKS of the CLINT's, whose handler is at `handler`.
SET_TIMER = f"""
    la t0, handler; csrw mtvec, t0
    li t0, {MTIMECMP}; li t1, TICKS; sd t1, 0(t0)
    li t0, 0x80; csrs mie, t0; csrsi mstatus, 8
"""


@pytest.fixture
def engine(closing_stack):
    """Counts in a0, and reads a register at 0x1000 after each fourth count. The read calls `engine.on_read`."""
    made = RiscvEngine(on_exception=lambda cause: None)
    closing_stack.callback(made.close)
    code = assemble("top: lui t0, 1" + "; addi a0, a0, 1" * 4 + "; lw a1, 0(t0); j top")
    made.map_memory(RAM, memoryview(bytearray(code.ljust(4096, b"\0"))), READ | EXECUTE)
    made.on_read = lambda: 0
    made.map_registers(range(0x1000, 0x2000), {}, lambda address: made.on_read(), lambda *_: None)
    made.set(PC, RAM)
    return made


def test_the_engine_runs_exactly_as_many_instructions_as_asked(engine):
    total = 0
    for count in (1, 1, 2, 3, 7, 100, 7001):
        assert engine.run(count) == count
        total += count
        turns, rest = divmod(total, 7)
        assert (engine.get(PC), engine.get(10)) == (RAM + 4 * rest, 4 * turns + min(max(rest - 1, 0), 4))


def test_a_callback_sees_the_count_and_can_pause_after_its_instruction(engine):
    counts = []

    def pause_the_third_time():
        counts.append(engine.executed)
        if len(counts) == 3:
            engine.pause()
        return 77

    engine.on_read = pause_the_third_time
    assert engine.run(1000) == 20
    assert counts == [6, 13, 20]
    assert engine.registers()[10:12] == [12, 77]
    assert engine.get(PC) == RAM + 24


def test_a_callbacks_exception_comes_out_of_the_run(engine):
    engine.on_read = lambda: 1 // 0
    with pytest.raises(ZeroDivisionError):
        engine.run(1000)
    assert engine.get(10) == 4


def test_an_instruction_takes_one_cycle(start):
    chip = start("""
        csrr s0, mcycle
        li t0, 100000; work: addi t0, t0, -1; bnez t0, work
        csrr a0, mcycle; sub a0, a0, s0; jal ra, report
    """)
    assert chip.reports(1) == [2 + 200_000 + 1]
    assert chip.times[0] * HZ == pytest.approx(200_003, abs=15)


def test_the_cpu_follows_the_pll(start):
    chip = start("""
        li t0, SYSCTL; li t1, 0x249; sw t1, 0x20(t0)
        li t0, 40000; settle: addi t0, t0, -1; bnez t0, settle
        jal ra, report
        li t0, 195000; work: addi t0, t0, -1; bnez t0, work
        jal ra, report
    """)
    chip.reports(2)
    assert chip.times[1] - chip.times[0] == pytest.approx(0.001, rel=1e-3)  # at 390 MHz


def test_csrs_are_written_set_and_cleared(start):
    chip = start("""
        li t0, -16; csrw mscratch, t0
        csrrsi a0, mscratch, 3; jal ra, report
        li t0, 0x71; csrrc a0, mscratch, t0; jal ra, report
        li a0, 9; csrrw a0, mscratch, a0; jal ra, report
        csrr a0, mscratch; jal ra, report
        li t0, -1; csrw mip, t0; csrr a0, mip; jal ra, report
    """)
    assert chip.reports(5) == [2**64 - 16, 2**64 - 13, 2**64 - 126, 9, 0]


def test_a_system_call_traps_and_returns(start):
    chip = start("""
        la t0, handler; csrw mtvec, t0; csrsi mstatus, 8
        la s0, call
        call: ecall
        csrr a0, mstatus; andi a0, a0, 0x88; jal ra, report; j stop
        handler:
        csrr a0, mcause; jal ra, report
        csrr a0, mstatus; jal ra, report
        csrr t0, mepc; sub a0, t0, s0; jal ra, report
        addi t0, t0, 4; csrw mepc, t0; mret
    """)
    assert chip.reports(4) == [11, 0x1880, 0, 0x88]


def test_each_core_has_its_number_and_still_reads_the_true_code(start):
    chip = start("""
        second:
        read: csrr a0, mhartid; jal ra, report
        la t0, read; lwu a0, 0(t0); jal ra, report
    """)
    chip.run_for(0.001)
    code = int.from_bytes(assemble("csrr a0, mhartid"), "little")
    assert chip.values == [0, code, 1, code]


def test_both_cores_share_ram_at_both_of_its_addresses(start):
    chip = start("""
        la s0, DATA; li t0, 20; sw t0, 0(s0)
        answer: lw a0, 4(s0); beqz a0, answer
        jal ra, report; j stop
        second: li s0, 0x40100000
        question: lw t0, 0(s0); beqz t0, question
        addi t0, t0, 22; sw t0, 4(s0)
    """)
    assert chip.reports(1, seconds=0.01) == [42]


def test_one_core_wakes_the_other_by_a_software_interrupt(start):
    chip = start("""
        li t0, 50000; work: addi t0, t0, -1; bnez t0, work
        li t0, CLINT; li t1, 1; sw t1, 4(t0); j stop
        second: csrsi mie, 8; wfi
        csrr a0, mip; jal ra, report
        la t0, handler; csrw mtvec, t0; csrsi mstatus, 8
        j stop
        handler: csrr a0, mcause; jal ra, report
        li t0, CLINT; sw zero, 4(t0); csrr a0, mip; jal ra, report; mret
    """)
    assert chip.reports(3) == [8, SOFTWARE, 0]
    assert chip.times[0] * HZ == pytest.approx(100_000, abs=40_000)  # the cores take turns
    assert chip.chip.cores[1].instructions < 100


@pytest.mark.parametrize("waiting", ["wfi", "addi s1, s1, 1", "la t0, DATA; lw t0, 0(t0)"])
def test_the_timer_interrupts_on_time_whatever_the_core_does(start, waiting):
    source = f"""
        {SET_TIMER}
        wait: {waiting}; j wait
        handler: csrr a0, mcause; jal ra, report
        li t0, {MTIME}; ld a0, 0(t0); jal ra, report
    """
    chip = start(source, {"TICKS": 26_000})
    assert chip.reports(2) == [TIMER, 26_000]
    assert chip.times[0] == pytest.approx(0.05, abs=3e-6)


def test_external_interrupts_come_before_software_and_those_before_the_timer(start):
    source = f"""
        li t0, PLIC; li t1, 1; sw t1, 132(t0)
        li t0, {PLIC + 0x2004}; li t1, 2; sw t1, 0(t0)
        li s0, UARTHS; sw t1, 0x10(s0)
        li t0, CLINT; li t1, 1; sw t1, 0(t0)
        li t0, {MTIMECMP}; sd zero, 0(t0)
        li s1, 0x888; all: csrr t0, mip; bne t0, s1, all
        la t0, handler; csrw mtvec, t0; csrw mie, s1; csrsi mstatus, 8; j stop
        handler: csrr a0, mcause; jal ra, report
        li t0, 1; sll t0, t0, a0; csrrc zero, mie, t0; mret
    """
    chip = start(source)
    chip.board.console.feed(b"x")
    assert chip.reports(3) == [EXTERNAL, SOFTWARE, TIMER]


def test_the_plic_gives_the_most_urgent_source_and_hides_it_until_it_is_complete(chip):
    threshold, claim = PLIC + 0x200000, PLIC + 0x200004
    for channel in range(4):  # which are sources 27 to 30
        chip[0x50000180 + 0x100 * channel] = 2
        chip.start_dma(channel, DATA, DATA + 4, 1)
    assert chip.interrupts() == {27, 28, 29, 30}
    chip.write(PLIC, {4 * 27: 1, 4 * 28: 3, 4 * 29: 3, 4 * 30: 7})
    assert chip[claim] == 0
    chip[PLIC + 0x2000] = 0b111 << 27
    chip[threshold] = 1
    assert [chip[claim] for _ in range(3)] == [28, 29, 0]
    chip[threshold] = 0
    assert chip[claim] == 27
    assert chip.interrupts() == {30}
    chip[0x50000298] = 2
    chip[claim] = 28
    chip[claim] = 29  # whose line is still high
    assert chip.interrupts() == {29, 30}
    assert chip[claim + 0x2000] == 0
    chip[PLIC + 0x2100] = 1 << 30
    assert chip[claim + 0x2000] == 30


def test_a_handler_that_never_lowers_its_line_costs_little(start):
    chip = start(f"""
        li t0, PLIC; li t1, 1; sw t1, 132(t0)
        li t0, {PLIC + 0x2004}; li t1, 2; sw t1, 0(t0)
        li t0, UARTHS; sw t1, 0x10(t0)
        li s0, {PLIC + 0x200004}; la t0, handler; csrw mtvec, t0; li t0, 0x800; csrw mie, t0; csrsi mstatus, 8; j stop
        handler: lw t0, 0(s0); sw t0, 0(s0); mret
    """)
    chip.board.console.feed(b"x")
    chip.run_for(0.5)
    assert 300 < chip.chip.cores[0].instructions < 2000


def test_a_spin_on_a_flag_is_slept_through_until_the_flag_changes(start):
    chip = start("""
        la s0, DATA; addi sp, s0, 64
        spin: jal ra, look; beqz a0, spin
        jal ra, report; j stop
        look: c.sdsp ra, 8(sp); c.lw a0, 4(s0); c.ldsp ra, 8(sp); ret
    """)
    chip.clock.at(30, lambda: chip.put(DATA + 4, b"\x07"))
    assert chip.reports(1, seconds=31) == [7]
    assert chip.times[0] == pytest.approx(30, abs=1e-5)
    assert chip.chip.cores[0].instructions < 400_000


def test_a_spin_that_allows_interrupts_only_now_and_then_still_takes_them(start):
    source = f"""
        {SET_TIMER}
        la s0, DATA
        idle: csrci mstatus, 8; lw t0, 0(s0); nop; nop; nop; csrsi mstatus, 8; j idle
        handler: jal ra, report
    """
    chip = start(source, {"TICKS": 520_000})
    chip.reports(1, seconds=2)
    assert chip.times[0] == pytest.approx(1, abs=1e-5)
    assert chip.chip.cores[0].instructions < 400_000


@pytest.mark.parametrize(
    "count_once",
    [
        "lw t0, 0(s0); addi t0, t0, 1; sw t0, 0(s0); sltu t1, t0, s1; li t0, 0",
        "amoadd.w zero, s2, (s0); lw t1, 0(s0); sltu t1, t1, s1",
        "lbu t0, 0(s0); sb t0, 0(s0); lw t1, 0(s0); addi t1, t1, 1; sw t1, 0(s0); sltu t1, t1, s1; li t0, 0",
        "sw zero, 8(s0); lw t1, 0(s0); addi t1, t1, 1; sw t1, 0(s0); sltu t1, t1, s1",
    ],
)
def test_a_loop_that_counts_in_memory_is_never_taken_for_a_spin(start, count_once):
    """Its registers are the same at every turn."""
    chip = start(f"""
        la s0, DATA; li s1, 100000; li s2, 1
        count: {count_once}; {"nop; " * 9} bnez t1, count
        lw a0, 0(s0); jal ra, report
    """)
    assert chip.reports(1) == [100_000]
    assert chip.chip.cores[0].instructions == pytest.approx(chip.times[0] * HZ, abs=2)


def test_a_loop_that_counts_in_a_float_register_is_never_taken_for_a_spin(start):
    add_f1_to_f0, f0_is_below_f2 = ".word 0x02107053", ".word 0xA2201353"  # fadd.d f0, f0, f1 and flt.d t1, f0, f2
    chip = start(f"""
        la s0, DATA; fld f1, 0(s0); fld f2, 8(s0)
        count: {add_f1_to_f0}; {f0_is_below_f2}; bnez t1, count
        fsd f0, 0(s0); jal ra, report
    """)
    chip.put(DATA, struct.pack("<dd", 1, 200_000))
    chip.reports(1)
    assert struct.unpack("<d", chip.ram(DATA, 8)) == (200_000,)


def test_a_loop_that_writes_a_register_is_never_taken_for_a_spin(start):
    chip = start(f"li s0, UARTHS; li t0, 42; send: sw t0, 0(s0); {'nop; ' * 98} j send")
    chip.run_for(0.02)
    assert len(chip.board.console.sent) == pytest.approx(0.02 * HZ / 100, rel=0.11)


@pytest.mark.parametrize("turns", [1, 2, 13_334, 50_000_000])
def test_a_countdown_of_nops_takes_its_true_time_and_few_instructions(start, turns):
    chip = start(f"""
        li a5, {turns}; csrr s0, mcycle
        delay: c.nop; c.addiw a5, -1; c.bnez a5, delay
        csrr a0, mcycle; sub a0, a0, s0; jal ra, report
    """)
    assert chip.reports(1, seconds=10) == [pytest.approx(3 * turns + 1, abs=3)]
    assert chip.chip.cores[0].instructions < 50_000


@pytest.mark.parametrize("padding", range(3))
def test_a_countdown_ends_wherever_a_run_has_left_it(start, padding):
    chip = start(f"{'nop;' * padding} li a5, 1000000; delay: c.nop; c.addiw a5, -1; c.bnez a5, delay; jal ra, report")
    chip.reports(1)
    assert chip.times[0] * HZ == pytest.approx(3_000_000, abs=20)


def test_an_interrupt_does_not_cut_a_countdown_short(start):
    source = f"""
        {SET_TIMER}
        li a5, 2600000; delay: c.nop; c.addiw a5, -1; c.bnez a5, delay
        jal ra, report; j stop
        handler: jal ra, report; csrw mie, zero; mret
    """
    chip = start(source, {"TICKS": 26_000})
    chip.reports(2)
    assert chip.times == pytest.approx([0.05, 0.3], abs=1e-5)


@pytest.mark.parametrize(("seconds", "late"), [(0.000_35, 0.0001), (0.0425, 0.001), (3.3, 0.033)])
def test_a_delay_on_the_cycle_counter_is_napped_through(start, seconds, late):
    chip = start(f"li s0, {int(seconds * HZ)}; delay: csrr t0, mcycle; bltu t0, s0, delay; jal ra, report")
    chip.reports(1, seconds=4)
    assert seconds <= chip.times[0] <= seconds + late
    assert chip.chip.cores[0].instructions < 5000


def test_work_between_distant_looks_at_the_clock_is_not_napped_through(start):
    chip = start("""
        li s0, 260000
        frame: li t0, 3500; work: addi t0, t0, -1; bnez t0, work
        addi a0, a0, 1; csrr t0, mcycle; bltu t0, s0, frame
        jal ra, report
    """)
    assert chip.reports(1) == [260_000 // 7005 + 1]


def test_a_soft_reset(start):
    chip = start(f"li t0, {SYSCTL + 0x30}; li t1, 1; sw t1, 0(t0); hang: j hang")
    with pytest.raises(Reset, match=r"machine.reset\(\)") as reset:
        chip.run_for(1)
    assert reset.value.cause == SOFT_RESET


def test_two_runs_are_the_same_to_the_cycle(start):
    source = f"""
        {SET_TIMER}
        la s0, DATA
        watch: lw t0, 0(s0); beq t0, s1, watch
        mv s1, t0; j watch
        handler: mv a0, s1; jal ra, report
        li t2, {MTIMECMP}; ld t3, 0(t2); addi t3, t3, 1777; sd t3, 0(t2); mret
        second: la s0, DATA
        count: addi t0, t0, 1; sw t0, 0(s0); j count
    """
    first, second = (start(source, {"TICKS": 100}) for _ in range(2))
    assert first.reports(20) == second.reports(20)
    assert first.times == second.times
    assert len(set(first.values)) == 20


def test_no_page_of_ram_is_looked_up_twice(start, monkeypatch):
    """Each look-up is a call to Python. With Unicorn's own small TLB, a frame took about a thousand."""
    pages = []
    fill = RiscvEngine._fill_tlb
    monkeypatch.setattr(RiscvEngine, "_fill_tlb", lambda self, *call: pages.append(call[1]) or fill(self, *call))
    bench = start("""
        li s0, 3
        again: la t0, DATA; li t1, 1500; lui t2, 1
        next: ld a0, 0(t0); add t0, t0, t2; addi t1, t1, -1; bnez t1, next
        addi s0, s0, -1; bnez s0, again
    """)
    pages.clear()
    bench.run_for(0.01)
    data_pages = [page for page in pages if page >= DATA]
    assert len(data_pages) == len(set(data_pages)) == 1500
