"""All I/O with a cluster: connection, list-and-watch, writes, Helm."""
