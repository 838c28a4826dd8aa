"""The merging loop of byte-pair encoding, which both kinds of GGUF vocabulary use.

The `tokenizers` library has one too, but it takes four times as long to start (0.9 s on Llama 3's
vocabulary), and it cannot break ties between scores as SentencePiece does.
"""

from collections.abc import Callable
from heapq import heappop, heappush


def merge(text: str, rank: Callable[[str, str], float | None]) -> list[str]:
    """Starts from characters, and joins the leftmost neighbours of the lowest rank until none has one."""
    pieces = [*text, ""]  # each lies at the index of its first character; the rest are empty
    before = list(range(-1, len(text)))
    queue: list[tuple[float, int, int, int]] = []

    def offer(left: int, right: int) -> None:
        if left >= 0 and pieces[right] and (priority := rank(pieces[left], pieces[right])) is not None:
            heappush(queue, (priority, left, right, right + len(pieces[right])))

    for index in range(1, len(text)):
        offer(index - 1, index)
    while queue:
        _, left, right, end = heappop(queue)
        if len(pieces[left]) == right - left and len(pieces[right]) == end - right:  # neither has changed
            pieces[left], pieces[right] = text[left:end], ""
            before[end] = left
            offer(before[left], left)
            offer(left, end)
    return [piece for piece in pieces if piece]


def ranks_of(merges: list[str]) -> dict[str, int]:
    """The rank of each merge is its place in the list. Of equal ones, the first counts."""
    return dict(zip(reversed(merges), range(len(merges), 0, -1), strict=True))
