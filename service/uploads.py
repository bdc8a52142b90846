"""Stores uploaded models, within the limit on storage and the rule about the sandbox."""

import re
import shutil
import threading
from pathlib import Path
from typing import BinaryIO

from ..db.tables import Upload
from ..models.errors import BadInput
from ..models.wire import Uploaded
from ..system import sandbox
from ..system.files import file_digest
from ..system.module_cache import ModuleCache
from ..system.settings import Settings
from ..tuner.upkeep.pruning import stored_bytes
from .errors import Refusal
from .state import Service

_storing = threading.Lock()


def store_upload(
    service: Service, name: str | None, content: BinaryIO, secret: str | None
) -> Uploaded:
    """Stores the file under the hash of its content. Its name is only a label."""
    require_models_accepted(service)
    require_right_to_run(service, secret)
    if (name or "").strip().lower().endswith(".pt2"):
        raise BadInput("a .pt2 file can hold code, so the service takes none; send ONNX", "file")
    if not content.read(1):
        raise BadInput("the file is empty", "file")
    content.seek(0)
    folder = Settings().uploads
    folder.mkdir(parents=True, exist_ok=True)

    def write(draft: Path) -> None:
        with draft.open("wb") as file:
            shutil.copyfileobj(content, file)
        # The draft counts. One that replaces an equal file adds nothing.
        if is_storage_full(service) and not (folder / file_digest(draft)).exists():
            raise storage_full(service)

    with _storing:
        model = ModuleCache(folder).add(write)
    label = re.sub(r"[\x00-\x1f]", "", name or "").strip()[-255:] or "model"
    upload = Upload(id=model, name=label, size=(folder / model).stat().st_size)
    service.store.jobs.add_upload(upload)
    return Uploaded.model_validate(upload, from_attributes=True)


def stored_upload(service: Service, model: str) -> Upload:
    upload = service.store.database.get(Upload, model) if model.isalnum() else None
    if upload is None or not (Settings().uploads / upload.id).is_file():
        raise BadInput("no upload has this id, or it was pruned; send the model again", "model")
    return upload


def require_models_accepted(service: Service) -> None:
    if service.needs_sandbox and (why := sandbox.obstacle()):
        message = f"this service takes no models, because it has no sandbox for them ({why})"
        raise Refusal(403, f"{message}; send signatures, or start it with --no-sandbox", "file")


def require_right_to_run(service: Service, secret: str | None) -> None:
    """With no sandbox, a model from any user of this machine would run as the service's user."""
    if service.wants_launch_token() and not service.is_launch_token(secret):
        raise Refusal(
            401,
            "this service has no sandbox, so it takes a model only with a token: open the link "
            "that `tiletune serve` printed, or set TILETUNE_TOKEN to the token in it",
            "Authorization",
        )


def is_storage_full(service: Service) -> bool:
    return stored_bytes() > service.limits.max_storage_bytes


def storage_full(service: Service) -> Refusal:
    limit = f"their limit of {service.limits.max_storage_bytes} bytes"
    return Refusal(507, f"uploads and caches would pass {limit}; `tiletune prune` makes room")
