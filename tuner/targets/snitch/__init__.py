"""The Snitch cluster, through Quidditch."""
