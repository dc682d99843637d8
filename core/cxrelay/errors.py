"""Failures that a user can act on."""

import errno

REMEDIES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "Free some space, and run the command again."),
    **dict.fromkeys((errno.EACCES, errno.EPERM), "Name another path, or run as its owner."),
}


class CxrelayError(Exception):
    """Says what happened and what to do. The command line shows it without a traceback."""


class RefusedError(CxrelayError):
    """One film or message cannot be assessed. The text becomes its result's `reason`."""


class TooNewError(RefusedError):
    """A later cxrelay wrote the message. It may be sound, so it waits for an upgrade."""


class BoardError(CxrelayError):
    """The FPGA board is away or at fault. The film is not, so it waits."""


class StorageError(CxrelayError):
    """The cloud's database or bucket is away or failing. The work is sound, so it waits."""


class InvalidError(CxrelayError):
    """What a user entered cannot be right. A form shows this, and keeps the rest."""


def explain(error: OSError) -> str:
    remedy = REMEDIES.get(error.errno or 0, "Check the path, or name another.")
    return f"{error.filename or 'A file'} cannot be used: {error.strerror}. {remedy}"
