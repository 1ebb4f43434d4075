"""Every scenario. Importing a module registers its own."""

from tests.gpu import scenarios  # noqa: F401
from tests.lab import defaults, faults, guest_faults, hard_cases, healthy, outside_waits, shared_hosts  # noqa: F401
from tests.lab.stage import SCENARIOS as SCENARIOS
