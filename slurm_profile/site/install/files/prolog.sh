{% import "common.sh" as common with context %}
{{ common.header("Slurm's Prolog: tell profjob's agent that a job starts on this node.") }}
{% if active %}
if [ "$1" = --register ]; then
{% filter indent(4, true) %}
{{ common.node_folder() }}
read -r boot </proc/sys/kernel/random/boot_id
set -C
{{ common.entries(job_variables) }}    {{ last_entry }} "$boot" \
    >"$folder/jobs/$SLURM_JOB_ID.$SLURMD_NODENAME.$$.start"
{{ common.detached(agent|sh) }}
exit
{% endfilter %}
fi

{% endif %}
{{ common.previous(previous) -}}
{% if active %}
{{ common.bounded("--register", limit_s) }}
{% endif %}
exit 0
