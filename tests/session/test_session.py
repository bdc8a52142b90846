import gc
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.support.applications import feed, one_thread, save_slow_model
from tests.support.onnx_graphs import assert_same, normal, parsed
from tiletune.session import InferenceSession, switch, trial
from tiletune.session.cache import make_room, size_of
from tiletune.session.cached_build import CachedBuild
from tiletune.session.inference_session import IOBinding
from tiletune.session.sizes import Traffic


def ours(path="net.onnx"):
    return InferenceSession(path, one_thread())


def theirs(path="net.onnx"):
    return onnxruntime.InferenceSession(path, one_thread())


def holds_onnx_runtime(session):
    return session._tiletune.fallback.session is not None


def decided(session, given=None):
    session.run(None, given or feed())
    session.wait()
    return session.status


@pytest.fixture
def no_builder(monkeypatch):
    monkeypatch.setattr(switch, "build_in_child", lambda *_: "no builder in this test")


def test_a_later_start_is_ours_from_the_first_call(cached, no_builder):
    session, original = ours(Path("net.onnx")), theirs()
    assert session.status.engine == "tiletune" and session.status.speedup > 1
    for names in (None, [], ["picked"], ("picked", "y")):
        assert_same(session.run(names, feed(600)), original.run(names, feed(600)))
    for method in ("get_inputs", "get_outputs", "get_providers", "get_provider_options"):
        assert [*map(str, getattr(session, method)())] == [*map(str, getattr(original, method)())]
    assert session.get_modelmeta().custom_metadata_map == {"alphabet": "abc"}
    assert isinstance(session, onnxruntime.InferenceSession)
    assert isinstance(session.get_inputs()[0], onnxruntime.NodeArg)
    assert session.get_session_options().intra_op_num_threads == 1
    assert session._model_path == "net.onnx" and not holds_onnx_runtime(session)


def test_the_cache_holds_no_input(cached):
    row = feed()["x"][0].tobytes()
    assert not [x for x in Path("data").rglob("*") if x.is_file() and row in x.read_bytes()]
    assert not Path("data/sessions/draft").exists()


@pytest.mark.parametrize(
    ("names", "given"),
    [
        (None, feed(row=512)),
        (None, {"x": normal(512, 64)}),
        (None, feed() | {"x": normal(512, 63)}),
        (None, feed() | {"x": normal(512)}),
        (None, feed() | {"x": np.ones((512, 64))}),
        (None, feed() | {"more": normal(1)}),
        (["none"], feed()),
        ("y", feed()),
    ],
)
def test_a_bad_call_raises_what_onnx_runtime_raises(cached, no_builder, names, given):
    with pytest.raises(Exception) as expected:
        theirs().run(names, given)
    with pytest.raises(expected.type) as raised:
        ours().run(names, given)
    assert str(raised.value)[:200] == str(expected.value)[:200]


@pytest.mark.parametrize("model", ["none.onnx", b"", b"text", 3])
def test_a_bad_model_raises_what_onnx_runtime_raises(model):
    with pytest.raises(Exception) as expected:
        theirs(model)
    with pytest.raises(expected.type):
        ours(model)


def test_the_rest_goes_to_onnx_runtime(cached, no_builder):
    session, expected = ours(), theirs().run(None, feed())
    assert_same(session.run(None, feed() | {"row": [0]}), expected)
    assert_same(session.run(None, feed(), onnxruntime.RunOptions()), expected)
    binding = session.io_binding()
    for name, array in feed().items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y")
    assert decided(session).engine == "tiletune"
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), expected[:1])


def test_a_binding_opens_onnx_runtime_only_when_it_is_used(cached, no_builder):
    session = ours()
    binding = IOBinding(session)
    assert session.status.engine == "tiletune" and session._tiletune.fallback.session is None
    for name, array in feed().items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), theirs().run(["y"], feed()))


def test_weights_that_the_options_replace_are_used(cached):
    options, scale = one_thread(), onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(64, "f"))
    options.add_initializer("scale", scale)
    session = InferenceSession("net.onnx", options)
    expected = onnxruntime.InferenceSession("net.onnx", options).run(None, feed())
    assert_same(session.run(None, feed()), expected)
    assert "add_initializer" in session.status.reason


def test_a_build_is_for_one_content_and_thread_count(cached, no_builder):
    two = one_thread()
    two.intra_op_num_threads = 2
    assert InferenceSession("net.onnx", two).status.engine == "onnxruntime"
    before = Path("net.onnx").read_bytes()
    assert ours().status.engine == "tiletune"
    save_slow_model(seed=1)
    assert Path("net.onnx").read_bytes() == before
    assert_same(ours().run(None, feed()), theirs().run(None, feed()))
    assert ours().status.engine == "onnxruntime"


def test_sizes_at_which_it_is_slower_stay_with_onnx_runtime(cached, no_builder, monkeypatch):
    session = ours()
    assert decided(session, feed(4096)).engine == "tiletune" and not holds_onnx_runtime(session)
    monkeypatch.setattr(trial, "speedup", lambda *_: 0.5)
    assert (decided(session, feed(2)).engine, session.status.speedup) == ("onnxruntime", 0.5)
    assert holds_onnx_runtime(session)
    monkeypatch.delattr(trial, "speedup")
    later = ours()
    engines = [decided(later, feed(rows)).engine for rows in (3, 500, 5000)]
    assert engines == ["onnxruntime", "tiletune", "tiletune"]


def test_a_wrong_answer_at_a_new_size_ends_the_build(cached, no_builder, monkeypatch):
    run = CachedBuild.run
    monkeypatch.setattr(CachedBuild, "run", lambda *given: [x + 1 for x in run(*given)])
    session = ours()
    assert_same(session.run(None, feed(16)), theirs().run(None, feed(16)))
    session.wait()
    for status in (session.status, ours().status):
        assert status.engine == "onnxruntime" and "is not ONNX Runtime's" in status.reason


def test_the_model_may_change_on_disk_while_it_is_in_use(cached, no_builder):
    session, expected = ours(), theirs().run(None, feed(8))
    save_slow_model(seed=1)
    assert_same(session.run(None, feed(8)), expected)


def test_threads_share_a_session(cached, no_builder):
    session, original = ours(), theirs()
    feeds = [feed(rows, row) for row in range(20) for rows in (500, 40, 700, 3000)]
    with ThreadPoolExecutor(6) as pool:
        for given, got in zip(feeds, pool.map(lambda x: session.run(None, x), feeds), strict=True):
            assert_same(got, original.run(None, given))


@pytest.mark.parametrize("pattern", ["*.vmfb", "build.json", "*-*.json", "model/*"])
@pytest.mark.parametrize("damage", [lambda x: x[:-9] + b"12345" + x[-4:], lambda x: b""])
def test_a_damaged_cache_changes_no_answer(cached, no_builder, pattern, damage):
    for file in cached.glob(pattern):
        file.write_bytes(damage(file.read_bytes()))
    session = ours()
    for rows in (512, 8):
        assert_same(session.run(None, feed(rows)), theirs().run(None, feed(rows)))
    session.wait()
    if pattern in ("*.vmfb", "build.json"):
        assert "no builder in this test" in session.status.reason


def test_a_cache_that_cannot_be_written_is_named():
    Path("data").write_text("")
    status = decided(ours(save_slow_model()))
    assert status.engine == "onnxruntime" and "data" in status.reason


def test_a_refusal_says_why_and_is_remembered(monkeypatch):
    model = parsed("(float[n, 2] x) => (float[n, 2] y) { y = ai.onnx.ml.Normalizer(x) }")
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    status = decided(ours(model.SerializeToString()), {"x": normal(3, 2)})
    assert status.engine == "onnxruntime" and "ai.onnx.ml.Normalizer" in status.reason
    assert ours(model.SerializeToString()).status == status


def test_values_that_are_no_tensors_need_no_builder():
    model = parsed("(float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x, x) }")
    assert "seq(tensor(float))" in ours(model.SerializeToString()).status.reason


def test_the_limit_and_prune_spare_what_is_in_use(cached, no_builder, tiletune, monkeypatch):
    session, long_ago = ours(), time.time() - 40 * 86_400
    old, recent = (shutil.copytree(cached, cached.with_name(name)) for name in ("old", "recent"))
    for folder in (cached, old):
        os.utime(folder, (long_ago, long_ago))
    assert "net.onnx" in tiletune("prune", "--older-than", "30d", "--dry-run").out and old.exists()
    tiletune("prune", "--older-than", "30d")
    assert cached.exists() and recent.exists() and not old.exists()
    monkeypatch.setenv("TILETUNE_CACHE_GIB", str(1.5 * size_of(cached) / 2**30))
    make_room(0)
    assert cached.exists() and not recent.exists()
    with pytest.raises(OSError, match="TILETUNE_CACHE_GIB"):
        make_room(size_of(cached))
    del session
    gc.collect()
    make_room(size_of(cached))
    assert not cached.exists()


@pytest.mark.parametrize(
    ("seconds", "tuned"), [({1: 9, 8: 1, 64: 1}, 1), ({1: 1, 8: 9, 64: 1}, 8), ({1: 1, 64: 9}, 64)]
)
def test_the_size_that_takes_the_time_is_the_middle_case(seconds, tuned):
    traffic = Traffic()
    for size, spent in seconds.items():
        traffic.note((size,), [normal(size)], spent)
    cases = traffic.typical()
    assert cases[len(cases) // 2] == (tuned,) and {(1,), (64,)} <= set(cases)
