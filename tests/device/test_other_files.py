"""Models that cannot be used are named for what they are, and labels and anchors are read as people have them."""

import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kpukit
from kpukit.core.errors import KpukitError
from kpukit.data.formats.base import without_numbers
from kpukit.data.labels_and_anchors import read_anchors, read_labels
from kpukit.device.kfpkg import Entry, write_package
from kpukit.device.packing import without_card
from kpukit.kmodel.v3 import parse
from kpukit.kmodel.writer import write
from support.models import classifier

BARE = without_card(classifier())
SWAPPED = np.frombuffer(BARE[: len(BARE) // 4 * 4], "<u4").byteswap().tobytes()
SCRAMBLED = np.random.default_rng(0).bytes(64)
ENCRYPTED = struct.pack("<2I", 10003, 64) + SCRAMBLED


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("m.kmodel", b"version https://git-lfs.github.com/spec/v1\nsize 9\n", "a Git LFS pointer. Download"),
        ("m.kfpkg", b"version https://git-lfs.github.com/spec/v1\nsize 9\n", "a Git LFS pointer. Download"),
        ("m.kmodel", b"\n<!DOCTYPE html>", "a web page"),
        ("m.kmodel", ENCRYPTED, "encrypted for one board"),
        ("m.emodel", b"LDME" + SCRAMBLED, "locked to its vendor's firmware"),
        ("m.kmodel", b"DUDE" + SCRAMBLED, "locked to CorgiDude's firmware"),
        ("m.kmodel", SWAPPED, "big-endian"),
        ("m.kfpkg", write_package([Entry("net.kmodel", 0x600000, SWAPPED)]), "net.kmodel in .* is a big-endian"),
        ("m.kfpkg", write_package([Entry("net.smodel", 0x300000, ENCRYPTED)]), "net.smodel in .* encrypted"),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_be_used_is_named(tmp_path, name, content, kind):
    (tmp_path / name).write_bytes(content)
    for model in (tmp_path / name, tmp_path):
        with pytest.raises(KpukitError, match=kind):
            kpukit.inspect(model)


def test_a_script_that_loads_an_encrypted_model_is_told_so(tmp_path):
    (tmp_path / "face.smodel").write_bytes(ENCRYPTED)
    (tmp_path / "main.py").write_text("import KPU\nKPU.load('/sd/face.smodel')")
    with pytest.raises(KpukitError, match="encrypted for one board"):
        kpukit.simulate(tmp_path / "main.py").check()
    with pytest.raises(KpukitError, match="encrypted for one board"):
        kpukit.card(tmp_path / "face.smodel", tmp_path / "n.kmodel", script=tmp_path / "main.py")


def test_a_second_output_is_named(run_cli, tmp_path):
    layers = parse(BARE).layers
    (tmp_path / "m.kmodel").write_bytes(write(layers, [layers[-1].writes(), layers[-2].writes()]))
    result = run_cli("card", tmp_path / "m.kmodel", "--labels", "a,b,c,d", "--out", tmp_path / "n.kmodel")
    assert "a second output (1x1x4), which kpukit does not use" in result.stderr
    assert "a second output" in kpukit.inspect(tmp_path / "n.kmodel").notes[0]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("0 Cat\n1 Big dog\n", ("Cat", "Big dog")),
        ("1: dog\n0: cat", ("cat", "dog")),
        ("1. cat\n2. dog", ("cat", "dog")),
        ("0 7 up\n1 cola", ("7 up", "cola")),
        ("7 up\ncola", ("7 up", "cola")),
        ("1 euro\n2 cents", ("1 euro", "2 cents")),
        ("0 fingers\n1 finger", ("0 fingers", "1 finger")),
        ("0,5 l\n1,5 l", ("0,5 l", "1,5 l")),
        ("0\n1\n2", ("0", "1", "2")),
        ("# the classes\ncat\ndog", ("cat", "dog")),
        ('labels = ["cat, tabby", "dog"]  # two', ("cat, tabby", "dog")),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_labels_in_a_file(tmp_path, text, labels, encoding):
    (tmp_path / "labels.txt").write_text(text, encoding)
    assert read_labels(tmp_path / "labels.txt") == labels


@settings(max_examples=30, derandomize=True)
@given(st.lists(st.text("abc12 ", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=12, unique=True))
def test_counting_numbers_come_off_any_names(names):
    assert without_numbers([f"{number} {name}" for number, name in enumerate(names)]) == names


@pytest.mark.parametrize("labels", ["a,a", "a, b,a", ["a", "a"]])
def test_two_classes_cannot_share_a_name(labels):
    with pytest.raises(KpukitError, match="'a' is given 2 times"):
        read_labels(labels)


@pytest.mark.parametrize("read", [read_labels, read_anchors])
def test_an_empty_file_is_named(tmp_path, read):
    (tmp_path / "a.txt").write_text("\n")
    with pytest.raises(KpukitError, match=r"a\.txt is empty"):
        read(tmp_path / "a.txt")


def test_a_script_is_not_taken_for_a_label(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "boot.py").write_text("import KPU\nlabels = ['a', 'b']")
    (tmp_path / "labels.py").write_text("labels = ['a', 'b']")
    with pytest.raises(KpukitError, match=r"--script boot\.py"):
        read_labels("boot.py")
    assert read_labels("labels.py") == ("a", "b")


@pytest.mark.parametrize(
    ("text", "anchors"),
    [
        ("41.00, 31.00, 100.00, 115.00\n1.28, 0.97, 3.12, 3.59", ((1.28, 0.97), (3.12, 3.59))),
        ("1, 2, 3, 4\n5, 6, 7, 8", ((1, 2), (3, 4), (5, 6), (7, 8))),
        ("1, 2\n8, 16", ((1, 2), (8, 16))),
        ("1.5,2, 3,4\n0.713", ((1.5, 2), (3, 4))),
    ],
)
def test_anchors_on_two_lines(tmp_path, text, anchors):
    (tmp_path / "anchor.txt").write_text(text)
    assert read_anchors(tmp_path / "anchor.txt") == anchors


def test_a_folder_with_only_a_float_network_is_sent_to_compile(tmp_path):
    (tmp_path / "keras_model.h5").touch()
    with pytest.raises(KpukitError, match=f"not compiled yet.*kpukit compile .*{tmp_path.name}"):
        kpukit.load(tmp_path)
