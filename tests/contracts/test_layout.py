"""Import paths of the first release."""

import importlib
import subprocess
import sys

import pytest

from tiletune.tuner.api import Tuner

RELEASED = """
advisor api applying archive checking children client compiling files host modules proposing
revalidation runner settings turns
analysis.{choosing,estimates,insight,measurements,spreadsheets,sweep_plot,sweeps}
ir.{annotations,backend,builds,compiler,kernel_text,mlir,probe,program,signatures,stand_in}
ir.tuning_spec
jobs.{execute,final_check,lease,recipe_race,remote_searching,request,searching,tunings,whole_model}
measuring.{contest,dispatches,disturbance,inputs,referee,sessions,statistics,stopwatch,tensors}
measuring.{tools,whole_models}
reading.{entry,importer,model_file,onnx_models,screening}
recipes.{builder,catalog,choice,convolutions,erf,integers,rewriting,sums,weights,winograd}
search.{loop,sampler,search}
targets.{iree_target,registry,target} targets.apple_m1.{chips,target}
targets.apple_m1_gpu.{attributes,backend,target}
targets.cpu.{attributes,backend,devices,emulation,target}
targets.snitch.{assembly,checkout,microkernel,myrtle,quidditch,replay,simulator,target,tiles_file}
"""


def test_every_released_module_imports_and_exists_once():
    for entry in RELEASED.split():
        folder, _, names = entry.rstrip("}").rpartition("{")
        for name in names.split(","):
            module = importlib.import_module(f"tiletune.tuner.{folder}{name}")
            assert sys.modules[module.__name__] is module
            assert "recipes." not in module.__name__


def test_an_old_path_works_as_a_programs_first_import():
    program = "from tiletune.tuner.recipes.catalog import STEPS; from tiletune.tuner import files"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("device", "cores"),
    [("Apple A18 Pro", "apple-m4"), ("apple-a14", "apple-m1"), ("apple-m5-max", "apple-m4")],
)
def test_apple_chips_reach_their_target_from_the_cpus(device, cores):
    platform = Tuner(device=device.replace(" ", "-")).platform
    assert (platform.target, platform.hardware["name"]) == ("apple-m1", cores)
