"""Times several runnables in turn in this process, so that all see the same noise."""

import time
from statistics import median

import iree.runtime as runtime
import numpy as np

from tiletune.tuner.measuring.inputs import model_input
from tiletune.tuner.measuring.tensors import generate


def iree_runner(module, function, inputs, threads):
    """One process can use one thread count only: IREE reads it from a global flag."""
    runtime.flags.parse_flags(f"--task_topology_max_group_count={threads}")
    config = runtime.Config("local-sync" if threads == 1 else "local-task")
    context = runtime.SystemContext(config=config)
    program = runtime.VmModule.mmap(context.instance, str(module))
    context.add_vm_module(program)
    call = context.modules[program.name][function]
    arguments = [runtime.asdevicearray(config.device, array) for array in inputs]
    return lambda: call(*arguments)


def seeded_inputs(builds):
    """The name of a model's entry point, and inputs for it."""
    entry = builds.source.entry(None)
    return entry.name, generate([model_input(*x) for x in entry.inputs], 1, fallback=False)


def first_output(result):
    return np.asarray(result[0] if isinstance(result, list | tuple) else result)


def race(runners, seconds, least_rounds=7):
    """Each runner's time in every round. A run to warm up precedes each timed one."""
    times = {name: [] for name in runners}
    order, deadline = list(runners), time.monotonic() + seconds
    while time.monotonic() < deadline or len(times[order[0]]) < least_rounds:
        for name in order:
            runners[name]()
            start = time.perf_counter()
            runners[name]()
            times[name].append(time.perf_counter() - start)
        order.reverse()
    return times


def speedup(times, name, over):
    return median(theirs / ours for ours, theirs in zip(times[name], times[over], strict=True))
