"""Which releases a rollback undoes, and which ones pruning keeps."""

from collections.abc import Collection, Mapping, Sequence


def before_last_run(history: Sequence[int], runs: Mapping[int, str]) -> list[int]:
    """The published releases, oldest first, without those that the latest one's run published in a row."""
    earlier = list(history)
    while earlier and runs.get(earlier[-1]) == runs[history[-1]]:
        earlier.pop()
    return earlier


def kept_releases(
    history: Sequence[int], runs: Mapping[int, str], generations: Mapping[int, int], pinned: Collection[int], keep: int
) -> set[int]:
    """Those of the last `keep` runs, the published one, the one to roll back to, and one of each pinned generation.

    `runs` and `generations` are by release, oldest first.
    """
    latest_runs = list(dict.fromkeys(reversed(list(runs.values()))))[:keep]
    kept = {number for number, run in runs.items() if run in latest_runs}
    kept |= {*history[-1:], *before_last_run(history, runs)[-1:]}
    for generation in pinned:
        own = [number for number, each in generations.items() if each == generation]
        published = [number for number in own if number in history]
        kept |= set((published or own)[-1:])
    return kept
