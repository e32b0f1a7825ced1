"""The command line. Commands import what they need, so that ``--help`` is instant."""

import sys
import warnings
from collections.abc import Sequence

import click

from .. import __version__
from .fitting import compare, demo, fit, identify
from .using import design, explain, report, simulate

_INTERRUPTED = 130


@click.group(
    commands=[demo, fit, identify, compare, simulate, explain, report, design],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__)
def gpbeh() -> None:
    """Turn a plant's measured inputs and outputs into a model that simulates, with bands.

    Data files may be delimited text, .xlsx, .mat, .npz or Parquet. For example:

    \b
      gpbeh fit tank.csv --u pump --y level -o tank.npz
      gpbeh report tank.npz test.csv -o report.html
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, with warnings and errors as single lines."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _complain("Warning", message)
        try:
            sys.exit(gpbeh.main(arguments, prog_name="gpbeh", standalone_mode=False) or 0)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(error.exit_code)
        except click.ClickException as error:
            _complain("Error", error.format_message())
            sys.exit(error.exit_code)
        except click.Abort:
            sys.exit(_INTERRUPTED)
        except Exception as error:
            is_expected = isinstance(error, ValueError | OSError | ImportError)
            _complain("Error", error if is_expected else f"{type(error).__name__}: {error}")
            sys.exit(1)


def _complain(kind: str, message: object) -> None:
    click.echo(f"{kind}: {' '.join(str(message).splitlines())}", err=True)
