"""From what was asked to a plan. Nothing here does I/O."""
