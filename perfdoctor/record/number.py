"""A figure as text."""


def number(value: float | None) -> str:
    """Return at least three digits and no exponent, as in "2,312", "36.8" or "4.25"."""
    if value is None:
        return "-"
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def about(rate: float) -> str:
    """Return an estimated rate with two digits, which is all that it can claim."""
    rounded = float(f"{rate:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:.1f}" if rounded >= 1 else f"{rounded:.2f}"


def listed(names: list[str]) -> str:
    """Return runs' names as a list in a sentence. A name may itself hold commas."""
    return ("; " if any(", " in name for name in names) else ", ").join(names)
