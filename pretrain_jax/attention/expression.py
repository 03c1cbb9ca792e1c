"""Masks as text, for configs and the command line: `causal() & my_masks.stripes(3)`."""

import ast

from pretrain_jax import declared
from pretrain_jax.attention import patterns
from pretrain_jax.attention.masks import Mask
from pretrain_jax.errors import UserError, choose, require

BUILT_IN = {k: v for k, v in vars(patterns).items() if declared.is_declared(v, "mask")}


def parse_mask(expression: str) -> Mask:
    """Reads calls with literal arguments, `&`, `|` and `~`. The text is never evaluated."""
    return _build(_tree(expression))


def imported_names(expression: str) -> list[str]:
    """The import paths that `parse_mask` would follow."""
    nodes = ast.walk(_tree(expression))
    return [ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)]


def _tree(expression: str) -> ast.expr:
    try:
        return ast.parse(expression.strip(), mode="eval").body
    except (SyntaxError, RecursionError):
        raise UserError(
            f"Cannot read the mask {expression!r}. Write it like 'causal() & sliding_window(4)'."
        ) from None


def _build(node: ast.expr) -> Mask:
    match node:
        case ast.BinOp(left, ast.BitAnd(), right):
            return _build(left) & _build(right)
        case ast.BinOp(left, ast.BitOr(), right):
            return _build(left) | _build(right)
        case ast.UnaryOp(ast.Invert(), operand):
            return ~_build(operand)
        case ast.Name() | ast.Attribute():
            return _call(ast.Call(node, [], []))
        case ast.Call(ast.Name() | ast.Attribute()):
            return _call(node)
    raise UserError(f"{ast.unparse(node)!r} is not a mask. Combine masks with &, | and ~.")


def _call(node: ast.Call) -> Mask:
    name = ast.unparse(node.func)
    make = declared.find("mask", name) if "." in name else choose("mask", name, BUILT_IN)
    try:
        keywords = {str(k.arg): ast.literal_eval(k.value) for k in node.keywords}
        mask = make(*map(ast.literal_eval, node.args), **keywords)
    except (TypeError, ValueError) as error:
        raise UserError(f"Bad arguments in the mask {ast.unparse(node)}: {error}") from None
    require(isinstance(mask, Mask), f"{name} should return a Mask.")
    return mask
