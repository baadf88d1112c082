"""Stand-ins for firmware images, and a download that gives one."""

import hashlib
import random
from dataclasses import replace

from kpukit.device.releases import DOWNLOADS

SDK_START = b"\x21\xa8\xef\xbe\xad\xde\x01\x00"  # a jump over the mark that Kendryte's start-up code has
BANNER = b"[MaixPy] init end\0MicroPython v0.6.2-84-g8fcd84a58 on 2022-08-26; Sipeed_M1 with kendryte-k210\0"


def stand_in(size=20_001, banner=BANNER):
    """An image that starts and names itself as MaixPy does. The rest is noise."""
    return (SDK_START + banner + random.Random(size).randbytes(size))[:size]


def publish(monkeypatch, build, image):
    """Make kpukit expect this image when it downloads a build."""
    download = replace(DOWNLOADS[build], sha256=hashlib.sha256(image).hexdigest(), size=len(image))
    monkeypatch.setitem(DOWNLOADS, build, download)
