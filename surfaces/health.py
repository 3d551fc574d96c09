"""A runtime's tree of cells, as it stands."""

from collections.abc import Iterator

from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import Tree
from callboard.surfaces.protocol.daemon import Node


def nodes(tree: Tree) -> list[Node]:
    def below(cell: Cell, depth: int) -> Iterator[Node]:
        waiting = None if cell.mailbox is None else len(cell.mailbox)
        yield Node(cell.path, depth, cell.state, cell.restarts, waiting, cell.note)
        for child in sorted(cell.children, key=lambda it: it.position):
            yield from below(child, depth + 1)

    running = {cell.name for cell in tree.root.children}
    gone = "It kept crashing, and the runtime goes on without it. Its errors are in the daemon's log."
    failed = [
        Node(f"{tree.root.name}/{name}", 1, "failed", 0, None, gone) for name in tree.planned if name not in running
    ]
    return [*below(tree.root, 0), *failed]
