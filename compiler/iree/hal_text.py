"""IREE's ops on buffers and their views, which the host runs."""

from collections.abc import Sequence

from .builder import MlirBuilder, MlirValue
from .mlir import quoted

BUFFER, VIEW = "!hal.buffer", "!hal.buffer_view"


def allocated(text: MlirBuilder, length: str) -> str:
    """From the device's allocator, whose cache serves every number of threads."""
    emit = text.index
    allocator = emit(f"hal.device.allocator<{_device(text)} : !hal.device> : !hal.allocator")
    queues = emit("arith.constant -1 : i64")
    kind = emit('hal.memory_type<"HostVisible|DeviceLocal"> : i32')
    usage = emit('hal.buffer_usage<"Transfer|DispatchStorage|Mapping"> : i32')
    return emit(
        f"hal.allocator.allocate<{allocator} : !hal.allocator> affinity({queues}) type({kind}) "
        f"usage({usage}) : {BUFFER}{{{length}}}"
    )


def length_of(text: MlirBuilder, buffer: str) -> str:
    return text.index(f"hal.buffer.length<{buffer} : {BUFFER}> : index")


def part_of(text: MlirBuilder, buffer: str, start: str, length: str) -> str:
    return text.index(f"hal.buffer.subspan<{buffer} : {BUFFER}>[{start}, {length}] : {BUFFER}")


def as_byte(buffer: str) -> str:
    """What `hal.tensor.import` takes, to show IREE a buffer as one byte."""
    return f"{buffer} : {BUFFER} -> tensor<1xi8>"


def buffer_of(text: MlirBuilder, view: str) -> str:
    return text.index(f"hal.buffer_view.buffer<{view} : {VIEW}> : {BUFFER}")


def view_of(text: MlirBuilder, buffer: str, length: str, shape: Sequence[str], element: str) -> str:
    start, layout = text.index("arith.constant 0 : index"), _layout(text, shape, element)
    return text.index(
        f"hal.buffer_view.create buffer({buffer} : {BUFFER})[{start}, {length}] {layout} : {VIEW}"
    )


def require_view(
    text: MlirBuilder, view: str, name: str, shape: Sequence[str], element: str
) -> None:
    layout = _layout(text, shape, element)
    text.line(f"hal.buffer_view.assert<{view} : {VIEW}> message({quoted(name)}) {layout}")


def wait_for(text: MlirBuilder, tensor: MlirValue) -> None:
    """Fails the call if the work that gives the tensor failed."""
    emit = text.index
    fence = emit(
        f'hal.fence.create device({_device(text)} : !hal.device) flags("None") : !hal.fence'
    )
    emit(f"hal.tensor.barrier join({tensor.name} : {tensor.type}) => {fence} : !hal.fence")
    forever = emit("arith.constant -1 : i32")
    status = emit(f'hal.fence.await until([{fence}]) timeout_millis({forever}) flags("None") : i32')
    text.line(f'util.status.check_ok {status}, "its kernels did not run"')


def _device(text: MlirBuilder) -> str:
    return text.index(f"hal.devices.get {text.index('arith.constant 0 : index')} : !hal.device")


def _layout(text: MlirBuilder, shape: Sequence[str], element: str) -> str:
    kind = text.index(f"hal.element_type<{element}> : i32")
    encoding = text.index("hal.encoding_type<dense_row_major> : i32")
    return f"shape([{', '.join(shape)}]) type({kind}) encoding({encoding})"
