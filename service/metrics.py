"""Figures for Prometheus."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..db.store import Store
from ..models.job import State
from .fleet.roster import Roster


class Metrics(Collector):
    def __init__(self, store: Store, roster: Roster) -> None:
        self._store, self._roster = store, roster
        self.registry = CollectorRegistry()
        self.registry.register(self)
        self.answers = Counter(
            "tiletune_answers", "Schemes served, by source.", ["source"], registry=self.registry
        )
        self.query_seconds = Histogram(
            "tiletune_query_seconds", "Time to answer a query.", registry=self.registry
        )

    def collect(self) -> Iterator[Metric]:
        jobs = GaugeMetricFamily("tiletune_jobs", "Jobs, by state.", labels=["state"])
        counts = self._store.jobs.counts()
        for state in get_args(State):
            jobs.add_metric([state], counts.get(state, 0))
        yield jobs
        yield GaugeMetricFamily("tiletune_trials", "Stored.", self._store.studies.trial_count())
        yield GaugeMetricFamily("tiletune_workers", "Alive.", len(self._roster.alive()))
