import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.applications import run_program, save_slow_model, start_program
from tests.support.servers import is_alive, wait_for


def test_a_program_runs_as_under_python(tiletune):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import sys; sys.customized = True")
    text = "print(__name__, sys.argv, sys.customized, ort.InferenceSession.__module__); sys.exit(7)"
    words, path = ["--wait", "--", "-m"], ":".join(["site", *sys.path])
    out, err = run_program(text, code=7, arguments=words, PYTHONPATH=path)
    assert (out, err) == (
        f"__main__ {['app.py', *words]} True tiletune.session.inference_session\n",
        "",
    )
    Path("listing.py").write_text("import sys; print(sys.argv[1:], 'numpy' in sys.modules)")
    assert run_program("", "-m", "listing")[0] == "['app.py'] False\n"
    assert "no such file" in tiletune("exec", "none.py", code=2).err


def test_the_application_imports_nothing_heavy():
    save_slow_model()
    text = """import sys, numpy as np
from onnxruntime import InferenceSession as Earlier, InferenceSession
import onnxruntime, tiletune.session
earlier = Earlier("net.onnx")
tiletune.session.install()
assert InferenceSession is tiletune.session.InferenceSession
assert isinstance(earlier, onnxruntime.InferenceSession)
assert onnxruntime.IOBinding is tiletune.session.inference_session.IOBinding
assert isinstance(earlier.io_binding(), onnxruntime.IOBinding)
InferenceSession("net.onnx").run(None, {"x": np.ones((2, 64), "f"), "row": np.array([0])})
print(*sys.modules)"""
    ended = subprocess.run([sys.executable, "-c", text], capture_output=True, text=True)
    assert "numpy" in ended.stdout.split(), ended.stderr
    heavy = {"iree.compiler", "iree.runtime", "onnx", "pydantic", "sqlalchemy", "psutil"}
    assert not heavy & set(ended.stdout.split())


def test_forked_workers_build_once():
    save_slow_model()
    text = """
        from tiletune.session import switch
        build = switch.build_in_child
        switch.build_in_child = lambda *given: os.write(1, b"built ") and build(*given)
        shared, given = session(), {"x": x, "row": np.array([3])}
        expected = shared.run(None, given)
        for _ in range(4):
            if not os.fork():
                shared.run(None, given)
                shared.wait()
                assert np.allclose(shared.run(None, given)[0], expected[0], atol=1e-4)
                os.write(1, f"{shared.status.engine} ".encode())
                os._exit(0)
        assert not any(os.wait()[1] for _ in range(4))
    """
    out, _ = run_program(text)
    assert out.split() == ["built"] + ["tiletune"] * 4


def test_waiting_and_spawned_workers(cached):
    text = """
        import multiprocessing
        if __name__ == "__main__":
            session().run(None, {"x": np.tile(x, (8, 1)), "row": np.array([0])})
            worker = multiprocessing.get_context("spawn").Process(target=print)
            worker.start(), worker.join()
        else:
            print(session().status.engine)
    """
    out, err = run_program(text, "--wait")
    assert out.split() == ["tiletune"]
    assert all(line.startswith("tiletune: ") for line in err.splitlines())
    assert "net.onnx: tiletune: " in err and "x, measured); tiletune answered 1 of 1 calls" in err


def test_a_kill_during_the_build_leaves_nothing(tmp_path):
    save_slow_model()
    (temporary := tmp_path / "temporary").mkdir()
    text = 'session().run(None, {"x": x, "row": np.array([0])})'
    program = start_program(text, "--wait", TMPDIR=str(temporary))
    wait_for(lambda: any(temporary.glob("*/*.npy")))
    descendants = psutil.Process(program.pid).children(recursive=True)
    [builder] = [
        x for x in descendants if is_alive(x) and "tiletune.session.builder" in x.cmdline()
    ]
    assert builder.nice() >= 10
    program.kill()
    program.communicate()
    wait_for(lambda: not any(map(is_alive, descendants)))
    assert not [x for x in temporary.iterdir() if x.name != ".ses"]  # That is ONNX Runtime's.
    assert {x.name for x in Path("data/sessions").iterdir()} <= {"build.lock", "digests"}
