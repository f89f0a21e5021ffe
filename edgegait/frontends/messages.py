"""What several front ends tell the user, and what they spare them."""

import io
import logging
import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout

NEEDS_SHAPE = "the shape of one sample is needed: pass --input-shape (such as 100,6), or --data with an .npz"
BUILD_IT = "build that layer from those in docs/operators.md"
NEEDS_TRUST = "so opening it could run code. If you trust its author, pass --trust"
# Colours, and the traceback that TorchScript puts before its cause.
_CLUTTER = re.compile(r"\x1b\[[\d;]*m|The following operation failed in the TorchScript.*Error: ", re.DOTALL)


def summary(error: BaseException) -> str:
    """The first cause of a library's error, in one line without colours."""
    while cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = cause
    return textwrap.shorten(_CLUTTER.sub("", str(error)), 400) or type(error).__name__


@contextmanager
def quietly() -> Iterator[None]:
    """Exporters and converters print, warn and log about their own workings."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(redirect_stderr(io.StringIO()))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.CRITICAL)
        yield
