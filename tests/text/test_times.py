import datetime

import pytest

from slurm_profile.text.dates import parse_date
from slurm_profile.text.durations import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("30", 1800),
        ("2:03", 123),
        ("2-12", 216000),
        ("1-2:30", 95400),
        ("90s", 90),
        ("2w", 1209600),
    ],
)
def test_an_option_reads_a_time_as_sbatch_does_or_with_units(text, seconds):
    assert parse_duration(text, as_sbatch=True) == seconds


@pytest.mark.parametrize(
    "text", ["2024-03-25", "2024/3/25", "25.3.2024", "25/03/2024", "03/25/2024", "25 March 2024"]
)
def test_a_date_that_can_only_be_one_day_is_read(text):
    assert parse_date(f"{text} 8:00") == datetime.datetime(2024, 3, 25, 8).timestamp()


@pytest.mark.parametrize(
    "text",
    ["01/03/2024", "1-Mar-24", "March 2024", "8:00", "12h", "2-00:00", "Mar 1 2024 8:00 XYZ"],
)
def test_a_date_that_leaves_a_doubt_is_refused(text):
    with pytest.raises(ValueError):
        parse_date(text)


@pytest.mark.parametrize("zone", ["+02:00", " +0200", " UTC+2", " GMT+0200"])
def test_a_zone_with_a_plus_lies_east(zone):
    assert parse_date(f"2026-12-01 10:00{zone}") == parse_date("2026-12-01T08:00Z")
