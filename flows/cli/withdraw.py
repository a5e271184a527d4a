"""The command that takes ingested logs out."""

from argparse import Namespace

from sidflow.config import absolute
from sidflow.flows import withdrawal
from sidflow.flows.cli.answer import Answer
from sidflow.flows.cli.workspace import repaired
from sidflow.run import Run
from sidflow.tasks.outcome import describe_outcome, exit_status, outcome_lines
from sidflow.tasks.release.overview import write_overview


def withdraw(options: Namespace) -> Answer:
    with Run(repaired(options), "withdraw") as run:
        outcome = withdrawal.withdraw(run, list(map(absolute, options.files)))
    write_overview(run.workspace)
    return Answer(describe_outcome(run.workspace, outcome), outcome_lines(run.workspace, outcome), exit_status(outcome))
