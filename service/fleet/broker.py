"""Celery on Redis. A message is only a batch's id: the database decides who holds the batch."""

import os
from urllib.parse import parse_qsl, urlencode

from celery import Celery

from ...models.errors import BadInput

TASK = "tiletune.measure"
_VERIFIED = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"}


def require_redis_url(broker: str) -> None:
    if not broker.startswith(("redis://", "rediss://")):
        raise BadInput("--broker takes a redis:// or rediss:// URL")


def celery_app(broker: str) -> Celery:
    require_redis_url(broker)
    # Celery prefers its own variables to any argument, and they are meant for other programs.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    app = Celery("tiletune", broker=_verifying(broker), set_as_current=False)
    app.conf.update(
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        # Together these keep a busy worker from reserving a batch that an idle one could take.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        broker_transport_options={
            # Acknowledge in memory: after one that cannot reach Redis, a worker takes nothing more.
            "ack_emulation": False,
            "socket_connect_timeout": 5,
            "socket_timeout": 10,
            "socket_keepalive": True,
        },
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        task_publish_retry=False,
        worker_enable_remote_control=False,
    )
    return app


def _verifying(broker: str) -> str:
    """Makes a rediss:// URL check the server's certificate, which Celery by default does not."""
    if not broker.startswith("rediss://"):
        return broker
    address, _, query = broker.partition("?")
    stated = dict(parse_qsl(query))
    opted_out = stated.get("ssl_cert_reqs", "").lower().endswith("none")
    return broker if opted_out else f"{address}?{urlencode(_VERIFIED | stated)}"
