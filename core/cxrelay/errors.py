"""Failures that a user can act on."""


class CxrelayError(Exception):
    """Says what happened and what to do. The command line shows it without a traceback."""


class RefusedError(CxrelayError):
    """One film or message cannot be assessed. The text becomes its result's `reason`."""


class BoardError(CxrelayError):
    """The FPGA board is away or at fault. The film is not, so it waits."""
