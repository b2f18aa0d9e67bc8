import json
import re
import shlex

import pytest

from slurm_profile.model.public import public_command, public_label
from slurm_profile.record.identity import program_name
from slurm_profile.system.secrets import Masked, masked_command, masked_name
from support import profjob


@pytest.mark.parametrize(
    "line",
    [
        "app --token=XYZ",
        "curl -H 'Authorization: ApiKey XYZ'",
        "docker login -pXYZ",
        "rclone config create r s3 secret_access_key XYZ",
        "app --proxy me:XYZ@proxy:8080",
        "app --creds me:XYZ",
        "app --param api_key XYZ",
        "app --openai_api_keys XYZ",
        "papermill a.ipynb -p password XYZ",
        "app --secrets XYZ --passcode XYZ DBPW=XYZ",
        "mc alias set s3 https://example.org me XYZ",
        "synapse -u me -p XYZ",
        "git clone https://me:a/XYZ@example.org/repo",
        "app --hf_token XYZ",
        "app '--password=two XYZ'",
        "app --apiKey=XYZ",
        "env AWS_SECRET_ACCESS_KEY=XYZ app",
        "git clone https://me:XYZ@example.org/repo",
        "git clone https://XYZ@example.org/repo",
        "curl -H 'Authorization: Bearer XYZ'",
        "curl 'https://example.org/?a=1&api_key=XYZ'",
        "sh -c 'PGPASSWORD=XYZ psql; app --secret XYZ'",
        """app --config '{"token": "XYZ"}'""",
        "srun --export=ALL,HF_TOKEN=XYZ app",
        "curl -u me:XYZ https://example.org",
        "curl -ume:XYZ https://example.org",
        "curl --user=me:XYZ https://example.org",
        "smbclient -U me%XYZ //host/share",
        "mysql -u me -pXYZ db",
        "/usr/bin/mysqldump -pXYZ db",
        "sshpass -p XYZ ssh host",
        "docker login -u me -p XYZ",
        "redis-cli -a XYZ ping",
        "wandb login XYZ",
        "wandb login --host https://example.org XYZ",
        "curl -sSLu me:XYZ https://example.org",
        "lftp -u me,XYZ host",
        "sqlplus me/XYZ@db",
        "env DBPASS=XYZ WANDBKEY=XYZ app --authkey XYZ",
        "env TOKEN_PROD=XYZ app",
        """python -c 'os.environ["API_KEY"]="XYZ"'""",
        "sh -c 'echo XYZ | docker login --password-stdin'",
        "curl https://api.telegram.org/bot123:XYZ/sendMessage",
        "curl https://discord.com/api/webhooks/1/XYZ",
        "wandb login --relogin XYZ",
        "python -m wandb login XYZ",
        "env KEY=XYZ app",
        "env 'KEY=two XYZ' app",
        "curl https://example.org/?key=XYZ",
        "env SECRET_KEY_BASE=XYZ app",
        "env API_TOKEN_2=XYZ app",
        "env TOKEN2=XYZ app",
        "env GITHUB_PAT=XYZ app",
        "env MYSQL_PWD=XYZ app",
        "app 'Server=db;Uid=me;Pwd=XYZ;'",
        "python train.py +logger.api_key=XYZ",
        "java -Ddb.password=XYZ -jar app.jar",
        "app --pw XYZ",
        "app --pwd XYZ",
        "app --password -XYZ",
        "aws configure set aws_secret_access_key XYZ",
        "git config --global github.token XYZ",
        "azcopy copy 'https://example.org/a?sv=1&sig=XYZ%3D' .",
        "wget 'https://example.org/a?X-Amz-Credential=XYZ&X-Amz-Signature=XYZ'",
        "curl -H 'Cookie: a=XYZ; b=XYZ'",
        "curl -H 'X-Api-Key: XYZ'",
        "curl -b a=XYZ https://example.org",
        "app hf_abcXYZdef",
        "app ghp_abcXYZdef",
        "app -t=github_pat_11XYZabc",
        "app sk-proj-abcdefghijklmnopXYZ",
        "curl https://hooks.slack.com/services/T0/B0/XYZ",
        "sh -c 'cd data && mysql -pXYZ db | gzip; curl -u me:XYZ url'",
        """bash -c 'wandb login "XYZ"; curl -H "Cookie: a=XYZ" url'""",
        """sh -c 'export KEY="two XYZ"; ssh host "mysql -pXYZ"'""",
        """python -c 'login(token="XYZ")'""",
    ],
)
def test_a_secret_is_masked(line):
    masked = masked_command(shlex.split(line))
    assert "XYZ" not in masked
    assert "***" in masked


@pytest.mark.parametrize(
    "line",
    [
        "app --max_tokens=5 --tokenizer bert --bypass 1 --keys 3 'a b' me@host:data",
        "apptainer exec --pwd work --pwd=/data image.sif app",
        "sh -c 'singularity run --pwd /data image.sif'",
        "srun -p large -u python -u train.py --key_dim 64 token_dropout=0.1 --pass 2",
        "python hf_train.py --token-file tokens.txt --cache hf_cache_directory",
        "docker run -u 1000:1000 -p 80:80 image",
        "sh -c 'mysql db; mkdir -parents out; sort -u a | ssh -p 22 host'",
        "docker run app:1.2@sha256:abc http://host:8080/a@b",
        "mpirun -np 4 pw.x -in pw.in",
        "app --sort-key score --batch_key sample --eos_token '</s>' --max_token 4096 --monkey see",
        "app token_budget=4096 pw_cutoff=1200 --low-pass 1000 --signature sbs96",
        "sh -c 'sort --key=1,1 a; date -u +%s; samtools view -u chr1:1-100; rsync -u host:data .'",
        "app results/hf_Llama3/run --user 1000:1000",
    ],
)
def test_ordinary_arguments_are_kept(line):
    assert masked_command(shlex.split(line)) == line


@pytest.mark.parametrize(
    ("line", "label"),
    [("app --password XYZ", "pw"), ("app --password XYZ", "x"), ("app -z XYZ", "token")],
)
def test_what_the_command_or_a_label_hides_the_other_does_too(line, label):
    masked = Masked([*shlex.split(line), "-n", "4"], {label: "XYZ", "n": "4"})
    assert masked.command == line.replace("XYZ", "'***' -n 4")
    assert masked.labels == {label: "***", "n": "4"}


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("/opt/env/bin/python -u src/train.py swordfish", "python train.py"),
        ("python -m pkg.tool -m swordfish", "python pkg.tool"),
        ("python tool -m swordfish", "python tool"),
        ("python3 /bin/tool --dsn me:swordfish@db.edu.pl", "python3 tool"),
        ("python3 - swordfish.R", "python3"),
        ("python3 -X dev -Wignore -uc swordfish.py", "python3"),
        ("perl -le 'swordfish #x.pl'", "perl"),
        ("java -cp lib -Dkey=swordfish Main swordfish.jar", "java Main"),
        ("bash -eo pipefail job.sh swordfish", "bash job.sh"),
        ("bash -s swordfish", "bash"),
        ("bash --login run.sh swordfish", "bash run.sh"),
        ("bash --restricted run swordfish", "bash"),
        ("python3 -umpkg swordfish", "python3 pkg"),
        ("python3 '-cprint(1)' swordfish", "python3"),
        ("perl '-lesleep 4' swordfish", "perl"),
        ("perl -MData::Dumper x.pl swordfish", "perl x.pl"),
        ("java --add-opens a/b=c Main swordfish", "java Main"),
        ("'w https://a:b@host/swordfish'", "w"),
        ("bwa mem -t 4 swordfish", "bwa mem"),
        ("./app train swordfish", "app train"),
        ("./app swordfish", "app"),
        ("bash job.sh swordfish", "bash job.sh"),
        ("bash -c 'app swordfish'", "bash"),
        ("env A=swordfish app", "env"),
    ],
)
def test_others_get_the_program_its_script_or_subcommand_and_a_digest(line, name):
    public = public_command(line)
    assert re.fullmatch(rf"{name} … \([0-9a-f]{{4}}\)", public)
    assert public_command(public) == public != public_command(f"{line} more")


def test_a_word_that_only_looks_like_a_subcommand_is_not_public():
    labels = ["app swordfish", "gmx mdrun", "python fit.py", "(short commands)"]
    assert list(map(public_label, labels)) == ["app", *labels[1:]]


def test_a_sweeps_numbered_secret_stays_apart_from_its_others():
    assert Masked(["app"], {"pw": "***2"}).labels == {"pw": "***2"}


def test_a_huge_command_is_cut():
    assert len(masked_command(["app", *["--key"] * 100_000])) < 5000
    assert len(masked_command(["app", "-" * 10**6 + "key"])) < 5000


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("./bin/gmx mdrun", "gmx"),
        ("python3.12 -u src/train.py --fast", "train.py"),
        ("python -m pkg.tool", "pkg.tool"),
        ("bash -c 'a; b'", "bash"),
        ("bash -lc 'XYZ; b'", "bash"),
        ("bash -s XYZ", "bash"),
        ("srun python3 -uc XYZ", "python3"),
        ("julia --threads 4 --project=. fit.jl", "fit.jl"),
        ("python -m slurm_profile kernel matmul", "matmul"),
        ("HF_TOKEN=ab/XYZ python a.py", "HF_TOKEN"),
        ("'python a.py --password a/XYZ'", "python"),
        ("'/my files/app' x", "app"),
        ("mpirun -np 4 env A=1 ./solver", "solver"),
        ("srun -p large --mem 4G ./solver", "solver"),
    ],
)
def test_a_job_is_named_after_its_program(line, name):
    assert program_name(shlex.split(line)) == name


@pytest.mark.parametrize("name", ["train.py --api-key XYZ", "API_TOKEN=XYZ", "mysql -pXYZ"])
def test_a_jobs_name_is_masked_whoever_gave_it(name, home):
    profjob("-q", "--name", name, "--", "true")
    (home / "jobs.txt").write_text(f"JobID|JobName|State|Elapsed\n1|{name}|FAILED|00:01:00\n")
    profjob("import", "jobs.txt")
    names = [job["name"] for job in json.loads(profjob("list", "--json").stdout)]
    assert names == [name.replace("XYZ", "***")] * 2


def test_ordinary_names_are_kept():
    names = ["run -O3", "nf-ALIGN_(sample_1)", "pass=2", "key_search", "lr=0.1 seed=4", "a:b"]
    assert list(map(masked_name, names)) == names
