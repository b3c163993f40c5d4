"""`python -m oxccl` is the `oxccl` command, for where pip's folder of programs is not on the path."""

import os
import signal
import sys

from . import paths

if __name__ == "__main__":
    # Python ignores these, and the command and all that it starts would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(paths.program(), ["oxccl", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"oxccl: {error}")
