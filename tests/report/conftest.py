import json
import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--allow-file-access-from-files",
    "--window-size=1400,1000",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]

# The page forbids scripts, so it is loaded in a frame, and the script is outside.
HARNESS = """<!DOCTYPE html><meta charset="utf-8">
<script>function probe(page) {{ {script} }}</script>
<iframe src="{page}" width="1380" height="900"
    onload="document.body.textContent = JSON.stringify(probe(this.contentDocument))"></iframe>"""


def needed(program):
    """`.ci/run` installs these programs, and sets CI so that their tests cannot be skipped."""
    if not (path := shutil.which(program)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not on PATH")
    return path


@pytest.fixture
def dot():
    return needed("dot")


class Text(HTMLParser):
    text = ""

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def browser(tmp_path):
    """Runs the body of a JavaScript function of `page`, a loaded document, for its result."""
    chromium = needed("chromium")

    def probe(page, script):
        harness = tmp_path / "harness.html"
        harness.write_text(HARNESS.format(page=page.as_uri(), script=script), encoding="utf-8")
        command = [chromium, *FLAGS, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
        dom = subprocess.run([*command, harness.as_uri()], capture_output=True, check=True).stdout
        (parser := Text()).feed(dom.decode().partition("<body>")[2])
        return json.loads(parser.text)

    return probe
