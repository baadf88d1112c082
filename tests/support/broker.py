"""A real mosquitto on the loopback, read and written through its own clients. `.ci/mosquitto` installs one."""

import getpass
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

USER, PASSWORD = "door", "mqtt: sécret=1"
_END = "end-of-test"


def _program(name):
    broker = os.environ.get("KPUKIT_MOSQUITTO") or shutil.which("mosquitto") or shutil.which("/usr/sbin/mosquitto")
    beside = [str(Path(broker).parents[1] / folder) for folder in ("sbin", "bin")] if broker else []
    found = shutil.which(name, path=os.pathsep.join([*beside, os.environ["PATH"]]))
    if not found:
        missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        missing(f'needs {name}: export KPUKIT_MOSQUITTO="$(.ci/mosquitto)"')
    return found


class Broker:
    """It wants USER and PASSWORD, and keeps every message for `messages`."""

    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        passwords, settings = folder / "passwords", folder / "mosquitto.conf"
        subprocess.run([_program("mosquitto_passwd"), "-c", "-b", passwords, USER, PASSWORD], check=True)
        settings.write_text(
            f"listener {self.port} 127.0.0.1\npassword_file {passwords}\nuser {getpass.getuser()}\nlog_type all\n"
            f"log_dest file {folder / 'log'}\nlog_dest stderr\n"
        )
        self._log = folder / "log"
        self.process = subprocess.Popen([_program("mosquitto"), "-c", settings], stderr=subprocess.PIPE, text=True)

    def begin(self):
        assert any("running" in line for line in self.process.stderr), "mosquitto did not start"
        self.process.stderr.close()
        subprocess.run(self._listener("-E"), check=True, timeout=30)

    def publish(self, topic, message, *options):
        subprocess.run(self._client("pub", "-t", topic, "-s", *options), input=message, check=True, timeout=30)

    def messages(self):
        """(topic, payload) of each message so far. Call it once."""
        self.publish(_END, b".")
        messages = []
        with subprocess.Popen(self._listener("-W", "30", "-F", "%r %t %x"), stdout=subprocess.PIPE, text=True) as sub:
            for line in sub.stdout:
                was_retained, topic, payload = line.rstrip("\n").split(" ")
                if topic == _END:
                    break
                if was_retained == "0":
                    messages.append((topic, bytes.fromhex(payload)))
            sub.kill()  # its handler for SIGTERM can deadlock
        return messages

    def retained(self, topic):
        return subprocess.check_output(self._client("sub", "-t", topic, "-C", "1", "-W", "30", "-N"))

    def logged(self):
        return self._log.read_text()

    def _listener(self, *options):
        return self._client("sub", "-t", "#", "-i", "listener", "-c", *options)

    def _client(self, kind, *options):
        login = ["-h", "127.0.0.1", "-p", str(self.port), "-u", USER, "-P", PASSWORD, "-q", "1"]
        return [_program(f"mosquitto_{kind}"), *login, *options]


@contextmanager
def running_broker(folder):
    broker = Broker(folder)
    try:
        broker.begin()
        yield broker
    finally:
        broker.process.terminate()
        broker.process.wait()
