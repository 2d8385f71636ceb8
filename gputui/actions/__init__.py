"""What the commands and the screens both call: plan, apply, verify, undo, diagnose."""
