"""The library's keywords, spelt as the command's options."""

import ast
import re
import shlex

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


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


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
