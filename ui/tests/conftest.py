"""A running `farqp demo`, and a browser that fails a test on any console error or outside request."""

import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from playwright.sync_api import Browser, ConsoleMessage, Page, expect, sync_playwright

# Reaching it means a hang, not a slow machine.
PATIENCE_SECS = 20
expect.set_options(timeout=1000 * PATIENCE_SECS)


def wait_for(what: str, is_ready: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECS
    while not is_ready():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.2)


@dataclass
class Demo:
    process: subprocess.Popen[bytes]
    url: str
    token: str
    folder: Path

    @property
    def link(self) -> str:
        return f"{self.url}/#token={self.token}"


@pytest.fixture
def listen() -> str:
    return "127.0.0.1:0"


@pytest.fixture
def demo(tmp_path: Path, listen: str, monkeypatch: pytest.MonkeyPatch) -> Iterator[Demo]:
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    output = tmp_path / "output"
    # Slow enough that the link is the limit on any machine.
    command = ["farqp", "demo", "--listen", listen, "--rate", "20Mbit", "--loss", "0"]
    with output.open("wb") as file, subprocess.Popen(command, stdout=file) as process:
        try:
            wait_for("the demo's link", lambda: "\n\n" in output.read_text() or process.poll() is not None)
            [(url, token)] = re.findall(r"Dashboard: (\S+)/#token=(\S+)", output.read_text())
            [folder] = tmp_path.glob("farqp-demo-*")
            yield Demo(process, url.replace("0.0.0.0", "127.0.0.1"), token, folder)
        finally:
            process.send_signal(signal.SIGCONT)
            process.terminate()


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path="/usr/bin/chromium")


@dataclass
class Complaints:
    found: list[str] = field(default_factory=list)
    # Chromium logs each call that fails, so a test that provokes one names it here.
    expected: list[str] = field(default_factory=list)


@pytest.fixture
def complaints() -> Complaints:
    return Complaints()


@pytest.fixture
def page(browser: Browser, demo: Demo, complaints: Complaints) -> Iterator[Page]:
    def note(message: ConsoleMessage) -> None:
        if message.type in ("error", "warning"):
            complaints.found.append(message.text)

    requests: list[str] = []
    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.set_default_timeout(1000 * PATIENCE_SECS)
        page.on("console", note)
        page.on("pageerror", lambda error: complaints.found.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        yield page
    assert [url for url in requests if not url.startswith(f"{demo.url}/")] == []
    assert [text for text in complaints.found if not any(part in text for part in complaints.expected)] == []
