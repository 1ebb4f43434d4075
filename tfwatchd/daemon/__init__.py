"""The long-running process: settings, the loop, HTTP and systemd."""
