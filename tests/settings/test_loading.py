import pytest

from slurm_profile.errors import ProfjobError
from slurm_profile.settings import loading as config
from slurm_profile.settings.loading import Prices, load_settings

TEXT = 'currency = "€"\n[partitions.gpu]\nnode_hour = 0.65\n'


def test_later_files_override_earlier_ones_key_by_key(home, monkeypatch):
    monkeypatch.setattr(config, "SITE_FILE", str(home / "site.toml"))
    monkeypatch.delenv("PROFJOB_HOME")
    (home / "site.toml").write_text('store = "$HOME/site"\n' + TEXT)
    (home / ".config").mkdir()
    (home / ".config/profjob.toml").write_text('currency = "GBP"\n[partitions.gpu]\ngpu_hour = 2')
    (home / "settings.toml").write_text('currency = "CHF"')
    settings = load_settings()
    assert (settings.currency, settings.store) == ("CHF", f"{home}/site")
    assert settings.prices == {"gpu": Prices(node_hour=0.65, gpu_hour=2)}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(home, encoding, newline):
    (home / "settings.toml").write_text(TEXT, encoding, newline=newline)
    assert load_settings()[2:5] == ("€", {"gpu": Prices(0.65)}, ())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\ncurrency = USD", "line 2"),
        ("[partitions.a]\ncpu_hour = '1'", "`partitions.a.cpu_hour` must be a number"),
        ("[partitions.a]\ncpu_hour = -1", "0 or more"),
        ("[partitions.a]\ncpu_hour = nan", "must be a number"),
        ("partitions = 3", "must be a table"),
        ("#" * (2 << 20), "larger than 1 MiB"),
    ],
    ids=range(6),
)
def test_a_broken_file_is_named_with_the_cause(home, text, cause):
    (home / "settings.toml").write_text(text)
    with pytest.raises(ProfjobError, match=f"settings.toml: .*{cause}"):
        load_settings()


def test_typeset_quotes_and_spaces_are_read_but_stay_within_a_proper_text(home):
    (home / "settings.toml").write_text("currency\u00a0=\u00a0\u201cCHF\u201d")
    assert load_settings().currency == "CHF"
    (home / "settings.toml").write_text('currency = "\u201cpoints\u201d"')
    assert load_settings().currency == "\u201cpoints\u201d"


def test_a_chosen_file_must_exist(home):
    (home / "settings.toml").unlink()
    with pytest.raises(ProfjobError, match="No such file"):
        load_settings()


def test_a_misspelt_key_is_a_warning(home):
    (home / "settings.toml").write_text("[partitions.a]\nnode_hours = 1")
    settings = load_settings()
    assert "`partitions.a.node_hours`" in settings.warnings[0]
    assert settings.prices == {}


@pytest.mark.parametrize("comment", [b"caf\xe9", "Цены".encode("cp1251"), b"it's \x84Gro\xdf\x93"])
def test_a_comment_in_another_encoding_changes_no_setting(home, comment):
    (home / "settings.toml").write_bytes('spool = "/müller"  # '.encode() + comment + b"\n")
    assert load_settings().spool == "/müller"


@pytest.mark.parametrize("quote", ["'", '"'])
def test_a_value_in_another_encoding_is_refused_with_its_line(home, quote):
    (home / "settings.toml").write_bytes(f"\nspool = {quote}/#вода{quote}".encode("cp1251"))
    with pytest.raises(ProfjobError, match="line 2: it is not UTF-8"):
        load_settings()
