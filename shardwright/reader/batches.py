"""The batches of one epoch, as a sequence that any framework takes."""

import functools
import sys
from collections.abc import Iterator
from itertools import chain
from typing import Any, SupportsIndex

from shardwright.errors import UsageError
from shardwright.reader.loader import Loader, ReadAhead


class Batches:
    """A sequence of NumPy batches, which `Dataset.batches` makes.

    An index reads that one step, a slice is another `Batches`, and iterating reads ahead in threads.
    It can be pickled, and threads and forks can share it.
    """

    def __init__(self, loader: Loader, epoch: int, steps: range) -> None:
        self._loader, self._steps = loader, steps
        self.epoch = epoch
        self._unread: set[int] | None = None  # While Keras reads: the steps that it has yet to ask for.

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if isinstance(index, slice):
            return Batches(self._loader, self.epoch, self._steps[index])
        try:
            step = self._steps[index]
        except IndexError:
            raise IndexError(f"there is no batch {index}: there are {len(self)}") from None
        if self._unread:
            self._unread.discard(step)
        return self._loader.joined(range(step, step + 1), self.epoch)

    def __iter__(self) -> Iterator[Any]:
        loader, steps = self._loader, self._steps
        size = loader.steps_in_chunk if steps.step > 0 else 1
        chunks = (steps[start : start + size] for start in range(0, len(steps), size))
        return chain.from_iterable(
            ReadAhead(loader.threads).map(functools.partial(loader.batches, epoch=self.epoch), chunks)
        )

    def __repr__(self) -> str:
        # Grain compares this text when it restores a checkpoint.
        loader, steps = self._loader, self._loader.steps
        return (
            f"Batches({loader.records}, order={type(loader.order).__name__}, "
            f"seed={loader.seed}, epoch={self.epoch}, batch_size={steps.batch_size}, "
            f"worker=({steps.worker}, {steps.workers}), steps={self._steps})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Batches, (self._loader, self.epoch, self._steps)

    # The rest makes it a keras.utils.PyDataset wherever Keras is in use, with no import of Keras here.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        base = getattr(getattr(sys.modules.get("keras"), "utils", None), "PyDataset", None)
        return Batches if base is None else _with_base(base)

    workers, use_multiprocessing, max_queue_size = 1, False, 8

    @property
    def num_batches(self) -> int:
        if keras_shards():
            raise UsageError(
                f"Keras would give the processes unequal numbers of these batches. {OWN_SHARDING}"
            )
        return len(self)

    def on_epoch_begin(self) -> None:
        if self._unread is None:
            self._unread = set(self._steps)

    def on_epoch_end(self) -> None:
        """Go on to the next epoch's order once all steps were read. Keras also calls this in mid-pass."""
        if self._unread == set():
            self.epoch, self._unread = self.epoch + 1, None


OWN_SHARDING = (
    "Give worker=(jax.process_index(), jax.process_count()), "
    "and make the distribution with auto_shard_dataset=False."
)


def keras_shards() -> bool:
    """Return True if Keras is set to divide each dataset among several processes."""
    keras: Any = sys.modules.get("keras")
    distribution = keras.distribution.distribution() if hasattr(keras, "distribution") else None
    return bool(
        getattr(distribution, "_is_multi_process", False)
        and getattr(distribution, "auto_shard_dataset", True)
    )


@functools.cache
def _with_base(base: type) -> type:
    return type("Batches", (Batches, base), {})
