"""Settings from TILETUNE_… variables. Commands lay their options over them."""

import tempfile
from pathlib import Path

from platformdirs import user_data_path
from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TILETUNE_", env_ignore_empty=True)

    data: Path = Field(default_factory=lambda: user_data_path("tiletune"))
    """The folder of the default database, of uploads, and of the files of running jobs."""
    db: str | None = None
    token: str | None = None
    lock: Path = Field(default_factory=lambda: Path(tempfile.gettempdir()) / "tiletune.lock")
    """All processes that share this file take turns at compiling and timing."""
    arm_runtime: Path | None = None
    compile_memory_gib: float | None = Field(default=None, gt=0)
    """The most that one compile of a whole model may use; 60% of the machine's unless set."""
    missed_heartbeats_s: float = 30
    """A job or a batch whose holder is silent for this long goes to another."""

    @property
    def database(self) -> str:
        if self.db is None:
            self.data.mkdir(parents=True, exist_ok=True)
        return self.db or str(self.data / "tiletune.db")

    def job_folder(self, job: str) -> Path:
        return self.data / "jobs" / job

    @property
    def uploads(self) -> Path:
        return self.data / "models"

    @property
    def exports(self) -> Path:
        """The ONNX files that were made from PyTorch's programs."""
        return self.data / "exports"
