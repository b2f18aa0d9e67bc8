"""An imported run, as a job of which little is known."""

from slurm_profile.model.job import TABLE, Job, Throughput
from slurm_profile.model.recording import LOCAL_CLUSTER
from slurm_profile.model.usage import Usage
from slurm_profile.slurm import states
from slurm_profile.slurm.environment import Request
from slurm_profile.store.imports import Run


def imported_job(run: Run) -> Job:
    elapsed_s = run.elapsed_s or (run.work / run.rate if run.work and run.rate else None)
    rate = run.rate or (run.work / elapsed_s if run.work and elapsed_s else None)
    return Job(
        job=run.job,
        job_id=run.job,
        cluster=LOCAL_CLUSTER,
        attempt=0,
        name=run.name,
        user="",
        command="",
        parameters=_parameters(run.parameters),
        state=states.COMPLETED,
        exit_code=None,
        cut_short=False,
        start_time=run.import_time,
        elapsed_s=elapsed_s,
        recorded_s=0.0,
        allocated_s=0.0,
        request=Request(partition=run.partition, nodes=run.nodes, cpus=run.cpus, gpus=run.gpus),
        usage=Usage(),
        cpu_efficiency=None,
        node_uses=[],
        steps=[],
        commands=[],
        unmeasured=None,
        notes=[f"Imported from line {run.line} of {run.file}. profjob did not measure it."],
        recordings=[],
        gpu_uses=[],
        throughput=Throughput(TABLE, run.unit, rate, run.work) if rate else None,
        imported=run.file,
        source=TABLE,
    )


def _parameters(text: str) -> dict[str, str]:
    import json

    try:
        return {str(key): str(value) for key, value in json.loads(text).items()}
    except (ValueError, AttributeError):
        return {}
