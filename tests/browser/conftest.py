import json
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select

from support.programs import wait_until


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, path, fragment=""):
        self.driver.get("about:blank")
        self.driver.get(f"{path.as_uri()}#{fragment}")

    def script(self, text, *arguments):
        """Runs once the page has caught up, and its charts are drawn."""
        self.driver.execute_async_script("setTimeout(arguments[0], 30)")
        wait_until(lambda: not self.driver.find_elements(By.CSS_SELECTOR, "[aria-busy]"), 30)
        return self.driver.execute_script(text, *arguments)

    def texts(self, selector):
        return self.script(
            "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent)", selector
        )

    def find(self, selector):
        return self.script("return document.querySelector(arguments[0])", selector)

    def choose(self, selector, value):
        Select(self.find(selector)).select_by_value(value)


@pytest.fixture(scope="session")
def driver():
    if not shutil.which("chromedriver"):
        pytest.skip("Chromium and its chromedriver are not installed")
    options = webdriver.ChromeOptions()
    # No name resolves, so that the browser itself reaches nothing either.
    for argument in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.get("about:blank")
        browser.get_log("performance")
        yield browser


@pytest.fixture
def page(driver):
    """Fails the test if the page logged anything, or asked the network for anything."""
    driver.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride", {"width": 1300, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    )
    yield Page(driver)
    messages = [json.loads(entry["message"])["message"] for entry in driver.get_log("performance")]
    requests = [
        message["params"]["request"]["url"] for message in messages if message["method"] == "Network.requestWillBeSent"
    ]
    assert driver.get_log("browser") == []
    assert [
        url
        for url in requests
        if not url.startswith(("data:", "blob:", "about:", "chrome")) and "/report.html" not in url
    ] == []
