"""Plans, findings and rows as lines of text, the same on the screens and on the command line."""
