"""What to do about each crowded level."""

from typing import NamedTuple

from sidflow.lib.sids.diagnosis import Diagnosis


class Advice(NamedTuple):
    text: str
    command: str


def advise(diagnosis: Diagnosis, is_balanced: bool | None, command: str) -> list[Advice]:
    """`command` makes the IDs. `is_balanced` is None for a table of unknown origin."""
    sizes = [level.size for level in diagnosis.levels]
    crowded = [number for number, level in enumerate(diagnosis.levels, 1) if level.crowded]
    if not crowded:
        return []
    advice = []
    if not is_balanced:
        text = f"Balanced codebooks even out level {' and level '.join(map(str, crowded))}."
        advice.append(Advice(text, f"{command} --set quantizer.balance=true"))
    if 2 in crowded and len(sizes) >= 3:
        advice.append(Advice("The most used tokens of level 2 can be left out.", f"{command} --set ids.remove=top"))
    for number in crowded:
        if number == len(sizes) > 2:
            text = f"Level {number} tells few items apart, so the IDs can do without it."
            fewer = sizes[:-1]
        elif is_balanced:
            text = f"Level {number} is crowded though it is balanced, as when many items have the same text. "
            text += "Give those texts of their own, or the level fewer codes."
            fewer = [max(2, size // 2) if level == number else size for level, size in enumerate(sizes, 1)]
        else:
            continue
        advice.append(Advice(text, f"{command} --set quantizer.sizes={','.join(map(str, fewer))}"))
    return advice
