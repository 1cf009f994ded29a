"""Making new expressions from old ones."""

from collections.abc import Callable, Mapping, Sequence

from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import rebuild
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.labels import inherit
from tdsl.lowering.ir.types import INDEX


class Rewriter:
    """Applies `step` to every node, operands first. It remembers its work, so shared nodes are visited once."""

    def __init__(self, step: Callable[[Expr], Expr | None], known: Mapping[Expr, Expr] | None = None) -> None:
        self.step = step
        self.done = dict(known or {})
        self.names: frozenset[str] | None = None  # if given, only what uses one of these can change

    def __call__(self, root: Expr) -> Expr:
        done = self.done
        if root in done:
            return done[root]
        sums: dict[Expr, list[tuple[Expr, int]]] = {}

        def operands(node: Expr) -> Sequence[Expr]:
            if node in done:
                return ()
            if self.names is not None and self.names.isdisjoint(node.free) and not node.reduces:
                done[node] = node
                return ()
            if _is_sum(node) and _is_sum(node.args[0]):
                sums[node] = self._summands(node)
                return [summand for summand, _ in sums[node] if summand not in done]
            return node.args

        for node in walk(root, operands=operands):
            if node not in done:
                fresh = self._sum(node, sums[node]) if node in sums else rebuild(node, [done[arg] for arg in node.args])
                fresh = inherit(fresh, node)
                done[node] = inherit(self.step(fresh) or fresh, fresh)
        return done[root]

    def _summands(self, node: Expr) -> list[tuple[Expr, int]]:
        """With their signs. Putting each partial sum in normal form would take time that grows as a square."""
        summands, done = [], self.done
        while node.op in ("add", "sub") and node not in done:
            summands.append((node.args[1], 1 if node.op == "add" else -1))
            node = node.args[0]
        return [(node, 1), *reversed(summands)]

    def _sum(self, node: Expr, summands: list[tuple[Expr, int]]) -> Expr:
        done = self.done
        changed = [(done[summand], sign) for summand, sign in summands]
        return node if changed == summands else index.weighted_sum(changed)


def _is_sum(node: Expr) -> bool:
    return node.dtype is INDEX and node.lanes == 1 and node.op in ("add", "sub")


def substitution(replacements: Mapping[Expr, Expr]) -> Rewriter:
    """Replaces all the given nodes at once."""
    rewriter = Rewriter(lambda node: None, replacements)
    if all(node.op in ("var", "size") for node in replacements):
        rewriter.names = frozenset(node.attr for node in replacements)
    return rewriter


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    return substitution(replacements)(root)
