"""A small assembler for RV64, in GNU's syntax, for the emulator's tests. Encodings are from the RISC-V ISA manual.

Statements end at a new line or a semicolon. Nothing is compressed unless it is written with `c.`. `li` and `la` always
take two instructions, and load 32 bits: `li` sign-extends them, and `la` loads any address within 2 GiB of the code.
"""

import re

_ABI_NAMES = "zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6"
REGISTERS = {name: number for number, name in enumerate(_ABI_NAMES.split())}
REGISTERS |= {f"{bank}{number}": number for bank in "xf" for number in range(32)}
CSRS = {
    "mstatus": 0x300, "mie": 0x304, "mtvec": 0x305, "mscratch": 0x340, "mepc": 0x341, "mcause": 0x342, "mip": 0x344,
    "mcycle": 0xB00, "mhartid": 0xF14, "pmpcfg0": 0x3A0,
}  # fmt: skip

# A form is its operands, and where the bits of its number go. "31=11:0" puts bits 11 to 0 at bit 31 and downwards.
_R = "rd rs1 rs2", ""
_I = "rd rs1 n", "31=11:0"
_SHIFT = "rd rs1 n", "25=5:0"
_LOAD = "rd n rs1", "31=11:0"
_STORE = "rs2 n rs1", "31=11:5 11=4:0"
_ATOMIC = "rd rs2 rs1", ""
_BRANCH = "rs1 rs2 target", "31=12 30=10:5 11=4:1 7=11"
_UPPER = "rd n", "31=19:0"
_CSR, _CSR_IMMEDIATE = ("rd n rs1", "31=11:0"), ("rd n uimm", "31=11:0")
_C_WORD, _C_DOUBLE = ("r2' n r7'", "12=5:3 6=2 5=6"), ("r2' n r7'", "12=5:3 6=7:6")
_C_LOAD_SP, _C_STORE_SP = ("rd n sp", "12=5 6=4:3 4=8:6"), ("r2 n sp", "12=5:3 9=8:6")
_FIELD_PLACES = {"rd": 7, "rs1": 15, "rs2": 20, "uimm": 15, "r2": 2, "r2'": 2, "r7'": 7}


def _family(form, opcode, names, funct3_place=12):
    """Instructions that differ only in funct3, which is each name's place in the list."""
    return {name: (form, opcode | funct3 << funct3_place) for funct3, name in enumerate(names.split()) if name != "-"}


INSTRUCTIONS = {
    **_family(_R, 0x33, "add sll slt sltu xor srl or and"),
    **_family(_R, 0x40000033, "sub"),
    **_family(_R, 0x02000033, "mul"),
    **_family(_I, 0x13, "addi - slti sltiu xori - ori andi"),
    **_family(_I, 0x1B, "addiw"),
    **_family(_SHIFT, 0x13, "- slli - - - srli"),
    **_family(_LOAD, 0x03, "lb lh lw ld lbu lhu lwu"),
    **_family(_LOAD, 0x07, "- - flw fld"),
    **_family(_LOAD, 0x67, "jalr"),
    **_family(_STORE, 0x23, "sb sh sw sd"),
    **_family(_STORE, 0x27, "- - fsw fsd"),
    **_family(_ATOMIC, 0x2F, "- - amoadd.w amoadd.d"),
    **_family(_BRANCH, 0x63, "beq bne - - blt bge bltu bgeu"),
    **_family(_CSR, 0x73, "- csrrw csrrs csrrc"),
    **_family(_CSR_IMMEDIATE, 0x73, "- - - - - csrrwi csrrsi csrrci"),
    **_family(_C_WORD, 0, "- - c.lw - - - c.sw", 13),
    **_family(_C_DOUBLE, 0, "- c.fld - c.ld - c.fsd - c.sd", 13),
    **_family(_C_LOAD_SP, 2, "- c.fldsp - c.ldsp", 13),
    **_family(_C_STORE_SP, 2, "- - - - - c.fsdsp - c.sdsp", 13),
    "c.lwsp": (("rd n sp", "12=5 6=4:2 3=7:6"), 0x4002),
    "c.swsp": (("r2 n sp", "12=5:2 8=7:6"), 0xC002),
    "c.addiw": (("rd n", "12=5 6=4:0"), 0x2001),
    "c.bnez": (("r7' target", "12=8 11=4:3 6=7:6 4=2:1 2=5"), 0xE001),
    "c.nop": (("", ""), 0x0001),
    "lui": (_UPPER, 0x37),
    "auipc": (_UPPER, 0x17),
    "jal": (("rd target", "31=20 30=10:1 20=11 19=19:12"), 0x6F),
    "ecall": (("", ""), 0x73),
    "ebreak": (("", ""), 0x00100073),
    "mret": (("", ""), 0x30200073),
    "wfi": (("", ""), 0x10500073),
    ".word": (("n", "31=31:0"), 0),
}
ALIASES = {
    "nop": "addi zero, zero, 0",
    "mv": "addi {0}, {1}, 0",
    "j": "jal zero, {0}",
    "jr": "jalr zero, 0({0})",
    "ret": "jalr zero, 0(ra)",
    "beqz": "beq {0}, zero, {1}",
    "bnez": "bne {0}, zero, {1}",
    "csrr": "csrrs {0}, {1}, zero",
    "csrw": "csrrw zero, {0}, {1}",
    "csrs": "csrrs zero, {0}, {1}",
    "csrsi": "csrrsi zero, {0}, {1}",
    "csrci": "csrrci zero, {0}, {1}",
}


def assemble(source, origin=0x80000000, **symbols):
    """The machine code of a program that is loaded at `origin`. `symbols` name numbers, as its labels do."""
    statements, address = [], origin
    for statement in re.split("[;\n]", re.sub("#.*", "", source)):
        *labels, text = statement.split(":")
        symbols |= {label.strip(): address for label in labels}
        if words := re.findall(r"[^\s,()]+", text):
            statements.append((address, words))
            address += _size(words[0])
    return b"".join(_encode(address, words, symbols | CSRS) for address, words in statements)


def _size(name):
    return 8 if name in ("li", "la") else 2 if name.startswith("c.") else 4


def _encode(address, words, symbols):
    name, *operands = words

    def number(text):
        return symbols[text] if text in symbols else int(text, 0)

    if name in ALIASES:
        return assemble(ALIASES[name].format(*operands), address, **symbols)
    if name in ("li", "la"):
        register, value = operands[0], number(operands[1]) - (address if name == "la" else 0)
        first, second = ("lui", "addiw") if name == "li" else ("auipc", "addi")
        high = value + 0x800 >> 12  # since the low twelve bits are signed
        return assemble(f"{first} {register}, {high}; {second} {register}, {register}, {value}")
    (fields, layout), word = INSTRUCTIONS[name]
    for field, operand in zip(fields.split(), operands, strict=True):
        if field in ("n", "target"):
            word |= _scatter(number(operand) - (address if field == "target" else 0), layout)
        elif field != "sp":
            value = number(operand) if field == "uimm" else REGISTERS[operand]
            word |= (value - 8 if field.endswith("'") else value) << _FIELD_PLACES[field]
    return word.to_bytes(_size(name), "little")


def _scatter(value, layout):
    word = 0
    for place, high, low in re.findall(r"(\d+)=(\d+):?(\d*)", layout):
        for below, bit in enumerate(range(int(high), int(low or high) - 1, -1)):
            word |= (value >> bit & 1) << int(place) - below
    return word
