"""The manual is true: its samples run, its commands parse, its links resolve and it names all that is public.

The Python samples of a page run in order, as one program. One that opens with `# Needs ...` is only compiled.
"""

import re
import shlex
from pathlib import Path

import pytest

import hal_core as hal
from hal_core import cli

from .ranks import mpiexec

ROOT = Path(__file__).parents[1]
MANUAL = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
PAGES = [
    *MANUAL,
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("examples/*/*.md")),
]
START = "docs/getting-started.md"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def samples(page, language):
    return [text for marked, text in FENCE.findall(read(page)) if marked == language]


def prose(page):
    return FENCE.sub("", read(page))


def links(page):
    """The path and the anchor of each relative link."""
    return re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", prose(page)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def succeeds(done):
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if samples(page, "python")])
def test_the_samples_run(sandbox, page):
    for sample in samples(page, "python"):
        compile(sample, page, "exec")
    program = "\n".join(sample for sample in samples(page, "python") if not sample.startswith("# Needs "))
    script = sandbox.write("page.py", program)
    sandbox.environment |= {"HAL_DEVICE": "cpu", "PYTHONBREAKPOINT": "0"}
    if "hal.Communicator(" in program:
        succeeds(mpiexec(2, script, env=sandbox.environment))
    elif "def test_" in program:
        succeeds(sandbox.python("-m", "pytest", script))
    else:
        succeeds(sandbox.python(script))


def test_getting_started_runs_on_ref(sandbox):
    done = sandbox.python(sandbox.write("first.py", "\n".join(samples(START, "python"))), HAL_DEVICE="ref")
    succeeds(done)
    assert "index 2" in done.stdout and "ref:0" in done.stdout


def test_the_typed_program_runs(sandbox):
    succeeds(sandbox.python(ROOT / "tests" / "typed_program.py", HAL_DEVICE="cpu"))


def test_no_python_hides_under_another_label():
    found = {(page, marked) for page in PAGES for marked, _ in FENCE.findall(read(page))}
    assert not {(page, marked) for page, marked in found if marked not in ("python", "sh", "text", "toml", "")}


def test_the_hal_commands_parse():
    shell = "".join(text for page in PAGES for text in samples(page, "sh"))
    commands = re.findall(r"^hal (.*)", shell, re.MULTILINE)
    assert commands
    for command in commands:
        cli._parser().parse_args(shlex.split(command, comments=True))


@pytest.mark.parametrize("page", PAGES)
def test_the_links_resolve(page):
    for path, anchor in links(page):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), f"{page} links to {path}"
        assert not anchor or anchor in anchors(target), f"{page} links to {path}#{anchor}"


def test_the_readme_links_every_page():
    assert set(MANUAL[1:]) <= {path for path, _ in links("README.md")}


def test_the_manual_names_what_is_public_and_nothing_else():
    text = "".join(map(read, MANUAL))
    qualified = set(re.findall(r"\bhal\.(\w+)", text))
    assert not set(hal.__all__) - qualified - set(re.findall(r"`(\w+)[`(]", text))
    assert not {name for name in qualified if not hasattr(hal, name)}
