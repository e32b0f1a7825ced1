"""The ``gpbeh`` process."""

import gc

from .cli import main


def run() -> None:
    """Run the command line. Collecting among the objects that torch's import makes would take a second."""
    gc.set_threshold(200_000)
    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
