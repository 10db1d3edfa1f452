"""A new user's way through MLflow's UI, in Chromium, from the link that `sweep ui` prints.

python -m tests.browsing OUTPUT, for a finished sweep `tiny` of at least three candidates.
"""

import re
import shutil
import sys
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 60_000


@contextmanager
def new_profile():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = browser.new_context(viewport={"width": 1600, "height": 1000})
        context.set_default_timeout(PATIENCE_MS)
        context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        yield context.new_page()


def follow(page, text):
    with page.context.expect_page() as opened:
        page.get_by_role("link", name=text, exact=True).click()
    return opened.value


def browse(printed):
    with new_profile() as sweep:
        sweep.goto(re.search(r"^tiny: (http\S+)", printed, re.MULTILINE)[1])
        description = sweep.locator("div:has(> p > strong:has-text('Winner:'))")
        expect(description).to_contain_text(re.compile(r"Test accuracy \d+\.\d\d% on 60 images"))
        assert "\\:" not in description.inner_text()
        winner = re.search(r"Winner: candidate (\d+)", description.inner_text())[1]

        board = follow(sweep, "Leaderboard")
        first = board.locator("[row-index='0']").get_by_role("link", name="· tiny")
        expect(first).to_have_text(f"#{winner} winner · tiny")
        expect(board.get_by_role("columnheader", name="train.lr").first).to_be_visible()
        assert "fold" not in board.get_by_role("grid").inner_text()

        charts = follow(sweep, "Score by parameter")
        expect(charts.locator(".scatterlayer .point").nth(2)).to_be_visible()

        model = follow(sweep, "Load its model")
        expect(model.get_by_text("10 outputs, in this order: 0, 1, 2")).to_be_visible()
        expect(model.get_by_text("mlflow.pyfunc.load_model")).to_be_visible()
        model.get_by_role("link", name="Models", exact=True).first.click()
        expect(model.get_by_role("link", name=f"tiny #{winner}", exact=True)).to_be_visible()

        files = follow(sweep, "Figures")
        picture = files.locator("img[src^='data:image/png'], img[src^='blob:']").first
        assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 100
        files.get_by_text("leaderboard.csv").click()
        expect(files.get_by_role("columnheader", name="Candidate").first).to_be_visible()


if __name__ == "__main__":
    browse(sys.argv[1])
