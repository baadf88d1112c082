"""The emulator's own decoder against the tests' assembler, and that assembler against LLVM's."""

import random
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpukit.virtual.k210.instructions import MRET, SP, WFI, countdown_loops, csr_access, memory_access, with_hart_id
from support.riscv import ALIASES, INSTRUCTIONS, assemble

# Each load and store: its size, and whether it reads.
FULL = {
    **{name: (size, True) for name, size in dict(lb=1, lbu=1, lh=2, lhu=2, lw=4, lwu=4, ld=8, flw=4, fld=8).items()},  # noqa: C408
    **{name: (size, False) for name, size in dict(sb=1, sh=2, sw=4, sd=8, fsw=4, fsd=8).items()},  # noqa: C408
}
COMPRESSED = ("lw", "ld", "fld", "sw", "sd", "fsd")
registers = st.integers(0, 31)
any_half = st.binary(min_size=2, max_size=2)  # the start of whatever follows a compressed instruction


def word(source, following=b""):
    return int.from_bytes(assemble(source) + following, "little")


@settings(max_examples=200)
@given(st.sampled_from(list(FULL)), registers, registers, st.integers(-2048, 2047))
def test_loads_and_stores(name, register, base, offset):
    assert memory_access(word(f"{name} x{register}, {offset}(x{base})")) == (base, offset, *FULL[name])


@given(st.integers(8, 15), st.integers(8, 15), st.integers(0, 31), st.integers(0, 63), any_half)
def test_compressed_loads_and_stores(register, base, steps, stack_steps, following):
    for name in COMPRESSED:
        size, reads = FULL[name]
        offset, stack_offset = steps * size, stack_steps * size
        assert memory_access(word(f"c.{name} x{register}, {offset}(x{base})", following)) == (base, offset, size, reads)
        on_stack = word(f"c.{name}sp x{register}, {stack_offset}(sp)", following)
        assert memory_access(on_stack) == (SP, stack_offset, size, reads)


def test_an_atomic_reads():
    assert memory_access(word("amoadd.w a0, a1, (a2)")) == (12, 0, 4, True)
    assert memory_access(word("amoadd.d a0, a1, (t0)")) == (5, 0, 8, True)


@given(st.sampled_from("wsc"), st.booleans(), registers, st.integers(0, 4095), registers)
def test_csr_instructions(letter, is_immediate, target, csr, source):
    text = f"csrr{letter}i x{target}, {csr}, {source}" if is_immediate else f"csrr{letter} x{target}, {csr}, x{source}"
    operation = {"w": "write", "s": "set", "c": "clear"}[letter] if source or letter == "w" else None
    assert csr_access(word(text)) == (csr, target, operation, source, is_immediate)


def example(name, choose):
    """One use of an instruction, with operands that LLVM accepts too. A branch goes to the label `here`."""
    (fields, layout), _ = INSTRUCTIONS[name]
    bank = "f" if name.removeprefix("c.").startswith("f") else "x"
    size = FULL.get(name.removeprefix("c.").removesuffix("sp"), (1,))[0]
    number = choose(-2048, 2047)
    if name.startswith("c."):
        number = choose(-32, 31) if name == "c.addiw" else size * choose(0, 63 if "sp" in fields else 31)
    elif name.startswith("csr") or layout in ("25=5:0", "31=19:0", "31=31:0"):
        number = choose(0, {"25": 63, "31": 4095}[layout[:2]]) << 8 * (layout == "31=19:0")
    operands = []
    for index, field in enumerate(fields.split()):
        register = f"{bank if index == 0 else 'x'}{choose(8, 15) if field[-1] == chr(39) else choose(1, 31)}"
        operands.append(
            {"n": str(number), "uimm": str(choose(0, 31)), "target": "here", "sp": "sp"}.get(field, register)
        )
    if name.startswith("amo"):
        operands[-1] = f"({operands[-1]})"
    elif fields.split()[1:2] == ["n"] and len(operands) == 3 and not name.startswith("csr"):
        operands[1:] = [f"{operands[1]}({operands[2]})"]
    return f"{name} {', '.join(operands)}"


def test_other_instructions_are_not_taken_for_those():
    generator = random.Random(0)
    for name in sorted(INSTRUCTIONS.keys() - {".word"}) * 10:
        code = word("here: " + example(name, generator.randint))
        touches_memory = name.removeprefix("c.").removesuffix("sp") in FULL or name.startswith("amo")
        assert (memory_access(code) is not None) == touches_memory, name
        assert (csr_access(code) is not None) == name.startswith("csr"), name


@given(registers, st.integers(0, 1))
def test_only_whole_reads_of_the_hart_id_become_a_constant(target, hart):
    read, constant = assemble(f"csrr x{target}, mhartid"), assemble(f"addi x{target}, zero, {hart}")
    others = assemble("c.nop; csrr a0, mcycle")
    assert with_hart_id(others + read + b"\0" + read, hart) == others + constant + b"\0" + read


def test_the_instructions_that_are_known_by_their_bytes():
    assert (word("mret"), word("wfi")) == (MRET, WFI)
    loops = {assemble(f"top: c.nop; c.addiw x{number}, -1; c.bnez x{number}, top"): number for number in range(8, 16)}
    assert countdown_loops() == loops


@pytest.mark.skipif(not shutil.which("llvm-mc") or not shutil.which("llvm-objcopy"), reason="needs LLVM")
def test_the_assembler_agrees_with_llvm(tmp_path):
    choose = random.Random(0).randint
    lines = []
    for name in [*INSTRUCTIONS] * 10:
        gap = "nop\n" * choose(0, 50 * name.startswith(("b", "j", "c.b")))
        before, after = (f"here:\n{gap}", "") if choose(0, 1) else ("", f"{gap}here:\n")
        lines.append(f"{before}{example(name, choose)}\n{after}".replace("here", f"label{len(lines)}"))
    aliases = ["nop", "mv a0, t6", "j label0", "jr s11", "ret", "end: beqz gp, end", "bnez tp, end", "csrr a7, mhartid"]
    aliases += ["csrw mtvec, s2", "csrs mie, t3", "csrsi mstatus, 8", "csrci mip, 2"]
    assert {line.removeprefix("end: ").split()[0] for line in aliases} == set(ALIASES)
    source = "\n".join([*lines, *aliases, "li a0, 0x12345FFF", "li s1, -0x7FFFF801"])
    # LLVM compresses whatever it can, so it may only where that is asked for.
    options = [f".option {'rvc' if line.startswith('c.') else 'norvc'}\n{line}\n" for line in source.splitlines()]
    (tmp_path / "a.s").write_text("".join(options))
    llvm_mc = ["llvm-mc", "-triple=riscv64", "-mattr=+m,+a,+f,+d", "-filetype=obj", "-o", "a.o", "a.s"]
    subprocess.run(llvm_mc, cwd=tmp_path, check=True)
    subprocess.run(["llvm-objcopy", "-O", "binary", "-j", ".text", "a.o", "a.bin"], cwd=tmp_path, check=True)
    assert assemble(source) == (tmp_path / "a.bin").read_bytes()
