"""What a worker process does first. It must not import torch."""

import gc
import signal


def prepare() -> None:
    """Leave Ctrl-C to the parent, and spare the collections that would be a third of torch's import."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(200_000)
