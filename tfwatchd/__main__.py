"""`python -m tfwatchd`."""

from tfwatchd.cli.main import main

raise SystemExit(main())
