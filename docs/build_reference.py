"""Write reference.md from the docstrings. Usage: python docs/build_reference.py"""

import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path

import gpbeh as gb

PAGE = Path(__file__).with_name("reference.md")


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


def markdown(docstring):
    """Return numpydoc as Markdown: its sections of names become lists."""
    lead, *parts = re.split(r"\n\n([A-Z][\w ]+)\n-{3,}\n", docstring.replace("``", "`"))
    for title, body in zip(parts[::2], parts[1::2], strict=True):
        if title == "Examples":
            body = f"```pycon\n{body}\n```"
        else:
            entries = [entry.split("\n") for entry in re.split(r"\n(?=\S)", body)]
            body = "\n".join(" ".join([f"- `{first}`", *map(str.strip, rest)]) for first, *rest in entries)
        lead += f"\n\n**{title}**\n\n{body}"
    return lead


def members(kind):
    """Yield each public method or property that no public parent describes."""
    parents = [each for each in kind.__mro__[1:] if each.__name__ in [*gb.__all__, *gb.kernels.__all__]]
    for name, member in inspect.getmembers_static(kind):
        is_own = name[0] != "_" and not any(hasattr(parent, name) for parent in parents)
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        is_ours = inspect.isfunction(function) and function.__module__.startswith("gpbeh")
        if is_own and is_ours and (text := inspect.getdoc(getattr(kind, name))):
            title = name if isinstance(member, property | cached_property) else signature(name, member)
            yield f"- `{title}`\n\n{textwrap.indent(markdown(text), '  ')}"


def entry(name, thing):
    is_called = inspect.isfunction(thing) or name in ("gb.Record", "gb.Lags", "gb.MPC") or ".kernels." in name
    yield f"### {name}"
    if is_called:
        yield "```text\n" + textwrap.fill(signature(name, thing), 100, subsequent_indent="    ") + "\n```"
    yield markdown(inspect.getdoc(thing))
    if inspect.isclass(thing) and ".kernels." not in name:
        yield from members(thing)


def reference():
    public = {name: getattr(gb, name) for name in gb.__all__}
    sections = {
        "Functions": [(f"gb.{name}", each) for name, each in public.items() if inspect.isfunction(each)],
        "Classes": [(f"gb.{name}", each) for name, each in public.items() if inspect.isclass(each)],
    }
    for name, module in public.items():
        if inspect.ismodule(module):
            sections[f"gb.{name}"] = [(f"gb.{name}.{each}", getattr(module, each)) for each in module.__all__]
    blocks = ["# Reference", "`python docs/build_reference.py` writes this page from the docstrings."]
    for title, things in sections.items():
        links = (f"[{name.rpartition('.')[2]}](#{name.replace('.', '').lower()})" for name, _ in things)
        blocks += [f"## {title}", ", ".join(links), *(block for pair in things for block in entry(*pair))]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
