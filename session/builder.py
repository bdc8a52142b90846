"""The child process that builds a model, checks it and caches it: `python -m … DRAFT <ORDER`.

It leaves a record in the cache, of a module or of a refusal. Where the machine is at fault it
leaves none, so that the next start tries again, and its last line says why.
"""

import os
import pickle
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..compiler.onnx.model import all_nodes, load_proto
from ..models.errors import TiletuneError
from ..system import host
from ..system.faults import names_machine_fault
from ..tuner.api import Disagreement, ModelFile, Tuner, model_file
from .cache import BuildRecord, make_folder, make_room, size_of
from .child import BuildOrder
from .identity import ModelChanged, content_of, fresh_digest, weight_names
from .winners import find_winners

_RANDOM = ("Random", "Bernoulli", "Multinomial")
_ROUNDING = ("Quantize", "QLinear", "Integer", "QGemm", "QAttention")


def fulfil(order: BuildOrder, draft: Path) -> None:
    earlier = order.entry.record()
    try:
        record = _build(order, earlier, draft)
    except TiletuneError as error:
        if earlier or names_machine_fault(str(error)):
            raise
        refusal = _one_line(str(error).removeprefix("model.onnx: "))
        record = BuildRecord(order.name, time.time(), refusal)
    order.entry.save(record)
    if order.entry.record() != record:
        raise OSError(f"{order.entry.folder} cannot be written to")
    if earlier and earlier.module != record.module:
        for stale in order.entry.folder.glob(f"{earlier.module}*"):
            stale.unlink()


def _build(order: BuildOrder, earlier: BuildRecord | None, draft: Path) -> BuildRecord:
    """With an `earlier` build, it builds again only if tuning has found something since."""
    path = _private_copy(order, draft)
    is_comparable = _is_comparable(path)
    tuner = Tuner(threads=min(order.threads or host.cores(), host.cores()))
    typical = order.typical if earlier is None else earlier.typical
    server = os.environ.get("TILETUNE_SERVER")
    winners = find_winners(tuner, model_file(path, typical=typical), server, earlier is None)
    if earlier and winners.digest in (None, earlier.winners):
        return replace(earlier, made=time.time(), store_version=winners.store_version)

    module = draft / "module.vmfb"
    model = _with_inputs(winners.model, order)
    # A verdict's details stay out of the cache: they tell of the application's inputs.
    try:
        verdict = tuner.compile(model, module, winners.tiles, auto_tiles="auto").verdict
    except Disagreement as error:
        where = f", first in layer {error.verdict.layer}" if error.verdict.layer else ""
        raise TiletuneError(f"our build's answer is not ONNX Runtime's{where}") from None
    if verdict is None or verdict.status != "agrees":
        raise TiletuneError("our build could not be checked; `tiletune compile` says why")
    record = BuildRecord(
        name=order.name,
        made=time.time(),
        module=fresh_digest(module),
        typical=typical,
        comparable=is_comparable and not verdict.by_layer,
        winners=winners.digest,
        store_version=winners.store_version,
    )
    make_room(size_of(draft))
    make_folder(order.entry.folder)
    module.replace(order.entry.module(record))
    if isinstance(order.model, Path):
        shutil.rmtree(order.entry.model_copy.parent, ignore_errors=True)
        path.parent.rename(order.entry.model_copy.parent)
    return record


def _private_copy(order: BuildOrder, draft: Path) -> Path:
    """Nothing can change it, and it is known to be the model that the application loaded."""
    if isinstance(order.model, bytes):
        (path := Path(tempfile.gettempdir(), "model.onnx")).write_bytes(order.model)
        return path
    source, path = order.model, draft / "model" / "model.onnx"
    if not source.is_file():
        raise ModelChanged
    names = weight_names(source)
    files = {path: source} | {path.parent / name: source.parent / name for name in names}
    files = {copy: file for copy, file in files.items() if file.is_file()}
    make_room(sum(file.stat().st_size for file in files.values()))
    for copy, file in files.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    if content_of(path, names, fresh_digest) != order.content:
        raise ModelChanged
    return path


def _is_comparable(path: Path) -> bool:
    """Noise differs between runtimes, and so does the side to which a quantized value rounds."""
    nodes = list(all_nodes(load_proto(path)))
    for node in nodes:
        if node.op_type.startswith(_RANDOM) and any(x.name == "seed" for x in node.attribute):
            raise TiletuneError(f"{node.name} has a seed, and our noise is not ONNX Runtime's")
    return not any(word in node.op_type for node in nodes for word in (*_RANDOM, *_ROUNDING))


def _with_inputs(model: ModelFile, order: BuildOrder) -> ModelFile:
    """The supervisor deletes the temporary folder, however this process ends."""
    files = {name: Path(tempfile.gettempdir(), f"{i}.npy") for i, name in enumerate(order.sample)}
    for name, file in files.items():
        np.save(file, order.sample[name])
    return model.model_copy(update={"inputs": files})


def _one_line(message: str) -> str:
    return "; ".join(map(str.strip, message.splitlines())).replace(":; ", ": ")


if __name__ == "__main__":
    try:
        fulfil(pickle.load(sys.stdin.buffer), Path(sys.argv[1]))
    except (TiletuneError, OSError) as failure:
        print(_one_line(str(failure)))
