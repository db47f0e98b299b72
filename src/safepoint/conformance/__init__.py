"""For the maintainers of other runtimes: the base of a driver for `safepoint conform`."""

from safepoint.conformance._driver import Driver, Status

__all__ = ["Driver", "Status"]
