"""Held keys, tiny windows, and terminals that go away."""

import pytest
from textual.command import CommandList

from tests.support.ui import operating


@pytest.mark.parametrize(("action", "entry"), [("command_palette", "Details"), ("change_theme", "colour-blind")])
async def test_paging_in_a_palette_that_is_not_drawn_yet(cluster, action, entry):
    cluster.add_gpu_nodes("gpu-1")
    async with operating(cluster, "watch") as user:
        await user.sees("gpu-1")
        await user.app.run_action(action)
        await user.sees(entry)
        commands = user.app.screen.query_one(CommandList)
        # The state between the arrival of the commands and the next frame, which a held key hits.
        commands.display = False
        await user.until(lambda: not commands.scrollable_content_region)
        commands.set_options(list(commands.options)).highlighted = 0
        await user.press("pagedown", "pageup", "escape")
        await user.sees("gpu-1", absent="Search for")
