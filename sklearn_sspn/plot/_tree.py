"""Choose the part of a parse tree that fits a picture, and lay it out."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest

from sklearn_sspn.inference import Node
from sklearn_sspn.plot._text import LINE, text_width, wrap

_GAP, _DROP = 10, 24  # between neighbours, and between levels
_MAX_FOLDED = 3
_MAX_CHILDREN = 24


@dataclass(eq=False)
class Card:
    """One thumbnail: a node, with those below it that have the same region, or several siblings."""

    nodes: list[Node]
    title: list[str]
    parts: tuple[Node, ...]
    size: int
    children: list["Card"] = field(default_factory=list)
    x: float = 0  # of the middle
    y: float = 0  # of the thumbnail's top
    gap: tuple[float, float] = (0, 0)  # the band above its level that holds no text

    @property
    def is_rest(self) -> bool:
        """Whether it stands for the siblings that have no card of their own."""
        return len(self.nodes) > 1

    @property
    def note(self) -> str:
        """What is left out below it."""
        return f"{len(self.parts):,} parts not shown" if self.parts and not self.children else ""

    def walk(self) -> Iterator["Card"]:
        """Yield this card and all below it."""
        yield self
        for child in self.children:
            yield from child.walk()


class Tree:
    """The cards that fit in `room`. Larger regions are divided first."""

    def __init__(
        self,
        root: Node,
        name: Callable[[Node], str],
        card_size: tuple[float, float],
        room: tuple[float, float],
        max_depth: int | None,
        max_instances: int,
    ) -> None:
        self._name, self._card_size = name, card_size
        self.root = self._card(root)
        pending = [(self.root, 0)]
        while pending:
            pending.sort(key=lambda item: item[0].size)
            card, depth = pending.pop()
            if not card.parts or depth == max_depth:
                continue
            ranked = _rank(card.parts, max_instances)[:_MAX_CHILDREN]
            for count in range(len(ranked), 0, -1):
                card.children = self._divide(card.parts, ranked[:count])
                self._arrange()
                if self.width <= room[0] and self.height <= room[1]:
                    break
                card.children = []
            pending += [(child, depth + 1) for child in card.children]
        self._arrange()

    def _card(self, node: Node) -> Card:
        chain = [node]
        while len(chain[-1].children) == 1:
            chain += chain[-1].children
        names = [self._name(link) for link in chain]
        if len(names) > _MAX_FOLDED:
            names[1:-1] = ["…"]
        words = [names[0], *(f"→ {name}" for name in names[1:])]
        title = wrap(words, self._card_size[0] + _GAP, "bold")
        return Card([node], title, chain[-1].children, node.size)

    def _divide(self, parts: tuple[Node, ...], chosen: list[Node]) -> list[Card]:
        rest = [part for part in parts if part not in chosen]
        if len(rest) < 2:
            return [self._card(part) for part in parts]
        names = {self._name(part) for part in rest}
        words = [f"{len(rest):,} more", *(names if len(names) == 1 else ())]
        title = wrap(words, self._card_size[0] + _GAP, "bold")
        others = Card(rest, title, (), sum(part.size for part in rest))
        return [*(self._card(part) for part in parts if part in chosen), others]

    def _arrange(self) -> None:
        """Place every card, and measure the whole."""
        outline = self._pack(self.root)
        left = min(left for left, _ in outline)
        self.width = max(right for _, right in outline) - left
        self.root.x, self.height, level = -left, -float(_DROP), [self.root]
        while level:
            top = self.height + _DROP + LINE * max(len(card.title) for card in level)
            gap = (self.height, self.height + _DROP)
            self.height = top + self._card_size[1] + LINE * any(card.note for card in level)
            for card in level:
                card.y, card.gap = top, gap
                for child in card.children:
                    child.x += card.x
            level = [child for card in level for child in card.children]

    def _pack(self, card: Card) -> list[tuple[float, float]]:
        """Set the children's x from their parent, and return each level's left and right ends."""
        below: list[tuple[float, float]] = []
        for child in card.children:
            outline = self._pack(child)
            child.x = max(
                (a[1] + _GAP - b[0] for a, b in zip(below, outline, strict=False)), default=0
            )
            moved = [(left + child.x, right + child.x) for left, right in outline]
            below = [((a or b)[0], (b or a)[1]) for a, b in zip_longest(below, moved)]
        middle = card.children[-1].x / 2 if card.children else 0
        for child in card.children:
            child.x -= middle
        widths = [text_width(line, "bold") for line in card.title]
        half = max(self._card_size[0], text_width(card.note), *widths) / 2
        return [(-half, half), *((left - middle, right - middle) for left, right in below)]


def _rank(parts: tuple[Node, ...], max_instances: int) -> list[Node]:
    """Order the children to show: the largest of every kind, then the second largest, and so on."""
    seen: Counter[object] = Counter()
    turns = {}
    for part in sorted(parts, key=lambda part: -part.size):
        kind = (part.symbol, part.production)
        turns[part] = seen[kind] if part.is_instance else -1
        seen[kind] += 1
    n_plain = sum(not part.is_instance for part in parts)
    return sorted(turns, key=turns.__getitem__)[: n_plain + max_instances]
