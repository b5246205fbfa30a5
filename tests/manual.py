"""Runs a page of the manual. `python tests/manual.py PAGE ...` writes its outputs and pictures.

A `text` block that directly follows a `python` block is what that code prints. A picture under
`docs/figures/` is one that the page's code saves, under the same name.
"""

import contextlib
import io
import linecache
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
PICTURE = re.compile(r"figures/([\w-]+\.png)")
NUMBER = re.compile(r"(?<![\w.])(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?)")


def printed(text):
    """What each block of code prints, when they are run in order in the current folder."""
    names, outputs = {"__name__": "__main__"}, []
    for number, block in enumerate(BLOCK.finditer(text)):
        file = f"<block {number + 1}>"
        linecache.cache[file] = len(block[1]), None, block[1].splitlines(True), file
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(block[1], file, "exec"), names)
        outputs.append("".join(f"{x.rstrip()}\n" for x in output.getvalue().rstrip().splitlines()))
    return outputs


def agree(shown, found):
    """The same words, and numbers within 5% or, after a point, within one in the last place.

    Another processor rounds differently, and a sampler then takes another path.
    """
    shown, found = NUMBER.split(shown), NUMBER.split(found)
    words = [["".join(x.split()) for x in parts[::2]] for parts in (shown, found)]
    return words[0] == words[1] and all(map(_close, shown[1::2], found[1::2]))


def _close(shown, found):
    a, b = (float(x.replace(",", "")) for x in (shown, found))
    places = 0 if "e" in shown else len(shown.partition(".")[2])
    return abs(a - b) <= max(0.05 * abs(a), 1.001 * 10.0**-places if places else 0)


def update(page):
    text = page.read_text("utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        outputs = iter(printed(text))
        for name in PICTURE.findall(text):
            shutil.copy(name, ROOT / "docs" / "figures")

    def filled(block):
        output = next(outputs)
        return f"```python\n{block[1]}```\n" + (output and f"\n```text\n{output}```\n")

    page.write_text(BLOCK.sub(filled, text), "utf-8")


if __name__ == "__main__":
    os.environ["MPLBACKEND"] = "agg"
    for name in sys.argv[1:]:
        update(Path(name).resolve())
