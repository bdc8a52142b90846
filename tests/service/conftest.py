import pytest
from fastapi.testclient import TestClient

from tiletune.service.app import create_app
from tiletune.service.state import Service


@pytest.fixture
def service(store):
    return Service(store)


@pytest.fixture
def http(service):
    """The routes in this process. Nothing runs its jobs."""
    return TestClient(create_app(service), base_url="http://127.0.0.1:8000")
