"""`sweep ui` on the workspace's own store, in a real browser."""

import re
import shutil
import signal
import socket
from contextlib import ExitStack, suppress

import pytest
from playwright.sync_api import expect

from orchestrator import api
from tests import inline
from tests.browsing import browse, new_profile
from tests.processes import wait_for
from tests.studies import write_study

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs it")]

MARKUP = (
    "<img src=x onerror=alert(1)> *a* _b_ [c](d) `e` :smile: @f www.g.org a_b 1|2 \\ ~~h~~ &lt;"
)


def test_the_printed_links_lead_a_new_browser_to_all_of_the_sweep(jobs, workspace, start):
    api.run(write_study(description=MARKUP))
    inline.empty_store(workspace)  # so that it is `ui` which publishes the sweep
    with ExitStack() as stack:
        with suppress(OSError):  # then something else has it
            stack.enter_context(socket.create_server(("127.0.0.1", 5000)))
        server = start("ui")
        wait_for(lambda: "All experiments" in server.out or server.process.poll())
    assert ":5000/" not in server.out, server.err

    browse(server.out)
    with new_profile() as page:
        page.goto(re.search(r"All experiments: (\S+)", server.out)[1])
        page.get_by_role("link", name="tiny", exact=True).click()
        page.get_by_role("grid").get_by_role("link", name="tiny", exact=True).click()
        expect(page.get_by_role("link", name="Leaderboard")).to_be_in_viewport()
        expect(page.get_by_text(MARKUP, exact=True)).to_be_attached()

    server.process.send_signal(signal.SIGINT)
    server.finish(130)
    wait_for(lambda: not server.family())
