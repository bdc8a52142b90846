"""An advisor for each platform. They learn in the background, so that no query waits for a fit."""

import threading
import time
from dataclasses import dataclass
from functools import lru_cache

from ..db.store import Store
from ..models.cost import Mode
from ..models.platform import Platform
from ..tuner.advice.advisor import Advisor
from ..tuner.targets.registry import target_for

_LEARN_EVERY_S = 60


@dataclass
class _Pupil:
    advisor: Advisor
    next_lesson: float = 0


class Advisors:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pupil = lru_cache(maxsize=256)(self._new_pupil)
        self._learning = threading.Lock()

    def get(self, platform: Platform, mode: Mode) -> Advisor:
        pupil = self._pupil(platform, mode)
        if time.monotonic() > pupil.next_lesson and self._learning.acquire(blocking=False):
            pupil.next_lesson = time.monotonic() + _LEARN_EVERY_S
            threading.Thread(target=self._teach, args=(pupil.advisor,), daemon=True).start()
        return pupil.advisor

    def _new_pupil(self, platform: Platform, mode: Mode) -> _Pupil:
        advisor = Advisor(target_for(platform), self._store, mode)
        if mode == "auto":
            advisor.start_unlearned()
        return _Pupil(advisor)

    def _teach(self, advisor: Advisor) -> None:
        try:
            advisor.learn()
        finally:
            self._learning.release()
