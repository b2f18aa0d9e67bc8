{% import "common.sh" as common with context %}
{{ common.header("Slurm's Epilog: tell profjob's agent that a job has ended on this node.") }}
{% if active %}
if [ "$1" = --close ]; then
{% filter indent(4, true) %}
{{ common.node_folder() }}
set -C
for start in "$folder/jobs/$SLURM_JOB_ID.$SLURMD_NODENAME".*.start; do
    [ -e "$start" ] || exit
    [ -e "${start%.start}.end" ] || true >"${start%.start}.end"
done
{{ common.detached(agent|sh) }}
# The site's own epilog may reset the job's GPUs, or check that they are free. The agent's helper
# holds this lock for as long as it has them open.
for lock in "$folder/gpus/$SLURM_JOB_ID.$SLURMD_NODENAME".*; do
    {
        flock -w 1 8 || { read -r helper <&8 && kill -KILL "$helper" && flock 8; }
    } 8<"$lock"
done
exit
{% endfilter %}
fi

{{ common.bounded("--close", limit_s) }}
{% endif %}
{{ common.previous(previous) -}}
exit 0
