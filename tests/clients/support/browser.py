"""Headless Chromium, which can reach nothing but loopback."""

import pytest
from conftest import service
from playwright.sync_api import sync_playwright

from support.serving import PATIENCE

# Another site's name, whose owner has pointed it at loopback.
REBOUND = "rebound.test"
FLAGS = [
    f"--host-resolver-rules=MAP {REBOUND} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--no-proxy-server",
    "--disable-quic",
    "--disable-gpu",
]


# Playwright keeps an event loop running in this thread, which the tests of other modules must not meet.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=service("CHROMIUM"), args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def new_page(browser):
    """Opens pages that share nothing. The options are those of Playwright's contexts."""
    contexts = []

    def open_page(**options):
        contexts.append(browser.new_context(**options))
        contexts[-1].set_default_timeout(PATIENCE * 1000)
        return contexts[-1].new_page()

    yield open_page
    for context in contexts:
        context.close()


@pytest.fixture
def page(new_page):
    return new_page()
