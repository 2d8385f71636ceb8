"""Draws docs/monitor.svg from the real app on the sandbox: python docs/screenshot.py"""

import asyncio
import os
import re
import tempfile
from pathlib import Path

from gputui.cluster.kubeconfig import Kubeconfig
from gputui.cluster.session import Session
from gputui.sandbox import scenarios
from gputui.sandbox.sandbox import Sandbox
from gputui.ui.app import Gputui
from gputui.ui.shell import Launch


async def draw(sandbox):
    kubeconfig = Kubeconfig.find(str(sandbox.kubeconfig))
    session = Session(kubeconfig.target())
    session.store.start()
    app = Gputui(Launch(kubeconfig, session, "watch", simulated=True))
    async with app.run_test(size=(150, 25)) as pilot:
        await pilot.pause(2)
        sandbox.kubelets.machines["train-1"].unhealthy = 1
        await pilot.pause(3)
        # Without the web font, the picture loads nothing from elsewhere.
        picture = re.sub(r"@font-face \{.*?\}", "", app.export_screenshot(), flags=re.DOTALL)
        return picture.replace("<svg ", '<svg xml:space="preserve" ', 1)


with Sandbox() as running, tempfile.TemporaryDirectory() as settings:
    os.environ["XDG_CONFIG_HOME"] = settings
    running.load(scenarios.named("running"))
    Path(__file__).with_name("monitor.svg").write_text(asyncio.run(draw(running)), encoding="utf-8")
