"""From a snapshot to what is true now. Nothing here does I/O."""
