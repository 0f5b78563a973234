"""Firefox restores a form after Back in a way of its own. Playwright cannot drive a stock one, so Marionette does."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import suppress

import pytest

from benchmarks.servers import free_port

FIREFOX = shutil.which("firefox") or shutil.which("firefox-esr")
pytestmark = [pytest.mark.browser, pytest.mark.skipif(not FIREFOX, reason="Firefox is not installed")]


def until(attempt):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(ConnectionRefusedError):
            if found := attempt():
                return found
        time.sleep(0.1)
    raise TimeoutError


@pytest.fixture(params=[0, 3], ids=["page loaded anew", "page kept"])
def firefox(request, tmp_path):
    """`firefox(command, **parameters)`. It can look up no host."""
    port = free_port()
    settings = {"marionette.port": port, "network.dns.disabled": True}
    settings["browser.sessionhistory.max_total_viewers"] = request.param
    (tmp_path / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in settings.items()))

    def receive():
        size = b"".join(iter(lambda: stream.read(1) or b":", b":"))
        return json.loads(stream.read(int(size)))

    def ask(command, **parameters):
        text = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        link.sendall(b"%d:%s" % (len(text), text))
        _, _, error, answer = receive()
        assert not error, error
        return answer and answer.get("value")

    with subprocess.Popen([FIREFOX, "--headless", "--marionette", "--no-remote", "--profile", tmp_path]) as process:
        try:
            with (
                until(lambda: socket.create_connection(("127.0.0.1", port), 60)) as link,
                link.makefile("rb") as stream,
            ):
                receive()
                ask("NewSession")
                yield ask
        finally:
            process.terminate()


def test_after_back_the_controls_and_the_request_agree(firefox, server):
    def find(selector):
        return {"id": next(iter(firefox("FindElement", using="css selector", value=selector).values()))}

    def read(selector, name):
        """In one command, since the page may replace an element between two."""
        script = "return document.querySelector(arguments[0])?.[arguments[1]]"
        return firefox("ExecuteScript", script=script, args=[selector, name])

    firefox("Navigate", url=server.url)
    until(lambda: read("#entries select", "value"))
    firefox("ElementClick", **find("[value=chosen]"))
    firefox("ElementClick", **find("header a"))
    until(lambda: firefox("GetCurrentURL").endswith("/docs"))
    firefox("Back")
    firefox("ElementClick", **find("[value=paste]"))
    firefox("ElementSendKeys", text="1 2 3 11 12 13", **find("#pasted"))
    firefox("ElementClick", **find("#fit"))
    until(lambda: "Fitted in" in read("#status", "textContent"))
    is_chosen = read("[value=chosen]", "checked")
    assert read("#mode-automatic", "hidden") == is_chosen == ("components" in read("#curl", "textContent"))
