"""Draws ratios as an SVG bar chart."""
from xml.sax.saxutils import escape

WIDTH, LABELS, ROW, TOP = 680, 250, 26, 44


def bars(title: str, ratios: dict[str, float]) -> str:
    """A dashed line marks a ratio of 1."""
    scale = (WIDTH - LABELS - 60) / max(1, *ratios.values())
    bottom = TOP + ROW * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 28}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="12" y="26" font-size="15" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (label, ratio) in enumerate(ratios.items()):
        top, length = TOP + ROW * row, round(ratio * scale)
        parts += [
            f'<text x="{LABELS - 8}" y="{top + 14}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LABELS}" y="{top}" width="{length}" height="19" fill="#4878a8"/>',
            f'<text x="{LABELS + length + 6}" y="{top + 14}">{ratio:.1f}</text>',
        ]
    one = LABELS + round(scale)
    parts += [
        f'<path d="M{one} {TOP - 4}V{bottom}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{one}" y="{bottom + 16}" text-anchor="middle">equal</text>',
        "</svg>",
    ]
    return "\n".join(parts) + "\n"
