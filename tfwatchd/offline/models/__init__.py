"""Runs saved models to measure them. TensorFlow and NumPy are imported only in a child process."""

from tfwatchd.offline.models.files import kind_of
from tfwatchd.offline.models.parent import check, compare, measure
from tfwatchd.offline.models.request import Measured, Request

__all__ = ["Measured", "Request", "check", "compare", "kind_of", "measure"]
