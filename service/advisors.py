"""An advisor for each platform. They are fitted in the background, so that no query waits."""

import threading
import time
from dataclasses import dataclass
from functools import lru_cache

from ..db.store import Store
from ..models.cost import Mode
from ..models.platform import Platform
from ..tuner.advice.advisor import Advisor
from ..tuner.targets.registry import target_for

_FIT_EVERY_S = 60


@dataclass
class _CachedAdvisor:
    advisor: Advisor
    next_fit: float = 0


class Advisors:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cached = lru_cache(maxsize=256)(self._create)
        self._fitting = threading.Lock()

    def get(self, platform: Platform, mode: Mode) -> Advisor:
        """Returns the advisor as it is now, and starts its next fit if that is due."""
        cached = self._cached(platform, mode)
        if time.monotonic() > cached.next_fit and self._fitting.acquire(blocking=False):
            cached.next_fit = time.monotonic() + _FIT_EVERY_S
            threading.Thread(target=self._fit, args=(cached.advisor,), daemon=True).start()
        return cached.advisor

    def _create(self, platform: Platform, mode: Mode) -> _CachedAdvisor:
        advisor = Advisor(target_for(platform), self._store, mode)
        if mode == "auto":
            advisor.start_unlearned()
        return _CachedAdvisor(advisor)

    def _fit(self, advisor: Advisor) -> None:
        try:
            advisor.learn()
        finally:
            self._fitting.release()
