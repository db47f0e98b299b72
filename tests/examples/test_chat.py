"""The chat example, as a process of its own, driven by Chromium."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import anyio
import pytest

import safepoint as sp
from tests.support.provider_server import KEY, Call, ProviderServer

pytestmark = pytest.mark.service

SERVER = Path(__file__).parents[2] / "examples" / "chat" / "server.py"
ENDLESS = "Count to 9999"


class Server:
    def __init__(self, folder):
        self.folder, self.port, self.process, self.output = folder, 0, None, ""

    def start(self, *options):
        self.process = subprocess.Popen(
            [sys.executable, SERVER, "--port", str(self.port), *options],
            cwd=self.folder,
            env={**os.environ, "OPENAI_API_KEY": KEY},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        line = self.process.stdout.readline()
        self.url, self.port = re.fullmatch(r"Open (http://127.0.0.1:(\d+)/)\n", line).groups()

    def end(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        self.output += self.process.communicate()[0]

    def history(self, page):
        with (
            closing(sp.SqliteStore(self.folder / ".safepoint" / "chat.db")) as store,
            anyio.from_thread.start_blocking_portal() as portal,  # Playwright has a loop here
        ):
            result = portal.call(sp.Runs(store).result, page.url.partition("#")[2])
        shown = [each for each in result.messages if each.role != "tool" and not each.synthetic]
        return [each.text for each in shown if each.text]


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path)
    yield server
    if server.process and server.process.returncode is None:
        server.end()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if (program := shutil.which("chromium-headless-shell")) is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("needs Chromium: run .ci/services chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_page() as page:
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def say(page, text, button="Send"):
    page.get_by_label("Message").fill(text)
    click(page, button)


def sees(page, selector, text):
    page.locator(selector).filter(has_text=text).last.wait_for()


def texts(page):
    return page.locator("#log > .user, #log > .assistant:not(:empty)").all_text_contents()


def counts_from_one(text):
    return text.split() == [str(number + 1) for number in range(len(text.split()))]


def test_stop_steer_reload_a_kill_and_a_shutdown(server, page):
    server.start()
    page.goto(server.url)
    sees(page, "#model", "scripted")
    say(page, ENDLESS)
    sees(page, ".assistant", "1 2 3 4 5 ")
    page.reload()
    sees(page, ".assistant", "1 2 3 ")
    sees(page, ".assistant", f" {len(texts(page)[-1].split()) + 3} ")

    markup = "<img src=x onerror=alert(1)> <b>hi</b>"
    say(page, markup, "Steer")
    sees(page, ".assistant", "refund an order.")
    sees(page, "#status", "Ready")
    assert texts(page) == server.history(page)
    assert counts_from_one(texts(page)[1])
    assert markup in texts(page)[3]
    assert page.locator("#log img, #log b").count() == 0

    say(page, ENDLESS)
    page.locator(".assistant").nth(2).filter(has_text="1 2 3 4 5 ").wait_for()
    for how in (signal.SIGKILL, signal.SIGINT):
        server.end(how)
        sees(page, "#status", "Reconnecting")
        reached = max(len(each[-1].split()) for each in (texts(page), server.history(page)))
        server.start()
        page.locator(".assistant").nth(2).filter(has_text=f" {reached + 3} ").wait_for()
    click(page, "Stop")
    sees(page, "#status", "Stopped")
    *before, cut_by_the_shutdown, rest = server.history(page)
    assert texts(page) == [*before, cut_by_the_shutdown + rest]
    assert (len(before), counts_from_one(texts(page)[-1])) == (5, True)
    assert server.output == ""  # uvicorn would complain of a stream that held its shutdown up


def test_approve_edit_and_deny(server, page):
    server.start()
    page.goto(server.url)
    click(page, "Refund order 7")
    sees(page, ".call", "kettle")
    sees(page, "#status", "Waiting for you")
    server.end()
    click(page, "Approve")
    sees(page, "#problem", "did not work")
    server.start()
    page.reload()
    click(page, "Approve")
    sees(page, ".assistant", "Refunded $40 for order 7.")
    sees(page, "#status", "Ready")

    say(page, "Refund order 8")
    click(page, "Edit")
    page.get_by_label("Arguments").fill('{"order": "8", "amount": "much"}')
    click(page, "Approve")
    sees(page, "#problem", "still open")
    page.get_by_label("Arguments").fill('{"order": "8", "amount": 15}')
    click(page, "Approve")
    sees(page, ".assistant", "Refunded $15 for order 8.")
    sees(page, "#status", "Ready")

    say(page, "Refund order 9")
    click(page, "Deny")
    sees(page, ".assistant", "leave it there.")
    sees(page, "#status", "Ready")
    assert page.locator(".outcome").all_text_contents() == [*["ok"] * 5, "denied"]
    assert texts(page) == server.history(page)
    server.end()
    assert re.findall(r"Paying back (.*)", server.output) == ["$40 for order 7", "$15 for order 8"]


def test_a_model_on_an_openai_compatible_server(server, page):
    with ProviderServer([Call("look_up_order", {"order": "7"})], ["A ", "kettle."]) as provider:
        server.start("--model", "small", "--url", f"{provider.url}/v1")
        page.goto(server.url)
        say(page, "What is order 7?")
        sees(page, ".assistant", "A kettle.")
        sees(page, "#model", "small")
    assert page.request.get(server.url, headers={"Host": "other.example"}).status == 400
