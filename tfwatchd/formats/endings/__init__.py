"""How a job ended, by the last lines of its output."""
