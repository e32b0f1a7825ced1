"""Kernels to and from text and plain data. Text is parsed, never evaluated."""

import ast
import math
from collections.abc import Mapping
from typing import Any

from .lagged import Decay, Hammerstein
from .matrix import Coregional, PerOutput
from .scalar import RBF, Constant, Linear, Matern, Polynomial, Volterra
from .spec import Kernel, Product, Sum, as_kernel
from .user import Custom, Features, RankOne, UserKernel

_WRITTEN = (Constant, Linear, Polynomial, Volterra, RBF, Matern, Hammerstein, Decay, PerOutput, Coregional)
_BY_WORD: dict[str, Any] = {kind.__name__.lower(): kind for kind in _WRITTEN}
_BY_NAME: dict[str, Any] = {
    kind.__name__: kind for kind in (*_WRITTEN, Sum, Product, Features, RankOne, Custom)
}
_CONSTANTS = {"true": True, "false": False, "inf": math.inf}
_LONGEST_TEXT = 20_000


def kernel_from(kernel: Any) -> Kernel:
    """Return the kernel that a `kernel=` argument means: a Kernel, its text, or a GPyTorch kernel."""
    return parse(kernel) if isinstance(kernel, str) else as_kernel(kernel)


def parse(text: str) -> Kernel:
    """Read a kernel written as on the command line.

    Examples
    --------
    >>> parse("matern(pump, 'flow rate', nu=1.5) + linear(y)")
    Matern('pump', 'flow rate', nu=1.5, ard=True) + Linear('y', ard=False)
    """
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"the kernel's text is over the limit of {_LONGEST_TEXT} characters")
    try:
        return _kernel(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else str(error)
        raise ValueError(
            f"cannot read the kernel {text!r}: {reason}. An example is 'rbf(u)+linear(y)'"
        ) from error


def code_names(*kernels: Kernel) -> dict[int, str]:
    """Return a distinct name for each piece of user code in the kernels, by the id of its origin."""
    names: dict[int, str] = {}
    for part in (part for kernel in kernels for part in kernel.walk()):
        if isinstance(part, UserKernel) and id(part.origin) not in names:
            names[id(part.origin)] = (
                f"{part.name}#{len(names) + 1}" if part.name in names.values() else part.name
            )
    return names


def to_data(kernel: Kernel, names: Mapping[int, str]) -> dict[str, Any]:
    """Return a kernel whose parameters are all numbers as data for JSON, given its `code_names`."""
    if _BY_NAME.get(type(kernel).__name__) is not type(kernel):
        raise ValueError(
            f"a {type(kernel).__name__} cannot be saved; write it as Features or a GPyTorch kernel"
        )
    own = isinstance(kernel, UserKernel)
    return {
        "kind": type(kernel).__name__,
        "signals": list(kernel.signals),
        "kernels": [to_data(inner, names) for inner in kernel.kernels],
        "settings": kernel.stored() | {"name": names[id(kernel.origin)]} if own else kernel.settings,
    }


def from_data(data: Mapping[str, Any], code: Mapping[str, Any]) -> Kernel:
    """Rebuild a kernel from `to_data`, with the user's `code` by name."""
    kind, settings = _BY_NAME[data["kind"]], data["settings"]
    own = [code[settings["name"]]] if issubclass(kind, UserKernel) else []
    return kind(*own, *data["signals"], *(from_data(inner, code) for inner in data["kernels"]), **settings)


def _kernel(node: ast.expr) -> Kernel:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Mult):
        return (Sum if isinstance(node.op, ast.Add) else Product)(_kernel(node.left), _kernel(node.right))
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    word = call.func.id.lower() if isinstance(call.func, ast.Name) else ast.unparse(call.func)
    if word not in _BY_WORD:
        raise TypeError(f"{word!r} is none of {', '.join(_BY_WORD)}")
    kind = _BY_WORD[word]
    holds_kernels = kind in (Decay, PerOutput, Coregional)
    arguments = [_kernel(argument) if holds_kernels else _argument(argument) for argument in call.args]
    return kind(*arguments, **{str(keyword.arg): _value(keyword.value) for keyword in call.keywords})


def _argument(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):
        return node.id
    return node.value if isinstance(node, ast.Constant) else _kernel(node)


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return [_value(item) for item in node.elts]
    if isinstance(node, ast.Name) and node.id.lower() in _CONSTANTS:
        return _CONSTANTS[node.id.lower()]
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return -_value(node.operand)
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return node.value
    raise TypeError(f"{ast.unparse(node)} is not a number")
