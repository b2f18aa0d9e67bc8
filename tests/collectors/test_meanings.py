"""What stacks mean. `programs/record_stacks.py` took those of the fixture from real libraries."""

import json

import pytest

from slurm_profile.collectors.stacks.meanings import Surroundings, meaning_of, read_frames
from slurm_profile.model.job_profile import Frame
from support import ROOT

RECORDED = json.loads((ROOT / "tests/fixtures/stacks.json").read_text())
TORCH = "/lib/python3.11/site-packages/torch"
OWN = "train.py step"
BACKWARD = [f"{TORCH}/autograd/graph.py _engine_run_backward", f"{TORCH}/_tensor.py backward", OWN]
IMPORTLIB = "<frozen importlib._bootstrap> _find_and_load"


def meaning(frames, state, **around):
    parts = (text.rpartition(" ") for text in frames)
    stack = tuple(Frame(function, file, 1) for file, _, function in parts)
    return meaning_of(read_frames(stack), Surroundings(state, **around))


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("torch_loader", "data_loader", "indexed"),
        ("torch_workers", "data_loader", "workers"),
        ("torch_stream", "data_loader", "stream"),
        ("torch_tensors", "data_loader", "in_memory"),
        ("torch_save", "files", "checkpoint"),
        ("torch_compile", "start_up", "compile"),
        ("torch_compiled", "compute", None),
        ("lightning_loader", "data_loader", "indexed"),
        ("lightning_save", "files", "checkpoint"),
        ("transformers_loader", "data_loader", "indexed"),
        ("transformers_save", "files", "checkpoint"),
        ("transformers_load", "start_up", None),
        ("datasets_stream", "data_loader", "stream"),
        ("datasets_map", "subprocess", None),
        ("jax_wait", "compute", None),
        ("jax_compile", "start_up", "compile"),
        ("tensorflow_data", "data_loader", "tf_data"),
        ("tensorflow_step", "compute", None),
        ("keras_save", "files", "checkpoint"),
        ("joblib_processes", "subprocess", None),
        ("dask_threads", "lock", None),
        ("dask_cluster", "subprocess", None),
        ("importing", "start_up", "import"),
    ],
)
def test_a_real_stack_has_its_kind_and_the_users_own_place(name, kind, cause):
    found = meaning(**RECORDED[name])
    assert (found.kind, found.cause, found.place.file) == (kind, cause, "own.py")


@pytest.mark.parametrize("name", ["jax_wait", "tensorflow_step"])
def test_with_a_gpu_the_device_is_that_gpu(name):
    assert meaning(**RECORDED[name], has_gpu=True).kind == "gpu"


@pytest.mark.parametrize(
    ("frames", "state", "around", "kind", "call"),
    [
        (BACKWARD, "compute", {"uses_collectives": True}, "compute", "backward"),
        (BACKWARD, "lock", {"uses_collectives": True}, "other_ranks", "backward"),
        (BACKWARD, "lock", {"has_gpu": True}, "gpu", "backward"),
        (BACKWARD, "compute", {"has_gpu": True}, "compute", "backward"),
        ([f"{TORCH}/cuda/__init__.py synchronize", OWN], "compute", {}, "gpu", "synchronize"),
        ([OWN], "compute", {"text": "x += loss.item()", "has_gpu": True}, "gpu", "item"),
        ([OWN], "compute", {"text": "x += loss.item()"}, "compute", None),
        ([OWN], "compute", {"text": "comm.Barrier()", "uses_mpi": True}, "other_ranks", "Barrier"),
        ([OWN], "compute", {"text": "np.add.reduce(x)", "uses_mpi": True}, "compute", None),
        ([OWN], "compute", {"text": "x = c.recv(0)", "uses_mpi": True}, "other_ranks", "recv"),
        (
            RECORDED["joblib_processes"]["frames"],
            "sleep",
            {"is_busy": True},
            "lock",
            "_get_outputs",
        ),
        ([OWN], "lock", {"is_busy": True}, "compute", None),
        (["train.py <module>", IMPORTLIB, "run.py <module>"], "compute", {}, "compute", None),
    ],
)
def test_what_frames_alone_can_not_tell(frames, state, around, kind, call):
    found = meaning(frames, state, **around)
    assert (found.kind, found.call) == (kind, call)


def test_a_function_that_was_sent_to_a_worker_is_the_users_own():
    frames = ["/lib/python3.11/site-packages/numpy/numeric.py ones", "<dynamic-code> work"]
    assert meaning(frames, "compute").place.function == "work"


def test_a_loader_is_known_by_its_loop():
    frames = RECORDED["lightning_loader"]["frames"]
    validating = [text.replace("training_epoch_loop", "evaluation_loop") for text in frames]
    loops = [meaning(each, "sleep").loop for each in (frames, validating)]
    assert loops == ["own.py, line 1", "validation"]
