"""A terminal emulator that answers queries as a real one does."""

import re
from collections.abc import Callable

import pyte

ANSWERS = {
    b"\x1b[c": b"\x1b[?62;22c",
    b"\x1b[0c": b"\x1b[?62;22c",
    b"\x1b[5n": b"\x1b[0n",
    b"\x1b]10;?": b"\x1b]10;rgb:dddd/dddd/dddd\x1b\\",
    b"\x1b]11;?": b"\x1b]11;rgb:1111/1111/1111\x1b\\",
}
# Sequences that draw nothing, and that pyte would print as text.
UNDRAWN = re.compile(
    rb"\x1b[P_][^\x1b]*\x1b\\|\x1b\[[<>=][0-9;]*[a-zA-Z]|\x1b\[\?[0-9;]*(?:\$p|[unm])"
)


class Stream(pyte.ByteStream):
    csi = pyte.ByteStream.csi | {"S": "scroll_up", "T": "scroll_down", "b": "repeat"}
    events = pyte.ByteStream.events | {"scroll_up", "scroll_down", "repeat"}


class Screen(pyte.Screen):
    """Adds the scroll and repeat sequences that pyte lacks."""

    def __init__(self, columns: int, lines: int) -> None:
        super().__init__(columns, lines)
        self.stream = Stream(self)

    def feed(self, data: bytes) -> list[bytes]:
        """Returns the answers to the queries in the data, in their order."""
        self.stream.feed(UNDRAWN.sub(b"", data))
        position = b"\x1b[%d;%dR" % (self.cursor.y + 1, self.cursor.x + 1)
        answers = {**ANSWERS, b"\x1b[6n": position}
        return [answers[query] for query in sorted(answers, key=data.find) if query in data]

    def text(self) -> str:
        rows = (self.buffer[y] for y in range(self.lines))
        return "\n".join("".join(row[x].data for x in range(self.columns)).rstrip() for row in rows)

    def scroll(self, count: int, edge: int, step: Callable[[], None]) -> None:
        margins = self.margins or (0, self.lines - 1)
        row, self.cursor.y = self.cursor.y, margins[edge]
        for _ in range(count or 1):
            step()
        self.cursor.y = row

    def scroll_up(self, count: int = 1, **_: object) -> None:
        self.scroll(count, 1, self.index)

    def scroll_down(self, count: int = 1, **_: object) -> None:
        self.scroll(count, 0, self.reverse_index)

    def repeat(self, count: int = 1, **_: object) -> None:
        self.draw(self.buffer[self.cursor.y][self.cursor.x - 1].data * (count or 1))
