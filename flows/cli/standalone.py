"""`tokenize` and `diagnose`, which need no workspace."""

from argparse import Namespace
from pathlib import Path

from sidflow.config import Config, Inputs, absolute
from sidflow.flows.cli.answer import Answer
from sidflow.flows.cli.options import stated_columns, stated_settings
from sidflow.lib.errors import InputError
from sidflow.lib.settings import validated
from sidflow.overrides import merged
from sidflow.storage import store


def tokenize(options: Namespace) -> Answer:
    from sidflow.tasks.sids.tokenize import TokenizeConfig, tokenize

    config = validated(
        TokenizeConfig,
        merged(stated_settings(options), {"quantizer": {"sizes": options.sizes}} if options.sizes else {}),
    )
    if options.state and "://" in options.state:
        raise InputError("--state is a local folder.")
    ids = options.ids and absolute(options.ids)
    state = Path(absolute(options.state)) if options.state else None
    inputs = validated(Inputs, {"events": options.events, "columns": stated_columns(options)})
    result = tokenize(absolute(options.vectors), absolute(options.out), ids, inputs, state, config)
    sizes = " x ".join(map(str, result["sizes"]))
    lines = [
        f"Wrote {result['items']:,} IDs to {options.out}: {sizes} codes, mean squared error {result['error']:.4g}."
    ]
    if result["added"] < result["items"]:
        lines.append(f"{result['added']:,} items are new. {result['changed']:,} have changed, and keep their IDs.")
    if result["displaced"]:
        lines.append(f"{result['displaced']:,} items have the nearest free path, since their own was full.")
    return Answer(result, lines)


def diagnose(options: Namespace) -> Answer:
    from sidflow.lib.reports.hourglass import hourglass_report
    from sidflow.lib.sids.advice import advise
    from sidflow.lib.sids.counts import Counts
    from sidflow.lib.sids.diagnosis import diagnose
    from sidflow.readers.sid_tables import read_sid_table

    if options.html and absolute(options.html) in map(absolute, [options.sids, *options.items, *options.events]):
        raise InputError(f"--html would overwrite the input, {options.html}. Name another file.")
    parsed, titles = read_sid_table(absolute(options.sids), options.sizes)
    counts = Counts.of(parsed.codes, parsed.sizes, titles if options.html else None)
    found = diagnose(counts, parsed.distinct_ids)
    if options.items or options.events:
        from sidflow.tasks.sids.diagnose import diagnose_meaning

        files = {"inputs": {"items": options.items, "events": options.events, "columns": stated_columns(options)}}
        config = validated(Config, merged(stated_settings(options), files))
        found.coherence = diagnose_meaning(options.sids, config.inputs, config.events)
    advice = advise(found, None, "sidflow tokenize VECTORS --out sids.parquet")
    lines = [
        found.verdict,
        *(f"{each.text} {each.command}" for each in advice),
        *([found.coherence.verdict] if found.coherence else []),
        f"{found.items:,} items, {found.distinct_ids:,} distinct IDs, {found.distinct_paths:,} distinct paths "
        f"(sparsity {found.path_sparsity:.2g}).",
        "level    codes     used  entropy   Gini  if uniform      std",
    ]
    for number, level in enumerate(found.levels, 1):
        figures = f"{level.entropy:8.2f} {level.gini:6.3f} {level.uniform_gini:11.3f} {level.std:8.1f}"
        remark = "  crowded" if level.crowded else ""
        lines.append(f"{number:5} {level.size:8} {level.used:8} {figures}{remark}")
    if options.html:
        page = hourglass_report(counts, found, Path(options.sids).name, advice)
        store.write_bytes(absolute(options.html), page.encode())
        lines.append(f"Report: {options.html}")
    return Answer(found.model_dump(), lines)
