"""Saves the manual's Python examples in a folder, for mypy to check as a user who installed kpukit would have them."""

import re
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
# With --warn-unused-ignores, mypy fails this unless it finds each mistake.
MISTAKES = """import kpukit

kpukit.deplyo("demo")  # type: ignore[attr-defined]
kpukit.train("photos", epochs="many")  # type: ignore[arg-type]
"""


def main(folder: Path) -> None:
    """Write a file for each block of Python that uses kpukit, and one of mistakes that must be caught."""
    folder.mkdir()
    (folder / "mistakes.py").write_text(MISTAKES)
    for page in [CHECKOUT / "README.md", *(CHECKOUT / "docs").rglob("*.md")]:
        blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
        for number, code in enumerate(blocks):
            if "kpukit" in code:
                (folder / f"{page.stem}_{number}.py").write_text(f"import kpukit\n{code}", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
