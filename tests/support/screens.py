"""The screen of `top`, drawn in this process."""

import io

from tfwatchd.cli.output import PlainConsole
from tfwatchd.views import screen
from tfwatchd.views.text import Styled


def drawn(seen, columns=80, rows=24, position=0, note=""):
    console = PlainConsole(io.StringIO())
    console.size = (columns, rows)
    console.print(screen.draw(console, seen, position, Styled(note, "")))
    return console.file.getvalue().splitlines()
