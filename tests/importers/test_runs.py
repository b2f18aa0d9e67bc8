import json

import pytest
from hypothesis import given, strategies

from importing import text_file
from slurm_profile.errors import ProfjobError
from slurm_profile.importers.runs import read_table
from support import listed, profjob, record, shown

PLAIN = "name,partition,elapsed_s,cutoff\nwäter,a,3723,0.5\nwäter,b,1234.5,0.5\n"


def read(text, mark=None):
    data = text if isinstance(text, bytes) else text.encode()
    return read_table(text_file(data, "runs.csv"), 0.0, mark)


def decode(data):
    return text_file(data).whole()


@pytest.mark.parametrize(
    "saved",
    [
        "name;partition;elapsed_s;cutoff\r\nwäter;a;3.723;0,5\r\nwäter;b;1.234,5;0,5\r\n",
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("cp1252"),
        PLAIN.replace("\n", "\r"),
        "Runs of June, by name\n\n,,,\n" + PLAIN.replace("\nw", "\n\n,,,\nw") + "# the end\n",
        "sep=,\n Name , PARTITION,Elapsed (s),Cutoff,\n"
        'wäter, a,1:02:03,0.5,\nwäter,b,"1,234.5",0.5,',
        "cutoff;elapsed_s;partition;name;nodes\n"
        "0,5;1 h 2 min 3 s;a;wäter;1\n0,5;20:34,5;b;wäter;\n",
        PLAIN.replace("\nwäter,b", "\nname,partition,elapsed_s,cutoff\nwäter,b"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved):
    runs = read(saved)
    assert [(r.name, r.partition, r.nodes, r.elapsed_s, r.parameters) for r in runs] == [
        ("wäter", "a", 1, 3723, '{"cutoff": "0.5"}'),
        ("wäter", "b", 1, 1234.5, '{"cutoff": "0.5"}'),
    ]
    assert [run.job for run in runs] == [run.job for run in read(PLAIN)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name;rate\na;5\n\nb;1,234\n", "line 4: rate `1,234` may mean 1234 or 1.234"),
        ("name;rate\na;1.234\n", "line 2: rate `1.234` may mean"),
        ("name;rate\na;1,5\nb;2.5\nc;1.234\n", "line 4: rate `1.234` may mean"),
        ("name,elapsed_s\na,2:03\n", "line 2: elapsed_s `2:03` may mean 2 min 3 s or 2 h 3 min"),
        ("name,rate\na,0,63\n", "line 2: it has 3 values"),
        ("name,elapsed_s\na,fast\n", "line 2: elapsed_s `fast` is not a time"),
        ("name,elapsed_s\na,1:99:00\n", "is not a time"),
        ("name,elapsed_s\na,0\n", "must be above 0"),
        ("name,rate\na,inf\n", "is not a number"),
        ("name,rate,nodes\na,1,2.5\n", "nodes `2.5` is not a whole number"),
        ("name,rate\n,1\n", "line 2: it has no `name`"),
        ("name,rate\na,N/A\n", "line 2: it has neither"),
        ("name,rate,Rate\na,1,2\n", "line 1: two columns are named `rate`"),
        ('name,rate,note\na,1,"open\nb,2,x\n', "line 2: a quotation mark is never closed"),
        ("name,rate\na,1\nb,2\nTotal,3\n", "line 4: `Total` looks like a summary"),
        ("job,seconds\na,1\n", "no line is a header"),
        ("", "no line is a header"),
        ("name,rate\n", "no runs"),
        ("PK\3\4", "a workbook"),
    ],
)
def test_a_bad_or_ambiguous_value_is_named_with_its_line(text, message):
    with pytest.raises(ProfjobError) as caught:
        read(text)
    assert message in str(caught.value)


def test_the_decimal_mark_can_be_given_and_labels_stay_as_written():
    assert [read("name;rate\na;1,234\n", mark)[0].rate for mark in ",."] == [1.234, 1234]
    (run,) = read('name,rate,cpus,python,ids,code\na,1.234,"1,024",3.10,"1,2",007\n')
    assert (run.rate, run.cpus) == (1.234, 1024)
    assert json.loads(run.parameters) == {"python": "3.10", "ids": "1,2", "code": "007"}


@given(strategies.text('ab019,;.:-e"\n \t\0', max_size=40))
def test_any_text_gives_runs_or_a_message(text):
    try:
        runs = read("name,elapsed_s,nodes,x\n" + text)
    except ProfjobError as error:
        assert str(error).endswith("Nothing was imported.")
    else:
        assert all(run.elapsed_s > 0 and run.nodes >= 1 for run in runs)


def test_importing_twice_adds_nothing_and_a_refused_file_adds_nothing(home):
    def added(text, status=0):
        done = profjob("import", "-", "--json", input=text, status=status)
        return json.loads(done.stdout)["added"] if done.stdout else None

    repeats = "name,elapsed_s\na,5\na,5\n"
    assert added(repeats + "a,soon\n", status=2) is None
    assert listed() == []
    assert [added(repeats), added(repeats), added(repeats + "a,6\n")] == [2, 0, 1]
    assert [job["elapsed_s"] for job in listed()] == [6, 5, 5]
    assert "No such file" in profjob("import", "gone.csv", status=2).stderr


def test_an_imported_run_works_with_every_verb_and_invents_nothing(store):
    record()
    profjob("import", "-", input="name,rate,size\n<b>x</b>,2,7\n")
    job = shown()
    known = {key: value for key, value in job.items() if value not in (None, [], False)}
    assert set(known) == {
        "job",
        "name",
        "state",
        "imported_from",
        "parameters",
        "nodes",
        "rate",
        "cost_unit",
        "notes",
        "source",
    }
    for verb in ("show", "watch", "export", "compare"):
        profjob(verb, job["job"])
    assert "&lt;b&gt;x" in profjob("report", job["job"], "-o", "-").stdout
    next(store.glob("imports/*")).write_bytes(b"damaged")
    done = profjob("list", "--json")
    assert ("is damaged" in done.stderr, len(json.loads(done.stdout))) == (True, 1)


def compared(home, table):
    profjob("import", "-", input=table)
    groups = json.loads(profjob("compare", "--name", "w", "--json", "-o", "page").stdout)["groups"]
    return groups, (home / "page").read_text()


def test_the_published_costs_of_a_cpu_and_a_gpu_machine(home):
    prices = 'partitions."c5d.2xlarge".node_hour = 0.384\npartitions."g2.2xlarge".node_hour = 0.65'
    (home / "settings.toml").write_text(prices)
    table = "name,partition,gpus,rate\nw,c5d.2xlarge,0,0.632462\nw,g2.2xlarge,1,0.255834\n"
    groups, page = compared(home, table)
    assert [round(group["cost_per_unit"], 8) for group in groups] == [0.00016865, 0.00070575]
    assert "<h1>c5d.2xlarge is both faster and cheaper.</h1>" in page
    assert "0.00016865" in page


def test_the_published_gains_of_sharing_an_rtx_4090(home):
    table = "name,sharing,rate\nw,alone,1971.78\nw,MPS,4039.70\nw,time slicing,1778.58\n"
    groups, page = compared(home, table)
    assert [round(group["speedup"], 2) for group in groups] == [1, 2.05, 0.90]
    assert ("2.05×" in page, "0.90×" in page) == (True, True)


def test_a_macs_accents_and_wide_digits_give_the_same_run():
    saved = ("name,rate\nMu\u0308ller,\uff11\uff12\uff0e5", "name,rate\nM\u00fcller,12.5")
    first, second = (read(text) for text in saved)
    assert first == second


def test_bytes_that_do_not_fit_the_encoding_are_refused_with_their_line():
    with pytest.raises(ProfjobError, match="line 3: it is not UTF-8"):
        read("name,rate\nMüller,1\ncaf".encode() + b"\xe9,2\n")


@pytest.mark.parametrize(("encoding", "told"), [("cp1252", "Windows-1252"), ("utf-16", "UTF-16")])
@pytest.mark.parametrize("text", ["name,rate\nMüller,1\n", "JobID|JobName\n7|Müller\n"])
def test_import_names_an_encoding_that_is_not_utf_8(home, text, encoding, told):
    (home / "saved").write_bytes(text.encode(encoding))
    assert f"read saved as {told}.".lower() in profjob("import", "saved").stderr.lower()
    assert shown()["name"] == "Müller"
    (home / "saved").write_text(text)
    assert "--encoding" not in profjob("import", "saved").stderr


@pytest.mark.parametrize(("name", "encoding"), [("жидкий", "cp1251"), ("水の計算", "shift_jis")])
@pytest.mark.parametrize("text", ["name,rate\n{},1\n", "JobID|JobName\n7|{}\n"])
def test_any_other_encoding_can_be_named(home, text, name, encoding):
    (home / "saved").write_bytes(text.format(name).encode(encoding))
    profjob("import", "saved", "--encoding", encoding)
    assert shown()["name"] == name


def test_utf_16_that_is_named_without_the_order_of_its_bytes_is_refused(home):
    (home / "saved").write_bytes("JobID|JobName\n7|a\n".encode("utf-16-le"))
    assert "utf-16-le" in profjob("import", "saved", "--encoding=utf-16", status=2).stderr


def test_a_run_without_a_start_comes_last_in_a_sorted_or_filtered_list():
    record("1")
    profjob("import", "-", input="name,elapsed_s\nundated,5\n")

    def names(*words):
        return [job["name"] for job in json.loads(profjob("list", "--json", *words).stdout)]

    assert names() == ["undated", "work"]
    assert names("--sort=start") == names("--state=completed") == ["work", "undated"]


@pytest.mark.parametrize("encoding", ["klingon", "base64", ""])
def test_an_encoding_that_does_not_exist_is_refused(encoding):
    done = profjob("import", "-", "--encoding", encoding, input="", status=2)
    assert "is no encoding" in done.stderr


@given(strategies.text(strategies.characters(categories=["L", "N", "S"]), min_size=1))
def test_any_name_in_utf_8_or_utf_16_is_read_as_written(name):
    text = f"name,rate\n{name},1\n"
    assert decode(text.encode()) == decode(text.encode("utf-16")) == text


@pytest.mark.parametrize("name", ["„Spaß“", "«ÉTÉ»", "«\xa0été\xa0»", "pääöljy", "é\x1b[0m"])
def test_western_text_in_windows_1252_is_read_as_written(name):
    text = f"rate,name\n1,{name}"
    assert decode(text.encode("cp1252")) == text


def test_the_ctrl_z_that_ends_a_dos_file_is_left_out():
    assert decode("rate,name\n1,é\x1a".encode("cp1252")) == "rate,name\n1,é"
