"""A measured figure as text."""


def number(value: float | None) -> str:
    """Return at least three digits and no exponent, as in "2,312", "36.8" or "4.25"."""
    if value is None:
        return "-"
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"
