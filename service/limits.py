"""The service's limits that an operator may change, each by its TILETUNE_… variable."""

from pydantic_settings import BaseSettings, SettingsConfigDict


class ServiceLimits(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TILETUNE_", env_ignore_empty=True)

    max_upload_bytes: int = 2 * 2**30
    max_body_bytes: int = 32 * 2**20
    max_storage_bytes: int = 50 * 2**30
    """Of uploads and cached modules together."""
    max_open_jobs: int = 100
    job_slots: int = 4
    """How many jobs of one target run at once. Short jobs may take as many again."""
