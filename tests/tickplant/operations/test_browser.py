"""Headless Chromium drives each page of `tickplant demo --live`.

With TICKPLANT_SCREENSHOTS naming a folder, a picture of each page is saved there.
"""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.support.ui import Select, WebDriverWait

import hdb
import rtp
import tick
from tests.tickplant.operations.sites import ENVIRONMENT, cli, command, free_ports
from tickplant.config import load
from tickplant.supervisor import records

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs chromium and chromium-driver"),
]
MARKUP = "<img src=x onerror=alert(1)>"
POINTS = """return Bokeh.documents.flatMap((d) => d.roots())
    .map((figure) => figure.renderers.map((r) => r.data_source.get_length()))"""


@pytest.fixture(scope="module")
def demo():
    arguments = command("demo", "--live", "--port", free_ports())
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, text=True, env=os.environ | ENVIRONMENT
    ) as process:
        try:
            _, link, folder = (process.stdout.readline().split()[-1] for _ in range(3))
            yield load(folder), link
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


class Browser(webdriver.Chrome):
    def all(self, selector):
        return self.find_elements("css selector", selector)

    def until(self, condition):
        wait = WebDriverWait(self, 20, 0.1, ignored_exceptions=[StaleElementReferenceException])
        try:
            return wait.until(lambda _: condition())
        except Exception:
            print(self.text("body"))
            raise

    def text(self, selector="main"):
        return self.execute_script("return document.querySelector(arguments[0])?.innerText ?? ''", selector)

    def shows(self, pattern, selector="main"):
        return self.until(lambda: re.search(pattern, self.text(selector)))

    def press(self, text, tag="td"):
        self.until(lambda: [e.click() for e in self.find_elements("xpath", f"//{tag}[.='{text}']")[:1]])

    def choose(self, name, value):
        self.until(lambda: [Select(e).select_by_value(value) for e in self.all(f"select[name={name}]")])

    def points(self):
        """How many each line of each chart on the page has."""
        return self.execute_script(POINTS)

    def picture(self, name):
        if folder := os.environ.get("TICKPLANT_SCREENSHOTS"):
            self.execute_async_script("setTimeout(arguments[0], 700)")
            self.save_screenshot(f"{folder}/console-{name}.png")


@pytest.fixture(scope="module")
def chromium(demo):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (
        "headless",
        "no-sandbox",
        "no-proxy-server",
        "disable-background-networking",
        "hide-scrollbars",
    ):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with Browser(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        size = {"width": 1280, "height": 760, "deviceScaleFactor": 1, "mobile": False}
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        driver.get(demo[0].url("console"))
        driver.shows("tickplant console")
        driver.get(demo[1])
        driver.shows("owner", "#who")
        assert "token" not in driver.current_url
        yield driver


@pytest.fixture
def browser(chromium, demo):
    """After each test: the page raised no error, and fetched nothing from elsewhere."""
    yield chromium
    assert [entry for entry in chromium.get_log("browser") if entry["level"] == "SEVERE"] == []
    events = (json.loads(entry["message"])["message"] for entry in chromium.get_log("performance"))
    urls = [e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"]
    assert [
        url for url in urls if url.startswith("http") and not url.startswith(demo[0].url("console"))
    ] == []


def test_live_prices_move_and_follow_the_chosen_symbol(browser):
    browser.press("Live", "a")
    browser.choose("table", "quote")
    browser.shows("bid_size")
    browser.press("MSFT")
    browser.shows("MSFT price")
    browser.until(lambda: len(browser.points()) == 2)
    before, (_, (drawn,)) = browser.text("tr.picked"), browser.points()
    browser.until(lambda: browser.points()[1][0] > drawn + 5 and browser.text("tr.picked") != before)
    assert all(browser.points()[0])
    browser.picture("live")


def test_the_overview_shows_each_process_and_turns_red_with_one(browser, demo):
    project, _ = demo
    browser.press("Overview", "a")
    browser.shows(f"{len(project.listeners)} of {len(project.listeners)}")
    assert len(browser.all(".topology path")) == len(project.listeners) - 1
    browser.until(lambda: browser.points() and browser.points()[0][0] >= 5)
    browser.picture("overview")
    os.kill(pid := records.read(project, "ranges")["pid"], signal.SIGSTOP)
    try:
        browser.shows(r"ranges[\s\S]*fault[\s\S]*lag [1-9]", ".process.down")
    finally:
        os.kill(pid, signal.SIGCONT)
    browser.until(lambda: not browser.all(".process.down"))


def test_saved_and_served_tables_show_as_grids_and_charts(browser, demo):
    browser.until(lambda: "quant_ranges" in rtp.connect(demo[0].address("scheduler")).tables())
    browser.press("Tables", "a")
    browser.press("quant_ranges")
    browser.shows("spread_px")
    browser.press("daily_volume")
    browser.shows("480 rows")
    browser.choose("view", "chart")
    browser.until(lambda: browser.points() == [[20] * 16])
    browser.picture("tables")


def test_sql_gives_rows_or_says_what_is_wrong(browser):
    browser.press("SQL", "a")
    browser.press("Run", "button")
    browser.shows(r"24 rows[\s\S]*AAPL")
    browser.picture("sql")
    browser.all("textarea")[0].send_keys(" nonsense")
    browser.press("Run", "button")
    browser.shows("nonsense", "#problem")
    assert not browser.all("table")


def test_a_jobs_run_is_pushed_to_the_page(browser, demo):
    browser.press("Jobs", "a")
    browser.shows("Print the busiest symbols")
    (demo[0].root / "jobs" / "report.py").write_text(f"print({MARKUP!r})")
    browser.shows(r"report.py\s+succeeded", "section:nth-child(2)")
    browser.press("report.py", "section[2]//td")
    browser.shows(re.escape(MARKUP), "pre")
    browser.picture("jobs")


def test_checks_are_plotted_against_their_bounds(browser):
    browser.press("Checks", "a")
    browser.shows("failed", "td.bad")
    browser.until(lambda: browser.points() and browser.points()[0][1:] == [20] * 4)
    assert browser.points()[0][0] > 5
    browser.picture("checks")


def test_loads_are_listed(browser):
    browser.press("Loads", "a")
    browser.until(lambda: len(browser.all("td.good")) == 20 and browser.points() == [[20, 20]])
    browser.picture("loads")


def test_users_text_stays_text(browser, demo):
    project, _ = demo
    hdb.Database(project.database_path).save("notes", {"text": [MARKUP], "n": [1]}, method="flat")
    with tick.Publisher(project.address("plant")) as feed:
        feed.publish("quote", (MARKUP, 1.0, 2.0, 1, 1))
    with tick.Subscriber(project.address("plant"), start="now", name=MARKUP):
        for page in ("Overview", "Live", "Tables"):
            browser.press(page, "a")
            if page == "Tables":
                browser.press("notes")
            browser.shows(re.escape(MARKUP))
            assert not browser.all("img")


def test_a_user_sees_their_tables_until_their_key_is_revoked(browser, demo):
    project, _ = demo
    cli("keys", "add", "guest", "--read", "quote", cwd=project.root)
    browser.get(cli("console", "--key", "guest.key", cwd=project.root).strip())
    browser.shows("guest", "#who")
    browser.press("Tables", "a")
    browser.shows(r"^table\s+kind\s+quote\s+streamed\s*$", ".grid")
    browser.press("Loads", "a")
    browser.shows("No rows")
    cli("keys", "revoke", "guest", cwd=project.root)
    browser.shows("has been revoked")
    assert not browser.all("table")
