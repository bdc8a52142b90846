"""Stores uploaded models, within the limit on storage and the rule about the sandbox."""

import re
import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ..db.pruning import Pruning
from ..db.tables import Upload
from ..models.errors import BadInput
from ..models.values import digest
from ..models.wire import Uploaded
from ..system import sandbox
from ..system.files import file_digest
from ..system.settings import Settings
from ..tuner.upkeep.pruning import stored_bytes
from .errors import Refusal
from .state import Service
from .upload_inputs import UploadInputs, upload_inputs

_storing = threading.Lock()


def store_upload(
    service: Service,
    name: str | None,
    content: BinaryIO,
    secret: str | None,
    accept: Callable[[Upload], object] = lambda _: None,
) -> Uploaded:
    """Stores the file. If `accept` raises for a new one, nothing of it stays.

    Its id is the hash of its content. The same content under another name is another upload,
    with an id of its own, whose file is a link to the first.
    """
    require_models_accepted(service)
    require_right_to_run(service, secret)
    if (name or "").strip().lower().endswith(".pt2"):
        raise BadInput("a .pt2 file can hold code, so the service takes none; send ONNX", "file")
    if not content.read(1):
        raise BadInput("the file is empty", "file")
    content.seek(0)
    label = re.sub(r"[\x00-\x1f]", "", name or "").strip()[-255:] or "model"
    with _storing:
        upload = _write(service, label, content)
        is_new = service.store.database.get(Upload, upload.id) is None
        service.store.jobs.add_upload(upload)
    try:
        accept(upload)
    except BadInput:
        if is_new:
            with _storing:
                Pruning(service.store.database).forget_upload(upload.id)
                (Settings().uploads / upload.id).unlink(missing_ok=True)
        raise
    return Uploaded.model_validate(upload, from_attributes=True)


def _write(service: Service, label: str, content: BinaryIO) -> Upload:
    folder = Settings().uploads
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch) / "upload"
        with draft.open("wb") as file:
            shutil.copyfileobj(content, file)
        first = folder / file_digest(draft)
        # The draft counts. One that equals a stored file adds nothing.
        if is_storage_full(service) and not first.exists():
            raise storage_full(service)
        path, renamed = first, folder / digest(first.name, label)
        earlier = service.store.database.get(Upload, first.name)
        if renamed.exists() or (earlier and earlier.name != label):
            path = renamed
        with suppress(OSError):  # Without a first file, or without links, it is a copy.
            path.hardlink_to(first)
        if not path.exists():
            draft.replace(path)
    path.touch()  # Pruning goes by this date.
    return Upload(id=path.name, name=label, size=path.stat().st_size)


def inputs_of(service: Service, upload: Upload) -> UploadInputs:
    is_onnx = upload.name.lower().endswith(".onnx")
    return upload_inputs(Settings().uploads / upload.id, is_onnx, service.is_sandboxed)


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
