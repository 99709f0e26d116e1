"""The training programs of test_training.py: `python jobs.py JOB DATASET ...`. Each prints JSON."""

import json
import os
import runpy
import signal
import sys
from pathlib import Path

import shardwright


def numbers(batches):
    return [batch["x"][:, 0].tolist() for batch in batches]


def linear_model():
    import torch

    torch.manual_seed(0)
    model = torch.nn.Linear(2, 2)
    return model, torch.optim.SGD(model.parameters(), 0.1)


def summed_loss(model, x, y, weight):
    import torch

    return (torch.nn.functional.cross_entropy(model(x / 100), y, reduction="none") * weight).sum()


def data_loader(root):
    from torch.utils.data import DataLoader

    ds = shardwright.open_dataset(root)
    batches = ds.batches("train", 16, shuffle=True, epoch=2)
    found = {
        method: numbers(
            DataLoader(batches, batch_size=None, num_workers=count, multiprocessing_context=method)
        )
        for method, count in (("fork", 2), ("spawn", 1))
    }
    samples = DataLoader(ds.random_access("train", features=["x"]), 16, shuffle=True, num_workers=2)
    (model, optimiser), losses = linear_model(), []
    for epoch in range(5):
        losses.append(0)
        for x, y, weight in DataLoader(ds.batches("train", supervised=True, epoch=epoch), batch_size=None):
            optimiser.zero_grad()
            (loss := summed_loss(model, x, y, weight) / len(x)).backward()
            optimiser.step()
            losses[-1] += loss.item()
    return found | {"random_access": [n for step in numbers(samples) for n in step], "losses": losses}


def distributed(root, folder, rank, world, dies_at):
    """Train in steps of 12 samples, with a checkpoint after each."""
    import torch
    import torch.distributed as dist
    from torch.utils.data import DataLoader

    rank, world, saved = int(rank), int(world), Path(folder, "checkpoint")
    dist.init_process_group("gloo", f"file://{folder}/store{world}", rank=rank, world_size=world)
    ds, options = shardwright.open_dataset(root), {"shuffle": True, "epoch": 1, "supervised": True}
    (model, optimiser), steps = linear_model(), []
    if saved.exists():
        state, steps = torch.load(saved)
        model.load_state_dict(state)
    shared = torch.nn.parallel.DistributedDataParallel(model)
    batches = ds.batches("train", 12 // world, worker=(rank, world), **options)
    for x, y, weight in DataLoader(batches[len(steps) :], batch_size=None):
        if len(steps) == int(dies_at):
            os.kill(os.getpid(), signal.SIGKILL)
        optimiser.zero_grad()
        (summed_loss(shared, x, y, weight) * world / 12).backward()
        optimiser.step()
        dist.all_gather_object(parts := [None] * world, x[weight > 0, 0].tolist())
        steps.append([number for part in parts for number in part])
        if rank == 0:
            torch.save((model.state_dict(), steps), saved)
        dist.barrier()
    dist.destroy_process_group()
    alone, optimiser = linear_model()
    for batch in DataLoader(ds.batches("train", 12, **options), batch_size=None):
        optimiser.zero_grad()
        (summed_loss(alone, *batch) / 12).backward()
        optimiser.step()
    return {"steps": steps, "model": model.weight.tolist(), "model_of_one_process": alone.weight.tolist()}


def grain(root):
    import grain

    ds = shardwright.open_dataset(root)
    first, second = (iter(grain.MapDataset.source(ds.batches("train", 16, shuffle=True))) for _ in range(2))
    before = [next(first) for _ in range(3)]
    second.set_state(first.get_state())
    samples = grain.MapDataset.source(ds.random_access("train", features=["x"])).shuffle(seed=0).batch(32)
    return {"batches": numbers([*before, *second]), "random_access": [n for s in numbers(samples) for n in s]}


def times_seen(batches):
    """Fit for one epoch a model with a weight for each sample, which each visit with a weight moves by 1."""
    import keras
    from keras import ops

    class Visits(keras.losses.Loss):
        def __call__(self, y, output, sample_weight):
            return -ops.sum(output[:, 0] * ops.sign(sample_weight))

    x = keras.Input((2,))
    counter = keras.layers.Embedding(129, 1, embeddings_initializer="zeros")
    model = keras.Model(x, counter(ops.cast(x[:, 0], "int32")))
    model.compile(keras.optimizers.SGD(1.0), Visits())
    model.fit(batches, verbose=0, shuffle=False)
    return counter.get_weights()[0][:, 0].tolist()


def keras(root):
    printed = runpy.run_path(str(Path(root).with_name("lines.py")))
    seen = [times_seen(printed[name]) for name in ("arrays", "batches")]
    return {"seen": seen, "next_epoch": printed["arrays"].epoch}


def keras_on_two(root, port, rank):
    import jax

    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, int(rank), cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    import keras

    ds, options = shardwright.open_dataset(root), {"batch_size": 16, "shuffle": True, "supervised": True}
    worker, refusals = (jax.process_index(), jax.process_count()), []
    keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
    seen = [times_seen(read("train", worker=worker, **options)) for read in (ds.to_tf, ds.batches)]
    keras.distribution.set_distribution(keras.distribution.DataParallel())
    seen.append(times_seen(ds.to_tf("train", **options)))
    for read in (ds.to_tf, ds.batches):
        try:
            times_seen(read("train", worker=worker, **options))
        except shardwright.UsageError as error:
            refusals.append(str(error))
    return {"seen": seen, "refusals": refusals}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
