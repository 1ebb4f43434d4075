"""One file for each alert, which says that something is wrong. The causes say why."""
