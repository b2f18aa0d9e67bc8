from slurm_profile.collectors.attribution import files
from slurm_profile.collectors.processes.descriptors import Descriptor, Look, Transfer

NOTHING = Transfer(0, 0, 0)
SMALL_FILES = Transfer(size_bytes=200_000, calls=100, disk_bytes=409_600)


def placed_at_each_look(caught_at, looks):
    history, placed = files.NO_HISTORY, []
    for number in range(looks):
        file = Descriptor(3, f"/data/{number}", reads=False, writes=True, position=0, mount=1)
        descriptors = [file] if number in caught_at else []
        look = Look(1, 0.1, NOTHING, SMALL_FILES, has_reaped=False, descriptors=descriptors)
        moved, history = files.attribute(look, history, [])
        placed.append(sum(each.size_bytes for each in moved))
    return placed


def test_a_series_of_files_goes_on_while_they_are_seldom_caught():
    assert sum(placed_at_each_look({0, 1, 2, 20, 40}, 60)) == 60 * SMALL_FILES.size_bytes


def test_a_series_of_files_ends_when_none_is_caught_and_one_file_starts_none():
    assert sum(placed_at_each_look({0, 1, 2, 40}, 60)[26:]) == 0
