import pytest

from slurm_profile.slurm.script.output_names import output_name


@pytest.mark.parametrize(
    ("pattern", "label", "name"),
    [
        ("/w/slurm-12.out", "12", "/w/slurm-12.out"),
        ("/w/slurm-12.out", "9_3", "/w/slurm-9_3.out"),
        ("logs/%x-%u.%4j.%%", "12", "/w/logs/water-ada.0012.%"),
        ("/w/%A_%2a", "9_3", "/w/9_03"),
        (r"/w/\%j", "12", "/w/%j"),
        ("/w/%N.out", "12", None),
        ("/dev/null", "12", None),
        ("", "12", None),
    ],
)
def test_a_pattern_is_filled_in_as_slurm_does_or_else_is_unknown(pattern, label, name):
    assert output_name(pattern, "/w", "12", label, x="water", u="ada") == name
