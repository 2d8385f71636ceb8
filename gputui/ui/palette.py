"""Textual's command palette, safe against a held key."""

from textual.command import CommandList, CommandPalette


class Palette(CommandPalette):
    def _action_command_list(self, action: str) -> None:
        # Paging through a list that has commands and no size yet is a KeyError in Textual.
        if self.query_one(CommandList).scrollable_content_region:
            super()._action_command_list(action)
