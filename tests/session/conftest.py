import shutil
from pathlib import Path

import pytest

from tests.support.applications import feed, one_thread, save_slow_model
from tiletune.session import InferenceSession
from tiletune.session.identity import store_version


@pytest.fixture(scope="session")
def first_start(tmp_path_factory):
    """A folder with the model, and the cache that its first session left."""
    folder = tmp_path_factory.mktemp("first")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("TILETUNE_DATA", str(folder / "data"))
        for name in ("TILETUNE_SERVER", "TILETUNE_DB"):
            patch.delenv(name, raising=False)
        session = InferenceSession(save_slow_model(), one_thread())
        session.run(None, feed())
        assert session.status.engine == "onnxruntime"
        session.wait()
        assert session.status.engine == "tiletune", session.status
        assert session._tiletune.build.record.store_version == store_version()
    return folder


@pytest.fixture
def cached(first_start):
    """The same in this test's folder. Gives the cache's entry."""
    shutil.copytree(first_start, ".", dirs_exist_ok=True)
    [entry] = Path("data/sessions/builds").iterdir()
    return entry
