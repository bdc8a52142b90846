"""Celery on Redis. A message is only a batch's id: the database decides who holds the batch."""

from celery import Celery

from ...models.errors import BadInput

TASK = "tiletune.measure"


def require_redis_url(broker: str) -> None:
    if not broker.startswith(("redis://", "rediss://")):
        raise BadInput("--broker takes a redis:// or rediss:// URL")


def celery_app(broker: str) -> Celery:
    require_redis_url(broker)
    app = Celery("tiletune", broker=broker, set_as_current=False)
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
            "socket_keepalive": True,
        },
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        task_publish_retry=False,
        worker_enable_remote_control=False,
    )
    return app
