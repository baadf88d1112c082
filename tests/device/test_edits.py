"""Settings edited in a run's main.py, and telling an edited script from one that kpukit wrote."""

import re

import pytest
from hypothesis import given
from hypothesis import settings as property_settings
from hypothesis import strategies as st

from kpukit.core.errors import KpukitError
from kpukit.device import bundle
from kpukit.device.bundle import is_unedited_script, main_py
from kpukit.device.edits import settings_for
from kpukit.device.settings import Settings
from kpukit.media.pictures import write_picture
from support import models
from support.board import Notes
from support.firmware import MAIN_OF_0_2_0, edited

both_releases = pytest.mark.parametrize("script", [main_py(), MAIN_OF_0_2_0], ids=["this release", "0.2.0"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    (folder / "model.kmodel").write_bytes(models.detector())
    write_picture(folder / "red.png", models.squares(("red", 32, 48)))
    return folder


def settings_of(run, script, given=None, encoding="utf-8", newline="\n"):
    (run / "main.py").write_text(script, encoding, newline=newline)
    notes = Notes()
    return settings_for(run, given or {}, notes), notes


@both_releases
def test_an_unedited_script_changes_nothing_and_says_nothing(run, script):
    settings, notes = settings_of(run, script)
    assert (settings, notes.lines) == (Settings(), [])


@both_releases
def test_which_scripts_are_unedited(script):
    assert is_unedited_script(script) and is_unedited_script("\ufeff" + script.replace("\n", "\r\n"))
    for changed in (edited(script, hold="5"), script + "print(1)\n", "# mine\n" + script, "print(1)", ""):
        assert not is_unedited_script(changed)


def test_the_stamp_vouches_for_the_code_of_any_other_release(run, monkeypatch):
    with monkeypatch.context() as patch:
        other_code = bundle.program().replace("REPEAT_MS=1000", "REPEAT_MS = 500")
        patch.setattr(bundle, "program", lambda: other_code)
        patch.setattr(bundle, "_own_code_checksum", bundle._own_code_checksum.__wrapped__)
        other = main_py()
    assert "REPEAT_MS = 500" in other and is_unedited_script(other)
    assert settings_of(run, edited(other, hold="5"))[0] == Settings(hold=5)


@both_releases
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_edits_are_taken_as_editors_save_them(run, script, encoding, newline):
    script = edited(script, on='[\n\t["red", "左"],  # mine\n    ]', threshold="1", hflip="1", tx_pin="21")
    script = re.sub("REPEAT_MS ?= ?1000", "# a note\nREPEAT_MS  =  1000", script)
    settings, notes = settings_of(run, script, encoding=encoding, newline=newline)
    assert settings == Settings(on=(("red", "左"),), threshold=1.0, hflip=True, tx_pin=21)
    assert "threshold = 1.0, hflip = True, tx_pin = 21, on = " in notes


@both_releases
def test_a_code_page_is_guessed_for_a_comment_but_not_for_a_setting(run, script):
    assert settings_of(run, edited(script, hold="5  # très lent"), encoding="cp1252")[0] == Settings(hold=5)
    with pytest.raises(KpukitError, match="not UTF-8"):
        settings_of(run, edited(script, on="[('café', 'GO')]"), encoding="cp1252")


@property_settings(max_examples=15)
@given(st.text(st.characters(codec="utf-8")), st.floats(0, 1), st.integers(1, 1000))
def test_written_settings_come_back(run, label, sure, hold):
    settings = Settings(on=((label, "GO"),), sure=sure, hold=hold, pins=(("GO", 21),), address=0x500000)
    assert settings_of(run, main_py(settings))[0] == settings


@both_releases
@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ({"hold": "'5'"}, r"line 19: hold cannot be '5'.*hold = 3"),
        ({"tx_pin": "D2"}, r"tx_pin cannot be D2.*tx_pin = 21"),
        ({"tx_pin": "'D2'"}, r"tx_pin cannot be 'D2'.*tx_pin = 21"),
        ({"pins": "[('STOP', None)]"}, "pins cannot be"),
        ({"on": "('red', 'GO')"}, r"on = \[\('clip', 'LEFT'\)"),
        ({"on": "{'red': 'GO'}"}, "on cannot be"),
        ({"idle": "print('run')"}, "idle cannot be print"),
        ({"threshold": "60"}, r"(?s)main.py cannot be used.*from 0 to 1"),
        ({"plain": "True", "on": "[('red', 'GO')]"}, '`tx_pin="D2"`'),
        ({"hold": "3 3"}, "line 19, is not valid Python"),
        ({"hold": "3\n    treshold = 0.3"}, "no setting named treshold. Use threshold"),
        ({"hold": "3\n    print(hold)"}, "line 20, is not a setting"),
        ({"hold": "3\nSettings.hold = 9\nif False:"}, "edited outside"),
    ],
)
def test_a_bad_edit_is_explained(run, script, edits, words):
    with pytest.raises(KpukitError, match=words):
        settings_of(run, edited(script, **edits))


@both_releases
def test_edited_code_is_not_dropped(run_cli, run, script, tmp_path):
    (run / "main.py").write_text(re.sub("REPEAT_MS ?= ?1000", "REPEAT_MS = 500", script))
    for result in run_cli("deploy", run, "--sd", tmp_path), run_cli("simulate", "--model", run):
        assert result.exit_code == 1 and "was edited outside" in result.stderr
    assert not list(tmp_path.iterdir())


def test_someone_elses_script_is_named_and_left_out(run):
    settings, notes = settings_of(run, "print 'mine'")
    assert settings == Settings() and "is not kpukit's firmware" in notes


def test_a_main_py_beside_an_unrelated_model_is_not_its_own(tmp_path):
    (tmp_path / "main.py").write_text(edited(main_py(), hold="5"))
    (model := tmp_path / "faces.kmodel").write_bytes(models.detector())
    assert settings_for(model, {}).hold == 3
    (tmp_path / "run.json").write_text("{}")
    assert settings_for(model, {}).hold == 5


def test_simulate_obeys_the_edits_and_a_flag_wins_even_at_its_default(run_cli, run):
    (run / "main.py").write_text(edited(MAIN_OF_0_2_0, on="[('red', 'GO')]", hold="1"))
    command = "simulate", "--model", run / "model.kmodel", *["--source", run / "red.png"] * 3
    assert re.findall(r"\$A,\d,(\w+)", run_cli(*command).stdout)[1:4] == ["GO", "GO", "GO"]
    result = run_cli(*command, "--hold", 3, "--pin", "GO=D2")
    assert re.findall(r"\$A,\d,(\w+)", result.stdout)[1:4] == ["STOP", "STOP", "GO"]
    assert "main.py: on = [('red', 'GO')]\n--hold wins over hold = 1" in result.stderr


def test_deploy_installs_the_edits_in_todays_firmware(run_cli, run, tmp_path):
    (run / "main.py").write_text(edited(MAIN_OF_0_2_0, on="[('red', 'GO')]", hold="1"))
    assert run_cli("deploy", run, "--sd", tmp_path, "--vflip").exit_code == 0
    assert (tmp_path / "main.py").read_text() == main_py(Settings(on=(("red", "GO"),), hold=1, vflip=True))
