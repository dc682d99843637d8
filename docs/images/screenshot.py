"""Run this file to draw the README's picture of the dashboard, from the demo's sample."""

import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

DEMO = [Path(sys.executable).with_name("cxrelay"), "demo", "--backend", "cpu"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

with subprocess.Popen(DEMO, stdout=subprocess.PIPE, text=True) as demo, sync_playwright() as tools:
    try:
        link = next(line for line in demo.stdout if line.startswith("Log in")).split()[-1]
        browser = tools.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 900}, locale="en-GB")
        page.goto(link)
        page.locator("[data-row]").click()
        page.get_by_role("button", name="Ask for a sharper picture").click(timeout=60_000)
        film = page.get_by_alt_text("The chest X-ray")
        expect(film).to_have_js_property("naturalWidth", 768, timeout=60_000)
        expect(page.get_by_alt_text("Heat map")).to_be_visible()
        page.screenshot(path=Path(__file__).with_name("dashboard.jpg"), quality=88)
    finally:
        demo.terminate()
