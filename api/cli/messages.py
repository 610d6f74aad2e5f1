"""What the command says on standard error, and the status that it exits with."""

import ast
import os
import re
import shlex
import sys
import traceback
import warnings

import click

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


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def note(text: str) -> None:
    """Say something on standard error, once."""
    from linbayes.results.display import plain

    said = click.get_current_context().meta.setdefault("linbayes.notes", set())
    if text not in said:
        said.add(text)
        click.echo(plain(in_shell_terms(text)), err=True)


_TEXT = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_KEYWORD = re.compile(
    r"(?<= )(sep|decimal|header|dayfirst|sheet|missing|skip|encoding|prior|sigma2?|group_sd|counts"
    r"|group_corr|length|tolerance|se|sigma_by|row_names"
    rf"|weights)=({_TEXT}|\[(?:{_TEXT}|[\d, ])*\]|True|False|lb\.\w+\([^()]*\)|(?=[ .,]|$))"
)
_NAMES = re.compile(r"names=\{'beta': 'w', 's2': 'sigma2'\}")
_NAME = re.compile(rf"names=\{{({_TEXT}): ({_TEXT}|None)\}}")
_STRUCTURE = re.compile(r"errors=(?:lb\.)?(AR1|Unstructured)(?!\()")
_ERRORS = re.compile(rf"errors=lb\.AR1\(({_TEXT}), by=({_TEXT})\)")


def in_shell_terms(message: str) -> str:
    """A message with the library's keywords, such as ``skip=[2, 9]``, spelt as options."""
    message = _NAMES.sub("--name beta=w --name s2=sigma2", message)
    message = _NAME.sub(_as_name_option, message).replace("Give exact() a", "Give a")
    message = _ERRORS.sub(_as_errors_options, message)
    message = _STRUCTURE.sub(lambda found: flag(found[1].lower()), message)
    message = message.replace("column by=", "column in --ar1-by")
    message = message.replace("groups=False", "--no-groups").replace("groups='new'", "--new-groups")
    message = message.replace("with rows=True", "with --save-rows")
    message = message.replace("lb.Neighbours", "--neighbours").replace("lb.Pedigree", "--pedigree")
    message = re.sub(r"\bgroup_cov\b", "--matrix, --neighbours or --pedigree", message)
    return _KEYWORD.sub(_as_option, message)


def _as_errors_options(found: re.Match[str]) -> str:
    time, by = (shlex.quote(text[1:-1]) for text in found.groups())
    return f"--ar1 {time} --ar1-by {by}"


def _as_name_option(found: re.Match[str]) -> str:
    try:
        theirs, ours = map(ast.literal_eval, found.groups())
    except (ValueError, SyntaxError):  # it was part of a user's own text
        return found.group()
    return "--name " + shlex.quote(f"{theirs}={ours or ''}")


def _as_option(found: re.Match[str]) -> str:
    name, text = found.groups()
    if not text:
        return flag(name)
    try:
        value = text.removeprefix("lb.") if text.startswith("lb.") else ast.literal_eval(text)
    except (ValueError, SyntaxError):  # it was part of a user's own text
        return found.group()
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    if name == "skip":
        value = ",".join(map(str, value)) or "none"
    values = value if isinstance(value, list) else [value]
    return " ".join(f"{flag(name)} {_quoted(str(each))}" for each in values)


def _quoted(word: str) -> str:
    """A lone mark is quoted too, or it would read as the sentence's own."""
    return f"'{word}'" if word in (".", ",") else shlex.quote(word)
