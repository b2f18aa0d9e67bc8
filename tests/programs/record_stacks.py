"""record_stacks.py FILE NAME...: add the stacks of real libraries at work to a file of fixtures.

Each function here that returns a function is one activity. Its commonest stack is kept, with the
state of its thread.
"""

import collections
import json
import os
import re
import sys
import threading
import time
from pathlib import Path

from slurm_profile.collectors.stacks.waits import read_state


class Slow:
    def __len__(self):
        return 400

    def __getitem__(self, index):
        time.sleep(0.01)
        return index


def torch_loader():
    import torch

    return lambda: next(iter(torch.utils.data.DataLoader(Slow(), 50)))


def torch_workers():
    import torch

    return lambda: list(torch.utils.data.DataLoader(Slow(), 50, num_workers=2))


def torch_stream():
    import torch

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            while True:
                yield time.sleep(0.01) or 1

    return lambda: next(iter(torch.utils.data.DataLoader(Stream(), 50)))


def torch_tensors():
    import torch

    data = torch.utils.data.TensorDataset(torch.ones(9999, 4))
    return lambda: list(torch.utils.data.DataLoader(data, 500))


def torch_save():
    import torch

    return lambda: torch.save(torch.empty(20_000_000), "saved")


def torch_compile():
    import torch

    model = torch.nn.TransformerEncoderLayer(16, 2)
    torch.compile(model, backend="eager")(torch.ones(2, 16))  # The first time, it mostly imports.
    return lambda: (
        torch.compiler.reset() or torch.compile(model, backend="eager")(torch.ones(2, 16))
    )


def torch_compiled():
    import torch

    square = torch.compile(lambda matrix: matrix @ matrix, backend="eager")
    square(matrix := torch.ones(900, 900))
    return lambda: square(matrix)


def lightning_loader():
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def training_step(self, batch):
            return None

        def configure_optimizers(self):
            return None

    trainer = lightning.Trainer(max_epochs=1, barebones=True)
    return lambda: trainer.fit(Model(), torch.utils.data.DataLoader(Slow(), 50))


def lightning_save():
    import lightning
    import torch

    model = lightning.LightningModule()
    model.layer = torch.nn.Linear(4000, 4000)
    trainer = lightning.Trainer(barebones=True)
    trainer.strategy.connect(model)
    return lambda: trainer.save_checkpoint("saved")


def _bert():
    import transformers

    config = transformers.BertConfig(num_hidden_layers=1)
    return transformers, transformers.BertModel(config)


def transformers_loader():
    transformers, model = _bert()
    settings = transformers.TrainingArguments("out", report_to=[], remove_unused_columns=False)
    trainer = transformers.Trainer(model, settings, train_dataset=Slow(), data_collator=list)
    return lambda: trainer.get_batch_samples(iter(trainer.get_train_dataloader()), 9, "cpu")


def transformers_save():
    model = _bert()[1]
    return lambda: model.save_pretrained("model")


def transformers_load():
    model = _bert()[1]
    model.save_pretrained("model")
    return lambda: model.from_pretrained("model")


def _rows():
    while True:
        yield {"value": time.sleep(0.01) or 1}


def datasets_stream():
    import datasets

    return lambda: list(datasets.IterableDataset.from_generator(_rows).take(50))


def datasets_map():
    import datasets

    rows = datasets.Dataset.from_dict({"value": range(200)})
    return lambda: rows.map(lambda row: time.sleep(0.02), num_proc=2)


def jax_wait():
    import jax

    square = jax.jit(lambda matrix: matrix @ matrix)
    square(matrix := jax.numpy.ones((2000, 2000)))
    return lambda: jax.block_until_ready(square(matrix))


def jax_compile():
    import jax

    return lambda: (
        jax.jit(lambda x: jax.numpy.linalg.svd(jax.numpy.sin(x)))
        .lower(jax.numpy.ones((9, 9)))
        .compile()
    )


def tensorflow_data():
    import tensorflow as tf

    rows = (row["value"] for row in _rows())
    data = tf.data.Dataset.from_generator(lambda: rows, tf.int32).prefetch(1)
    return lambda: list(data.take(50))


def tensorflow_step():
    import tensorflow as tf

    square = tf.function(lambda matrix: matrix @ matrix @ matrix)
    square(matrix := tf.ones((1500, 1500)))
    return lambda: square(matrix)


def keras_save():
    import keras

    model = keras.Sequential([keras.Input((4000,)), keras.layers.Dense(4000)])
    return lambda: model.save("saved.keras")


def joblib_processes():
    import joblib

    return lambda: joblib.Parallel(2)([joblib.delayed(time.sleep)(1)] * 4)


def dask_threads():
    import dask

    return lambda: dask.compute([dask.delayed(time.sleep)(1)])


def dask_cluster():
    import distributed

    client = distributed.Client(n_workers=1, host="127.0.0.1", dashboard_address=None)
    return lambda: client.submit(time.sleep, 1, pure=False).result()


def importing():
    return lambda: __import__("scipy.stats")


def commonest(work, seconds):
    seen, main, is_done = collections.Counter(), threading.get_ident(), threading.Event()

    def sample():
        while not is_done.wait(0.003):
            frame, frames = sys._current_frames()[main], []
            while frame.f_code is not commonest.__code__ and frame.f_back:
                file = re.sub(r".*/lib/python[\d.]+/", "/lib/python3.11/", frame.f_code.co_filename)
                frames.append((frame.f_code.co_qualname, file.replace(__file__, "own.py"), 1))
                frame = frame.f_back
            if len(frames) > 1:
                seen[tuple(frames), read_state(os.getpid(), os.getpid()).kind] += 1

    threading.Thread(target=sample).start()
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        work()
    is_done.set()
    (frames, state), _ = seen.most_common(1)[0]
    return {"state": state, "frames": [f"{file} {function}" for function, file, _ in frames]}


if __name__ == "__main__":
    path = Path(sys.argv[1])
    found = json.loads(path.read_text()) if path.exists() else {}
    for name in sys.argv[2:]:
        found[name] = commonest(globals()[name](), 1)
        path.write_text(json.dumps(found, indent=0) + "\n")
