"""How a memory's strength fades with time."""

from datetime import timedelta


def strength(idle: timedelta, half_life: timedelta | None, mentions: int = 0) -> float:
    """Return a memory's strength, from 1 down to 0, after `idle` without a mention.

    Each mention since it was first said adds another `half_life` to the time that halves it.
    """
    if half_life is None:
        return 1.0
    # Imported history can be dated ahead of this machine's clock.
    return float(0.5 ** (max(idle, timedelta(0)) / half_life / (1 + mentions)))
