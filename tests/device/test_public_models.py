"""`face` and `voc20` are fetched from their makers, checked, and need no card."""

import pytest

import kpukit
from support.server import mirror

FILES = {"face": "face_model_at_0x300000.kfpkg", "voc20": "voc20.kmodel"}


@pytest.mark.parametrize(
    ("name", "picture", "label", "xywh"),
    [("face", "astronaut.png", "face", (123, 62, 82, 111)), ("voc20", "dog.png", "bicycle", (36, 41, 219, 159))],
)
def test_a_public_model_is_fetched_once_and_finds_things(shared, tmp_path, monkeypatch, name, picture, label, xywh):
    with mirror(monkeypatch, tmp_path, (shared / "kmodels" / FILES[name]).read_bytes()) as server:
        kpukit.load(name)
        best, *_ = kpukit.load(name).predict(shared / "kmodels" / picture)
    assert len(server.requests) == 1
    assert best.label == label
    assert (best.x, best.y, best.w, best.h) == pytest.approx(xywh, abs=1)


def test_another_file_at_that_address_is_refused_and_not_kept(tmp_path, monkeypatch):
    with mirror(monkeypatch, tmp_path, b"<html>Sign in"), pytest.raises(kpukit.KpukitError, match="fails its checksum"):
        kpukit.load("face")
    assert not list(tmp_path.rglob("*.kfpkg"))


def test_deploy_demo_saves_its_cards_and_spares_a_file_of_that_name(tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sd").mkdir()
    cards = tmp_path / "demo-cards.pdf"
    assert "demo-cards.pdf" in run_cli("deploy", "demo", "--sd", "sd").stderr
    assert cards.read_bytes().startswith(b"%PDF")
    cards.write_text("my own")
    assert run_cli("deploy", "demo", "--sd", "sd").exit_code == 0
    assert cards.read_text() == "my own"
