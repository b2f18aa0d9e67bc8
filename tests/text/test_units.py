import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_profile.text import units
from slurm_profile.text.amounts import scale_for, show_amount
from slurm_profile.text.durations import parse_slurm_time
from slurm_profile.text.words import listed, printable, storable


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (None, "unknown"),
        (0, "0 s"),
        (3.456, "3.46 s"),
        (59.97, "1 min"),
        (125, "2 min 5 s"),
        (3599.7, "1 h"),
        (7800, "2 h 10 min"),
        (30 * 86400 + 7200, "30 d 2 h"),
    ],
)
def test_durations_read_plainly(seconds, text):
    assert units.show_duration(seconds) == text


def test_sizes_and_shares_read_plainly_and_unknown_is_not_zero():
    assert [units.show_bytes(n) for n in (None, 0, 1536, 600 << 20)] == [
        "unknown",
        "0 B",
        "1.5 KiB",
        "600 MiB",
    ]
    assert [units.show_percent(n) for n in (None, 0, 0.001, 0.5)] == ["unknown", "0%", "<1%", "50%"]
    assert units.show_number(0.00016865) == "0.000169"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("5:00", 300), ("06:57.815", 417.815), ("21-10:28:51", 1852131), ("UNLIMITED", None)],
)
def test_slurms_durations(text, seconds):
    assert parse_slurm_time(text) == seconds


@given(st.integers(0, 10**8))
def test_what_is_written_for_slurm_reads_back(number):
    assert parse_slurm_time(units.slurm_time(number)) == number
    assert units.parse_slurm_memory(units.slurm_memory(number << 20)) == number << 20


@given(st.text())
def test_any_text_parses_to_a_number_or_to_unknown(text):
    for parse in (parse_slurm_time, units.parse_slurm_memory, units.parse_count):
        assert (parse(text) or 0) >= 0


@given(st.binary())
def test_any_bytes_can_be_stored_and_shown_on_one_line(data):
    text = data.decode("utf-8", "surrogateescape")
    assert storable(text).encode().decode() == storable(text)
    assert printable(text).isprintable()


def test_lists_read_as_a_sentence():
    assert [listed(list(word), 3) for word in ("a", "ab", "abcde")] == [
        "a",
        "a and b",
        "a, b, c and 2 more",
    ]


def test_no_share_above_zero_shows_as_zero():
    assert [units.show_percent(n / 1000) for n in (0, 4, 5, 6)] == ["0%", "<1%", "<1%", "1%"]


@pytest.mark.parametrize(
    ("shown", "text"),
    [
        (show_amount(0.0000048743, "core-hours"), "0.0175 core-seconds"),
        (show_amount(0.25, "GPU-hours"), "15 GPU-minutes"),
        (show_amount(1234567.0, "core-hours"), "1.23 million core-hours"),
        (show_amount(999_999.0, "EUR"), "1 million EUR"),
        (show_amount(12345.6, "EUR"), "12,300 EUR"),
        (show_amount(0.0002, "EUR"), "under 0.01 EUR"),
        (scale_for(4.2e-7, "EUR", "steps").show(4.2e-7), "0.42 EUR per million steps"),
        (scale_for(0.002, "EUR", "runs").heading, "Cost per 1,000 runs (EUR)"),
        (units.show_rate(0.00002, "ns"), "1.73 ns/day"),
        (units.show_energy(0.000031), "31 µJ"),
        (units.show_count(131072), "131,072"),
    ],
)
def test_a_figure_has_three_digits_in_a_unit_that_suits_it(shown, text):
    assert shown == text
