"""Arguments, and plain-text or JSON output."""
