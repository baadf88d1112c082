"""kpukit_board.py and wifi.txt, as the PC makes them."""

import ast
import os
import traceback
from collections import Counter

import mpy_cross
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kpukit.firmware.helpers.wifitxt import parse_wifi

from kpukit.core.errors import KpukitError
from kpukit.device.helpers import HELPER_CLASSES, helpers_module, wifi_file

PLAIN = "name=café 2\npassword=hunter2 #=:\n"


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("KPUKIT_WIFI", "KPUKIT_MQTT"))]:
        monkeypatch.delenv(name)


def defined(source):
    tree = ast.parse(source)
    assigned = [target for node in tree.body if isinstance(node, ast.Assign) for target in ast.walk(node.targets[0])]
    names = [node.id for node in assigned if isinstance(node, ast.Name)]
    return names + [node.name for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]


@pytest.mark.parametrize(
    ("names", "classes"),
    [([], []), (["PanTilt"], ["PanTilt", "Servo"]), (["Http", "EventLog", "close_all"], ["EventLog", "Http"])],
)
def test_only_what_is_named_is_linked(names, classes):
    linked = set(defined(helpers_module(names)))
    assert sorted(linked.intersection(HELPER_CLASSES)) == classes
    assert {"run_background", "close_all"} <= linked


def test_the_board_can_compile_them_all_and_no_name_is_defined_twice(tmp_path):
    source = helpers_module(HELPER_CLASSES)
    (tmp_path / "all.py").write_text(source, "ascii")
    assert mpy_cross.run(str(tmp_path / "all.py")).wait() == 0
    assert [name for name, count in Counter(defined(source)).items() if count > 1] == []


def test_an_unknown_helper():
    with pytest.raises(KpukitError, match=r"no 'MQTT'\. Import one of EventLog, Http, Mqtt"):
        helpers_module(["MQTT"])


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("wifi.txt", PLAIN.encode()),
        ("WiFi.TXT", PLAIN.replace("\n", "\r\n").encode("utf-8-sig")),
        ("wifi.txt.txt", PLAIN.replace("\n", "\r\n").encode("utf-16")),
        ("wifi.txt", '# home\n\n Password : "hunter2 #=:" \rSSID:\tcafé 2'.encode()),
        ("wifi.txt", "Wi-Fi name = “café 2”\nWIFI_PASSWORD='hunter2 #=:'\nmqtt_user=\n".encode()),
    ],
)
def test_a_file_as_people_save_it(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert wifi_file(tmp_path) == PLAIN.encode()


def test_variables_stand_alone_or_replace_lines(tmp_path, monkeypatch):
    monkeypatch.setenv("KPUKIT_WIFI_PASSWORD", "")
    assert wifi_file(tmp_path) is None
    monkeypatch.setenv("KPUKIT_WIFI_NAME", "open")
    assert wifi_file(tmp_path) == b"name=open\n"
    (tmp_path / "wifi.txt").write_text("name=home\npassword=12345678\nmqtt_user=me")
    monkeypatch.setenv("KPUKIT_MQTT_PASSWORD", " x")
    assert wifi_file(tmp_path) == b'name=open\npassword=12345678\nmqtt_user=me\nmqtt_password=" x"\n'


@given(st.text(" \t\"'“”=:#\\aé", min_size=8, max_size=12))
def test_the_board_reads_any_password_back(tmp_path, monkeypatch, password):
    monkeypatch.setenv("KPUKIT_WIFI_NAME", "home")
    monkeypatch.setenv("KPUKIT_WIFI_PASSWORD", password)
    assert parse_wifi(wifi_file(tmp_path).decode()) == {"name": "home", "password": password}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "name is missing"),
        (b"name=home\nhunter2hunter2", "line 2 must start with"),
        (b"name=home\nhunter2=hunter2", "line 2 must start with"),
        (b"password=hunter2!\nname=a\npassword=hunter2?", "line 3 gives a second password"),
        (b"name=home\npassword=hunter2", "at least 8"),
        (b"name=home\npassword=" + b"hunter2" * 10, "longer than 64"),
        (b"name=home\nmqtt_password=hunter2", "needs an mqtt_user"),
        (b"name=home\npassword=hunter2\xe9", "not UTF-8"),
        pytest.param(b"hunter2" * 10000, "more than 65,536 bytes", id="long"),
    ],
)
def test_an_error_names_the_cause_and_no_password(tmp_path, data, cause):
    (tmp_path / "wifi.txt").write_bytes(data)
    with pytest.raises(KpukitError, match=cause) as caught:
        wifi_file(tmp_path)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)).replace(str(tmp_path), "")
    assert caught.value.__context__ is None
