"""Getting and running OWL-ViT. Only the last test uses the real one."""

import json
import os
import shutil
import subprocess
import sys
import unicodedata
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kpukit
from kpukit.api import setup as setup_job
from kpukit.core.geometry import overlaps
from kpukit.labelling import model_files
from kpukit.labelling.owlvit import OwlVit
from kpukit.labelling.tokenizer import BYTE_LETTERS, Tokenizer
from support.datasets import pattern, write_files
from support.finder import tiny_owlvit


class Recorder(kpukit.Reporter):
    def __init__(self):
        self.heard = []

    def say(self, text):
        self.heard.append(text)

    @contextmanager
    def task(self, title, total=None):
        yield self.heard.append


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_owlvit(tmp_path_factory.mktemp("owlvit"))


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KPUKIT_CACHE", str(tmp_path / "cache"))


def test_merges_are_made_in_their_order_and_only_at_a_words_end_if_marked_so(tiny):
    tokenizer = Tokenizer(tiny)
    assert [len(tokenizer.encode(phrase)) - 2 for phrase in ("", "CUP", "cups", "cup_12")] == [0, 1, 3, 4]


@given(st.text(st.characters(categories=("Ll", "Nd", "Po", "Zs")), max_size=8))
def test_no_byte_of_a_phrase_is_lost(tiny, phrase):
    tokens = list(json.loads((tiny / "vocab.json").read_text()))
    spelt = "".join(tokens[number].removesuffix("</w>") for number in Tokenizer(tiny).encode(phrase)[1:-1])
    content = "".join(unicodedata.normalize("NFC", phrase).lower().split()).encode()
    assert spelt == "".join(BYTE_LETTERS[byte] for byte in content)


def test_a_picture_keeps_its_shape_and_eight_bits_stay_near_the_floats(tiny):
    picture = np.array(pattern(0, (200, 100)))
    quick, exact = OwlVit(tiny).look(picture), OwlVit(tiny, eight_bit=False).look(picture)
    assert quick.xyxy.shape == (4 * 2, 4) and 0 < abs(quick.embeddings - exact.embeddings).max() < 0.05
    assert np.allclose(quick.xyxy, exact.xyxy, atol=0.03)


def test_a_phrase_is_described_alike_whatever_goes_with_it(tiny):
    model = OwlVit(tiny)
    cup, pen = model.embed(["cup", "a long red pen"])
    assert np.allclose(model.embed(["Cup"]), cup, atol=1e-5) and cup @ pen < 0.999
    with pytest.raises(kpukit.KpukitError, match="too long"):
        model.embed(["cup " * 40])


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", b"version https://git-lfs", "not a whole OWL-ViT"),
        ("model.safetensors", b"\2\0\0\0\0\0\0\0{}", "Other kinds"),
        ("vocab.json", b"[", "not a whole OWL-ViT"),
        ("merges.txt", None, "has no merges.txt"),
    ],
)
def test_a_damaged_model_is_named(tiny, tmp_path, own_cache, file, content, message):
    folder = shutil.copytree(tiny, tmp_path / "model")
    (folder / file).write_bytes(content) if content else (folder / file).unlink()
    with pytest.raises(kpukit.KpukitError, match=message):
        kpukit.label(write_files(tmp_path / "photos", {"a.jpg": None}), find="cup", finder=folder)


def test_the_size_is_stated_before_a_download_which_is_made_once(tiny, own_cache, monkeypatch):
    def download(name, file, local_dir, tqdm_class):
        with tqdm_class(total=9, initial=2) as bar:
            bar.update(7)
        write_files(local_dir, {file: (tiny / file).read_bytes()})

    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda url: SimpleNamespace(size=613_000_000))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    reporter = Recorder()
    assert model_files.model_folder(None, reporter) == model_files.model_folder(None, reporter)
    assert "613 MB" in reporter.heard[0] and reporter.heard[1:] == [9]


def test_with_no_internet_the_message_says_how_to_bring_the_model(own_cache, monkeypatch):
    def offline(url):
        raise OSError("no route")

    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", offline)
    with pytest.raises(kpukit.KpukitError, match=r"\(no route\).*kpukit setup --find --save"):
        model_files.model_folder(None, kpukit.Reporter())
    with pytest.raises(kpukit.KpukitError, match="is no folder"):
        model_files.model_folder("stick/missing", kpukit.Reporter())


def test_setup_carries_the_model_to_another_computer(tiny, tmp_path, own_cache, monkeypatch):
    for step in ("ensure_compiler", "restore_archive", "fetch_weights"):
        monkeypatch.setattr(setup_job, step, lambda *_: Path())
    monkeypatch.setattr(setup_job, "save_archive", lambda archive, *_: archive.touch())
    shutil.copytree(tiny, model_files.cached_folder())
    kpukit.setup(save=tmp_path / "kpukit.zip", find=True)
    monkeypatch.setenv("KPUKIT_CACHE", str(tmp_path / "other"))
    folder = kpukit.setup(source=tmp_path / "kpukit.zip").finder
    assert folder == model_files.model_folder(None, kpukit.Reporter()) and folder.is_relative_to(tmp_path / "other")
    assert OwlVit(folder).identity == OwlVit(tiny).identity


def test_no_job_imports_the_extra_until_it_finds():
    code = "import sys, kpukit; kpukit.label, kpukit.train, kpukit.setup; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"onnxruntime", "safetensors", "huggingface_hub"} & set(modules)


@pytest.mark.skipif(not os.environ.get("KPUKIT_REAL_FINDER"), reason="downloads 613 MB: set KPUKIT_REAL_FINDER=1")
def test_the_real_model_finds_raccoons_and_no_bicycle(shared, tmp_path):
    truths = kpukit.load_dataset(shared / "datasets/raccoon").splits["train"][:6]
    photos = write_files(tmp_path / "photos", {sample.path.name: sample.path.read_bytes() for sample in truths})
    with pytest.raises(kpukit.KpukitError, match="did not find bicycle"):
        kpukit.label(photos, find="bicycle")
    kpukit.label(photos, find="raccoon")
    for truth, found in zip(truths, kpukit.load_dataset(photos).samples, strict=True):
        assert overlaps(truth.boxes, found.boxes[~found.ignored]).max() > 0.5
