"""`--app`, `--only`, `--track` and `--count-line` on each command, against the mock."""

import csv
import json
from pathlib import Path

import pytest

import kpukit
from kpukit.board.repl import Repl
from kpukit.device.bundle import main_py
from kpukit.media.pictures import write_picture
from kpukit.onboard import protocol
from support.apps import MIDDLE, QUIET, red_walks_right, write_app
from support.board import Notes, virtual_board
from support.firmware import edited
from support.models import classifier, detector

SECRET = "hunter2hunter2"
COUNT = ("--only", "RED", "--count-line", "160,0,160,240")
TALKER = (
    "from kpukit_board import Mqtt\nfrom pack import word\ndef on_frame(frame):\n    print(word.WORD, frame.number)\n"
)
BESIDE = {"pack/word.py": "WORD = '$one'", "wifi.txt": f"name=net\npassword={SECRET}"}


@pytest.fixture(autouse=True)
def scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.kmodel").write_bytes(detector())
    for number, picture in enumerate(red_walks_right()):
        write_picture(Path(f"walk/{number}.png"), picture)


def saved(folder):
    return sorted(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def test_deploy_monitor_redeploy_and_no_app(run_cli, monkeypatch):
    file = write_app(Path("app"), TALKER, beside=BESIDE)
    mine = {"/flash/my.py": b"# my own", "/flash/wifi.txt": f"name=old\npassword={SECRET}".encode()}
    with virtual_board(red_walks_right(), files=mine) as virtual:
        files = virtual.board.files
        result = run_cli("deploy", "m.kmodel", "--port", virtual.port, "--app", file, *COUNT)
        assert result.exit_code == 0, result.output
        assert files["/flash/pack/word.py"] == b"WORD = '$one'"
        assert files["/flash/wifi.txt"].startswith(b"name=net")
        backups = saved("board-backups")
        assert b"# my own" in backups
        assert SECRET.encode() not in b"".join(backups)

        result = run_cli("monitor", "--port", virtual.port, "--json", "--frames", "20", "--csv", "log.csv")
        frames = [json.loads(line) for line in result.stdout.splitlines()]
        assert all(box["label"] == "red" and box["id"] for frame in frames for box in frame["boxes"])
        assert all(list(frame["counts"]) == ["red"] for frame in frames)
        assert frames[-1]["counts"]["red"][0] >= 1
        assert frames[-1]["prints"] == [f"$one {frames[-1]['frame']}"]
        assert "app: $one" in result.stderr
        *_, row = csv.DictReader(Path("log.csv").read_text("utf-8-sig").splitlines())
        assert (int(row["id"]), int(row["first_total"])) == (
            frames[-1]["boxes"][0]["id"],
            frames[-1]["counts"]["red"][0],
        )

        entries, enter, notes = [], Repl.enter, Notes()
        monkeypatch.setattr(Repl, "enter", lambda *arguments: entries.append(enter(*arguments)))
        file.write_text(f"{TALKER}    assert frame.number < 5\n")
        with pytest.raises(kpukit.BoardFault, match=r"my\.py, line 5, in on_frame: AssertionError"):
            kpukit.deploy("m.kmodel", virtual.port, app=file, only="red", count_line=MIDDLE, reporter=notes)
        assert [line for line in notes.lines if "Installed" in line] == ["Installed /flash/my.py"]
        assert (len(entries), saved("board-backups")) == (1, backups)

        assert kpukit.deploy("m.kmodel", virtual.port).self_test
        frame = next(kpukit.watch(virtual.port))
        assert (frame.command, frame.prints, frame.counts, frame.boxes[0].id) == (None, (), {}, None)


def test_a_mistake_is_found_before_any_board_is_looked_for(run_cli):
    result = run_cli("deploy", "m.kmodel", "--port", "no-such-port", "--app", write_app(Path(), "x = ("))
    assert result.exit_code == 1
    assert "my.py, line 1" in result.output


def test_an_sd_card_runs_by_itself_and_loses_nothing():
    card = write_app(Path("card"), "# my own").parent
    file = write_app(Path("app"), TALKER, beside=BESIDE)
    kpukit.deploy("m.kmodel", sd=card, app=file)
    write_app(Path("app"), "WORD = 'two'", "pack/word.py")
    kpukit.deploy("m.kmodel", sd=card, app=file)
    assert saved("board-backups") == [b"# my own"]
    assert kpukit.simulate(card / "main.py", source="walk", frames=2, sd=card).prints == ["two 0", "two 1"]

    write_app(Path("app"), "from pack import WORD\ndef on_frame(frame): print(WORD)", beside={"pack.py": "WORD = 3"})
    Path("app/pack").rename("app/old")
    kpukit.deploy("m.kmodel", sd=card, app=file)
    assert kpukit.simulate(card / "main.py", source="walk", frames=1, sd=card).prints == ["3"]

    with pytest.raises(kpukit.KpukitError, match="would replace"):
        kpukit.deploy("m.kmodel", sd=card, app=write_app(card, QUIET, "main.py"))


def test_simulate_shows_prints_saves_no_password_and_fails_with_the_app(run_cli):
    file = write_app(Path("app"), f"{TALKER}Mqtt('localhost')", beside=BESIDE)
    arguments = ["simulate", "--model", "m.kmodel", "--source", "walk", "--app", file]
    result = run_cli(*arguments, "--save", "out", "--seconds", "3")
    assert result.exit_code == 0
    assert "app: $one 7" in result.stderr
    assert "Traceback" not in result.output
    assert SECRET.encode() not in b"".join([*saved("out"), result.output.encode()])

    file.write_text(f"{QUIET}def on_stop():\n    1 / 0")
    result = run_cli(*arguments)
    assert result.exit_code == 1
    assert "my.py, line 4, in on_stop" in result.stderr


def test_virtual_board_starts_with_an_app():
    file = write_app(Path(), "def on_frame(frame):\n    frame.command = 'ID%d' % frame.boxes[0].id")
    with kpukit.virtual_board("walk/0.png", model="m.kmodel", app=file, settings={"track": True}) as virtual:
        assert next(kpukit.watch(virtual.port)).command == "ID1"


def test_only_limits_commands_and_counts_of_boxes():
    notes = Notes()
    settings = {"only": "red", "on": (("blue", "B"),), "hold": 1, "max_boxes": 1}
    run = kpukit.simulate(model="m.kmodel", source="walk", settings=settings, reporter=notes)
    frames = kpukit.Reader().feed(run.serial)
    assert {(frame.command, frame.found, frame.boxes[0].label) for frame in frames} == {("STOP", 1, "red")}
    assert "leaves out 'blue'" in notes
    with pytest.raises(kpukit.KpukitError, match="a classifier gives none"):
        kpukit.simulate(model=classifier(), source="walk", settings={"track": True})


def test_settings_edited_in_main_py_work_on_the_board_and_for_deploy():
    script = edited(main_py(), only="'red'", count_line="[160, 0, 160, 240]", app="'my.py'")
    write_app(Path("run"), "def on_frame(frame): print(frame.counts)", beside={"main.py": script})
    Path("run/model.kmodel").write_bytes(detector())
    for run in kpukit.simulate("run/main.py", source="walk"), kpukit.simulate(model="run", source="walk"):
        assert run.prints[-1] == "{'red': (1, 0)}"

    for change, words in (
        ({"only": "['pink']"}, "only names 'pink'"),
        ({"app": "'gone.py'"}, "gone.py is not in /flash"),
    ):
        Path("run/main.py").write_text(edited(script, **change))
        assert words in kpukit.simulate("run/main.py", source="walk").failure


def test_a_reader_that_joins_anywhere_has_ids_and_counts():
    serial = kpukit.simulate(model="m.kmodel", source="walk", settings={"count_line": MIDDLE}).serial
    lines = serial[serial.index(b"$T,0") :].splitlines(keepends=True)
    labels = protocol.label_lines(["red", "green", "blue"])[0].encode() + b"\n"
    for start in range(len(lines) - 6):
        frames = list(kpukit.Reader().feed(b"".join([*lines[start:], labels])))
        assert all(box.id for frame in frames for box in frame.boxes)
        assert all(len(frame.counts) == 3 for frame in frames)
        assert frames[-1].counts == {"red": (1, 0), "green": (0, 0), "blue": (0, 0)}


def test_a_log_of_0_2_0_goes_on(run_cli):
    Path("log.csv").write_text("time,frame,label,score,x,y,w,h,command\n", "utf-8-sig")
    with kpukit.virtual_board("walk/0.png", model="m.kmodel", settings={"only": "red", "track": True}) as virtual:
        assert run_cli("monitor", "--port", virtual.port, "--frames", "1", "--csv", "log.csv").exit_code == 0
    assert Path("log.csv").read_text().splitlines()[-1].endswith(",red,1.0,96,96,16,16,")


def test_act_counts(run_cli):
    *_, last = map(json.loads, run_cli("act", "m.kmodel", "--source", "walk", "--json", *COUNT).stdout.splitlines())
    assert (last["counts"], [box["id"] for box in last["boxes"]]) == ({"red": [1, 0]}, [1])
    result = run_cli("act", "m.kmodel", "--source", "walk", "--on", "blue=B", *COUNT)
    assert "red #1 crossed, which makes 1/0" in result.stdout
    assert ": B" not in result.stdout
