"""The two kinds of run, step by step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from ...models.job import Report, Row
from ...models.signature import Signature
from ..advice.advisor import Advisor
from .job import RunningJob
from .model_steps import ModelSteps
from .request import JobRequest
from .searching import Searcher, SearchOutcome, row_of


class Tuning(Protocol):
    def run(self) -> Report: ...

    def so_far(self) -> Report | None:
        """Returns the best that is known, after `run` was interrupted."""
        ...


@dataclass
class ModelTuning:
    """Tunes a whole model."""

    steps: ModelSteps

    def run(self) -> Report:
        steps = self.steps
        model = steps.read()
        if model.timer is None:
            return steps.search_without_check(model)
        for plan in steps.race_recipes(model, model.timer):  # The last is the untuned one.
            steps.search(model, plan, model.timer)
            checked = steps.check(model, model.timer)
            if checked.pays:
                break
        else:
            checked = steps.keep_untuned(model.timer)
        runtime = steps.choose_runtime(model.timer, checked)
        return steps.explain(steps.verify(model, steps.draft.checked_report(checked, runtime)))

    def so_far(self) -> Report | None:
        return self.steps.draft.so_far()


@dataclass
class SignatureTuning:
    """Searches on stand-ins, or on a simulator. There is no model to check."""

    request: JobRequest
    advisor: Advisor
    searcher: Searcher
    job: RunningJob

    def run(self) -> Report:
        self.searcher.run(self.request.dispatches, self.request.exact_only, self.job.seconds_left)
        return self.so_far()

    def so_far(self) -> Report:
        return report_on_signatures(self.request, self.advisor, self.searcher.findings())


def report_on_signatures(
    request: JobRequest, advisor: Advisor, findings: Mapping[Signature, SearchOutcome]
) -> Report:
    """What no search has settled gets the cost model's pick."""
    rows: list[Row] = []
    for number, dispatch in enumerate(request.dispatches):
        finding = findings.get(dispatch.signature) if dispatch.signature else None
        if dispatch.signature and finding and finding.pick:
            pick = advisor.with_caveat(dispatch.signature, finding.pick)
        else:
            pick = advisor.pick(dispatch)
        rows.append(row_of(dispatch, number, pick, finding))
    return Report(platform=request.platform, rows=tuple(rows))
