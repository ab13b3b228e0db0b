"""docs/options.md lists exactly the options that the daemon has."""

import re
import subprocess

from harness import program, weed
from harness.paths import SOURCE_DIR


def offered():
    """Each option's value name and default, as --help gives them."""
    text = subprocess.check_output([program("sw-rdma-kd"), "--help"], text=True)
    options = {}
    for entry in re.split(r"^ {6}(?=--)|^  -h, ", text, flags=re.MULTILINE)[1:]:
        entry = " ".join(entry.split())
        name, value = entry.split()[:2]
        default = re.search(r"\(default: (.*)\)$", entry)
        options[name] = ("" if value.startswith("[") else value, default[1] if default else "")
    del options["--help"], options["--version"]
    return options


def documented():
    """The same from the page, where a default is in backquotes and prose means none."""
    page = (SOURCE_DIR / "docs/options.md").read_text().split("\n## ", 1)[1]
    rows = re.findall(r"^\| `(--[^ `]+) ?([^`]*)` \| (?:`([^`]*)` )?", page, re.MULTILINE)
    return [(name, (value, default)) for name, value, default in rows]


def test_the_page_has_each_option_once_with_its_value_and_default():
    assert sorted(documented()) == sorted(offered().items())


def test_the_page_accounts_for_each_flag_of_weed_mount():
    text = subprocess.run([weed(), "mount", "-h"], capture_output=True, text=True, check=False)
    flags = set(re.findall(r"^  (-[\w.]+)(?: \w+)?$", text.stdout + text.stderr, re.MULTILINE))
    named = set(re.findall(r"`(-[\w.]+)`", (SOURCE_DIR / "docs/options.md").read_text()))
    assert "-filer.path" in flags
    # Older versions have flags for an RDMA sidecar.
    assert {flag for flag in flags - named if not flag.startswith("-rdma.")} == set()
