"""Follow one PyTorch `DataLoader` through its epochs, by the attributes of its iterator."""

import os

from slurm_profile.collectors.kernel_files import field_after, read_bytes
from slurm_profile.model.wall import LoaderUse
from slurm_profile.system.files import list_folder, opened_as

ATTRIBUTES = ("_num_yielded", "_num_workers", "_persistent_workers", "_base_seed")
# Its process's files are looked at in the first few of its batches that are seen.
_FILE_LOOKS = 6
_MOST_DESCRIPTORS = 128


class LoaderWatch:
    def __init__(self, pid: int) -> None:
        self.use = LoaderUse()
        self._pid = pid
        self._yielded = -1
        self._seed: int | None = None
        self._file_looks = 0
        self._positions: dict[tuple[int, str], bytes] = {}

    def add_wait(self, seconds: float) -> None:
        use = self.use._replace(wait_s=self.use.wait_s + seconds)
        if use.epochs <= 1:
            use = use._replace(first_wait_s=use.wait_s, first_batches=use.batches)
        self.use = use

    def note_batch(self, attributes: dict[str, int]) -> None:
        """Call it while the loop waits for a batch, with its iterator's `ATTRIBUTES`."""
        yielded, seed = attributes["_num_yielded"], attributes["_base_seed"]
        epochs = self.use.epochs
        # Each iterator has its own seed. That of persistent workers only starts again from 0.
        if seed != self._seed or yielded < self._yielded:
            epochs += 1
            self._yielded = -1
        elif yielded == self._yielded:
            return
        self.use = self.use._replace(
            workers=attributes["_num_workers"],
            persistent=attributes["_persistent_workers"],
            epochs=epochs,
            batches=self.use.batches + yielded - self._yielded,
            epoch_batches=max(self.use.epoch_batches, yielded + 1),
        )
        self._yielded = yielded
        self._seed = seed
        if not self.use.workers and self._file_looks < _FILE_LOOKS:
            self._look_at_files()

    def _look_at_files(self) -> None:
        """Find a file that stays open from batch to batch, and is read at a moving position."""
        self._file_looks += 1
        before, self._positions = self._positions, _read_positions(self._pid)
        if any(before.get(file, at) != at for file, at in self._positions.items()):
            self.use = self.use._replace(keeps_file_open=1)


def _read_positions(pid: int) -> dict[tuple[int, str], bytes]:
    """The position in each file that a process has open for reading, by descriptor and name."""
    positions = {}
    for descriptor in map(int, list_folder(f"/proc/{pid}/fd")[:_MOST_DESCRIPTORS]):
        name = opened_as(pid, descriptor)
        if descriptor > 2 and name.startswith("/"):
            info = read_bytes(f"/proc/{pid}/fdinfo/{descriptor}")
            if info and int(field_after(info, b"flags:"), 8) & os.O_ACCMODE != os.O_WRONLY:
                positions[descriptor, name] = field_after(info, b"pos:")
    return positions
