"""Textual's command palette, safe against a held key, and what its entries say."""

from textual.binding import Binding
from textual.command import CommandList, CommandPalette

# By action, for keys whose name is enough in the footer and the help.
_MEANINGS = {
    "details": "Open what is under the cursor",
    "edit": "Change this pool in the wizard",
    "doctor": "Diagnose this node",
    "doctor_all": "Look for problems on every GPU node",
    "diagnose": "Run the checks once more",
    "fix": "Go on to the fix that this finding proposes",
    "yaml": "Read the node's manifest",
    "restart": "Delete the plugin's pod on this node, after a question",
    "sort": "Order the rows by that column; once more reverses",
    "view": "Switch to that tab",
}


def meaning_of(binding: Binding) -> str:
    return binding.tooltip or _MEANINGS.get(binding.action.partition("(")[0], binding.description)


class Palette(CommandPalette):
    DEFAULT_CSS = """
    Palette > Vertical {
        width: 76; max-width: 100%; height: auto; margin-top: 1; visibility: visible;
        border: round $primary; background: $surface;
        &:dark { background: $surface; }
    }
    Palette #--input { border: none; height: 1; margin-bottom: 1; padding: 0 1; }
    Palette #--input.--list-visible { border: none; }
    Palette SearchIcon { display: none; }
    Palette CommandInput, Palette CommandInput:focus { height: 1; padding: 0 1; border: none; }
    Palette #--results { overlay: none; }
    Palette CommandList { max-height: 70vh; border: none; background: $surface; }
    Palette CommandList:focus { border: none; }
    Palette LoadingIndicator { border: none; }
    """

    def _action_command_list(self, action: str) -> None:
        # Paging through a list that has commands and no size yet is a KeyError in Textual.
        if self.query_one(CommandList).scrollable_content_region:
            super()._action_command_list(action)
