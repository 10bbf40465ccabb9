"""The viewer's page in Firefox. Playwright drives only a build of its own, so this speaks Marionette."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest
from view_modules import history, write_passes

import hlotool

PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "network.connectivity-service.enabled": False}
PATIENCE = 120  # seconds

TOUR = """
const done = arguments[0], seen = {errors: []};
window.addEventListener("error", (event) => seen.errors.push(event.message));
window.addEventListener("unhandledrejection", (event) => seen.errors.push(String(event.reason)));
const found = async (selector) => {
  while (document.body.hasAttribute("aria-busy") || !document.querySelector(selector)) {
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
  return document.querySelector(selector);
};
(async () => {
  seen.box = (await found(".box")).textContent;
  (await found("#members td a")).click();
  seen.row = (await found(".row.selected")).textContent;
  seen.node = (await found(".node.selected title")).textContent;
  for (const [key, selector] of [["2", "#live"], ["4", "#diff"]]) {
    document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    seen[selector] = (await found(selector)).textContent;
  }
  seen.address = location.hash;
  done(seen);
})();
"""


@contextmanager
def marionette(firefox, profile):
    """Starts Firefox on a port of its own choice, and gives a function that sends it a command."""
    (profile / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});' for k, v in PREFERENCES.items()))
    command = [firefox, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port, deadline = profile / "MarionetteActivePort", time.monotonic() + PATIENCE
            while not (port.exists() and port.read_text()):
                assert process.poll() is None and time.monotonic() < deadline, "Firefox did not start"
                time.sleep(0.1)
            with socket.create_connection(("127.0.0.1", int(port.read_text())), PATIENCE) as connection:
                stream = connection.makefile("rb")

                def receive():
                    length = b""
                    while (character := stream.read(1)).isdigit():
                        length += character
                    return json.loads(stream.read(int(length)))

                def send(name, **parameters):
                    message = json.dumps([0, 1, f"WebDriver:{name}", parameters]).encode()
                    connection.sendall(b"%d:%s" % (len(message), message))
                    _, _, error, result = receive()
                    assert error is None, error
                    return result

                receive()
                send("NewSession")
                yield send
        finally:
            process.terminate()


def test_the_page_works_in_firefox(tmp_path):
    if not (firefox := shutil.which("firefox-esr")):
        pytest.skip("needs Debian's firefox-esr on the PATH")
    hlotool.view(write_passes(tmp_path / "dump", history())).save(tmp_path / "page.html")
    (tmp_path / "profile").mkdir()
    with marionette(firefox, tmp_path / "profile") as send:
        send("Navigate", url=(tmp_path / "page.html").as_uri())
        seen = send("ExecuteAsyncScript", script=TOUR, args=[])["value"]
    assert seen["errors"] == []
    assert seen["box"].startswith("block_*") and f"{seen['node']} = f32[8,64]" in seen["row"]
    assert "KiB at step" in seen["#live"] and "%out" in seen["#diff"] and "tab=Diff" in seen["address"]
