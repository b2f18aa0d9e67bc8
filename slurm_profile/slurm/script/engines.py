"""What Snakemake and Nextflow tell of a job, in its name, its comment and its folder."""

import re
from typing import NamedTuple

SNAKEMAKE = "snakemake"
NEXTFLOW = "nextflow"
RULE_PREFIX = "rule_"


class Stage(NamedTuple):
    """A job's place in a `run` of an `engine`: its rule or process, and its wildcards or tag."""

    engine: str
    run: str
    name: str | None
    tag: str | None


def stage_of(job_name: str | None, comment: str | None, workdir: str | None) -> Stage | None:
    name = job_name or ""
    comment = comment or ""
    if name.startswith("nf-") and (task := re.fullmatch(r"nf-(.+?)(?:[_ ]\((.*)\))?", name)):
        folder = re.fullmatch(r"(.*)/[0-9a-f]{2}/[0-9a-f]{20,}/?", workdir or "")
        if folder or task[2] or not workdir:
            return Stage(NEXTFLOW, folder[1] if folder else workdir or "", task[1], task[2])
    if name.count("-") >= 4 and re.search(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", name):
        rule = re.fullmatch(r"(?s)rule_(\w+?)(?:_wildcards_(.*))?", comment)
        return Stage(SNAKEMAKE, name, rule[1] if rule else None, (rule and rule[2]) or None)
    return None


def rule_comment(comment: str | None) -> str | None:
    """A job's comment if it names a Snakemake rule. Any other is a user's own, and is not kept."""
    return comment[:300] if comment and comment.startswith(RULE_PREFIX) else None
