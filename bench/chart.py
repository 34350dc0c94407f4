"""Draws docs/performance.svg from the first table in docs/performance.md."""

import itertools
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
WIDTH, LEFT, FULL, BAR, GROUP = 640, 16, 440, 16, 72


def first_table(text: str) -> list[list[str]]:
    lines = itertools.dropwhile(lambda line: not line.startswith("|"), text.splitlines())
    rows = itertools.takewhile(lambda line: line.startswith("|"), lines)
    return [[cell.strip() for cell in row.strip("|").split("|")] for row in rows][2:]


def text(x: float, y: float, words: str, weight: str = "normal") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" font-weight="{weight}">{words}</text>'


def bar(y: float, share: float, colour: str) -> str:
    return f'<rect x="{LEFT}" y="{y}" width="{FULL * share:.0f}" height="{BAR}" fill="{colour}"/>'


def main() -> None:
    rows = first_table((DOCS / "performance.md").read_text())
    height = GROUP * len(rows) + 40
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(LEFT, height - 12, "Output tokens a second. Each track ends at the card's limit."),
    ]
    for i, (name, ours, peer, limit) in enumerate(rows):
        top = i * GROUP + 22
        shapes.append(text(LEFT, top, name, "bold"))
        bars = ("hotseat", ours, "#d9480f"), ("peer, published", peer, "#868e96")
        for j, (who, value, colour) in enumerate(bars):
            y = top + 8 + j * (BAR + 3)
            share = float(value.replace(",", "")) / float(limit.replace(",", ""))
            shapes += [bar(y, 1, "#f1f3f5"), bar(y, share, colour)]
            shapes.append(text(LEFT + FULL + 8, y + 13, f"{value} {who}"))
    (DOCS / "performance.svg").write_text("\n".join([*shapes, "</svg>\n"]))


if __name__ == "__main__":
    main()
