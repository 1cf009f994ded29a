"""Making new expressions from old ones."""

from collections.abc import Callable, Mapping

from tdsl.lowering.ir.build import rebuild
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.labels import inherit


class Rewriter:
    """Applies `step` to every node, operands first. It remembers its work, so shared nodes are visited once."""

    def __init__(self, step: Callable[[Expr], Expr | None], known: Mapping[Expr, Expr] | None = None) -> None:
        self.step = step
        self.done = dict(known or {})

    def __call__(self, root: Expr) -> Expr:
        done = self.done
        for node in walk(root, operands=lambda node: () if node in done else node.args):
            if node not in done:
                fresh = inherit(rebuild(node, [done[arg] for arg in node.args]), node)
                done[node] = inherit(self.step(fresh) or fresh, fresh)
        return done[root]


def substitution(replacements: Mapping[Expr, Expr]) -> Rewriter:
    """Replaces all the given nodes at once."""
    return Rewriter(lambda node: None, replacements)


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    return substitution(replacements)(root)
