from urllib.parse import urlsplit

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import program
from tiletune.service.app import create_app
from tiletune.service.state import Service
from tiletune.system import launch_token, sandbox

expect.set_options(timeout=120_000)


@pytest.fixture
def service(store):
    return Service(store)


@pytest.fixture
def http(service):
    """The routes in this process. Nothing runs its jobs."""
    headers = {"Authorization": f"Bearer {service.launch_token}"} if sandbox.obstacle() else {}
    return TestClient(create_app(service), base_url="http://127.0.0.1:8000", headers=headers)


@pytest.fixture
def browse(start):
    """Opens a page on a URL. A test fails on a script's error, a dialog or a request elsewhere."""
    trouble = []
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

    def on_console(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            trouble.append(message.text)

    def open_page(url, **options):
        permissions = ["clipboard-read", "clipboard-write"]
        page = browser.new_page(base_url=url, permissions=permissions, **options)
        if token := launch_token.find("127.0.0.1", urlsplit(url).port):
            page.context.add_cookies([{"name": "tiletune", "value": token, "url": url}])
        page.set_default_timeout(120_000)
        page.on("console", on_console)
        page.on("response", lambda r: r.status in (404, 500) and trouble.append(r.url))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        own = (url, "data:", "blob:")
        page.on("request", lambda r: r.url.startswith(own) or trouble.append(r.url))
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=quiet)
        yield open_page
        browser.close()
    assert trouble == []


@pytest.fixture
def page(start, browse):
    return browse(start.service().url)
