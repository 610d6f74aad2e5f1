"""What the command says on standard error, and the status that it exits with."""

import os
import sys
import traceback
import warnings

import click

from linbayes.cli.shell_terms import in_shell_terms

VERDICT_STATUS = {"pass": 0, "consistent": 0, "fail": 1, "inconclusive": 3}
BAD_INPUT = 2
#: Python and click exit with 1 in these cases, which a script would take for the verdict "fail".
CRASHED, INTERRUPTED, PIPE_CLOSED = 4, 130, 141


class Commands(click.Group):
    """Subcommands whose warnings become notes, and whose bad input gets one message."""

    def invoke(self, ctx: click.Context) -> object:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: note(str(message))
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the last flush
            ctx.exit(PIPE_CLOSED)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except (ValueError, TypeError, OSError) as error:
            note(f"Error: {error}")
            ctx.exit(BAD_INPUT)
        except MemoryError as error:
            detail = f" {str(error).rstrip('.')}." if str(error) else ""
            note(
                f"Error: There is not enough memory.{detail} "
                "Use fewer columns or levels, or a machine with more memory."
            )
            ctx.exit(CRASHED)
        except Exception:
            traceback.print_exc()
            ctx.exit(CRASHED)


def note(text: str) -> None:
    """Say something on standard error, once."""
    from linbayes.results.display import plain

    said = click.get_current_context().meta.setdefault("linbayes.notes", set())
    if text not in said:
        said.add(text)
        click.echo(plain(in_shell_terms(text)), err=True)
