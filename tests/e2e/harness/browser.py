"""Headless browsers, driven as a person would: by what the page says."""

import json
import os
import shutil

from selenium import webdriver
from selenium.common.exceptions import ElementClickInterceptedException, StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from .waiting import wait_until

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
         "--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--hide-scrollbars",
         "--force-prefers-reduced-motion", "--window-size=1400,1000"]

# It ends when the page has begun to load the place, so that nothing is then looked for in the one before.
GO_TO = """return location.hash.slice(1) === arguments[0] || new Promise(done => {
    addEventListener('hashchange', () => done(true), {once: true}); location.hash = arguments[0]})"""


def program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on PATH; run scripts/install-packages test"
    return path


class Reader:
    """What both browsers can do."""

    def all(self, selector):
        return self.find_elements(By.CSS_SELECTOR, selector)

    def see(self, selector, text=""):
        """Waits for an element whose text holds `text`, and returns it."""
        script = "return [...document.querySelectorAll(arguments[0])].find(e => e.innerText?.includes(arguments[1]))"
        return wait_until(lambda: self.execute_script(script, selector, text), f"{text!r} in {selector}")

    def miss(self, selector):
        wait_until(lambda: not self.all(selector), f"{selector} to go")

    def press(self, label, within="body"):
        """Clicks the button or link that says `label`, once nothing covers it."""
        def click():
            try:
                self.see(f"{within} :is(button, a)", label).click()
            except (ElementClickInterceptedException, StaleElementReferenceException):
                return False
            return True
        wait_until(click, f"{label!r} to hold still")

    def fill(self, label, text):
        box = self.see("label", label).find_element(By.TAG_NAME, "input")
        box.clear()
        box.send_keys(text)

    def choose(self, label, value):
        """In the list whose label, shown or not, holds `label`."""
        script = """return [...document.querySelectorAll('select')].find(
            e => (e.ariaLabel ?? e.labels[0].firstChild.innerText).includes(arguments[0]))"""
        Select(wait_until(lambda: self.execute_script(script, label), f"the list {label!r}")).select_by_value(value)

    def value(self, label):
        return self.see("label", label).find_element(By.TAG_NAME, "input").get_property("value")

    def submit(self, label):
        self.press(label, within="dialog footer")

    def type(self, *keys):
        ActionChains(self).send_keys(*keys).perform()

    def sign_in(self, gw, place="/", url=None):
        """To the dashboard, which may be at another `url` than the admin address."""
        self.get(gw.cli("dashboard", *["--url", url] * bool(url)).stdout.strip())
        self.see("h1", "Rate limit usage")
        self.execute_script(GO_TO, place)
        self.miss("body.loading")

    def sign_in_as_holder(self, url, key):
        self.get(f"{url}/_weir/")
        self.fill("API key", key + Keys.ENTER)


class Browser(Reader, webdriver.Chrome):
    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = program("chromium")
        options.accept_insecure_certs = True
        # Chromium's sandbox refuses to run as root.
        for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        super().__init__(service=Service(program("chromedriver")), options=options)

    def resize(self, width, height):
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride",
                             {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600})

    def start_afresh(self, width=1280):
        """Forgets what earlier tests left."""
        self.resize(width, 1000)
        self.console()
        self.requested()

    def console(self):
        """The warnings and errors since the last call."""
        return [entry["message"] for entry in self.get_log("browser") if entry["level"] in ("WARNING", "SEVERE")]

    def requested(self):
        """The URLs asked of any server since the last call."""
        events = (json.loads(entry["message"])["message"] for entry in self.get_log("performance"))
        urls = [event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"]
        return [url for url in urls if not url.startswith(("data:", "chrome:", "about:"))]
