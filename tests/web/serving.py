"""Starts `farm serve` and Chromium, as a user would."""

import contextlib
import os
import re
import shutil
import signal
import subprocess

from selenium import webdriver

from tests.command import FARM
from tests.conftest import need


@contextlib.contextmanager
def served(folder, *options, **environment):
    """Gives its address."""
    command = [FARM, "serve", "--port", "0", *map(str, options)]
    inherited = {name: value for name, value in os.environ.items() if name != "FARM_DASHBOARD_TOKEN"}
    with subprocess.Popen(
        command, cwd=folder, env=inherited | environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield "http://127.0.0.1:" + re.search(r"http://\S+:(\d+)", server.stdout.readline())[1]
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = need(shutil.which("chromium"), "Chromium")
    for argument in (
        "--headless",
        "--no-sandbox",  # it refuses to run as root otherwise
        "--disable-dev-shm-usage",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
        # No name is looked up, so neither a page nor the browser can reach another host.
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--window-size=1280,900",
    ):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # Given a driver, Selenium does not start its manager, which downloads one and reports usage.
    return webdriver.Chrome(options, webdriver.ChromeService(need(shutil.which("chromedriver"), "chromedriver")))


def emulate(browser, width=1280, height=900, scheme="light"):
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
