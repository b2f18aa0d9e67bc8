{% macro header(what) %}
#!/bin/sh
# {{ what }}
# Written by `profjob site install`, which overwrites any change. It calls no Slurm command.
{% endmacro %}

{# Each pattern's scripts run as Slurm runs them: in reverse order, up to the first that fails. #}
{% macro previous(patterns) %}
{% for pattern in patterns %}
set --
for script in {{ pattern|glob }}; do set -- "$script" "$@"; done
for script do
    if [ -e "$script" ] && ! [ "$script" -ef "$0" ]; then "$script" || exit; fi
done
{% endfor %}
{% endmacro %}

{# Slurm waits for a hook's output to be closed, and then kills the hook's process group. #}
{% macro bounded(words, seconds) %}
PATH={{ path|sh }} timeout -s KILL {{ seconds }} "$0" {{ words }} </dev/null >/dev/null 2>&1
{%- endmacro %}

{% macro detached(words) %}
setsid env -i PATH="$PATH" SLURM_CONF="${SLURM_CONF:-{{ slurm_conf|sh }}}" {{ words }} &
{%- endmacro %}

{# Root writes only to folders of its own that nobody else can have put there. #}
{% macro node_folder() %}
read -r host </proc/sys/kernel/hostname
spool={{ spool|sh }}
folder=$spool/nodes/$host
[ -d "$spool" ] || (umask 022 && mkdir -p "$spool")
[ -O "$spool" ] && ! [ -L "$spool" ] || exit
umask 077
for each in "$spool/nodes" "$folder" "$folder/jobs"; do
    [ -d "$each" ] || mkdir "$each"
    [ -O "$each" ] && ! [ -L "$each" ] || exit
done
{%- endmacro %}

{% macro entries(names) %}
printf '%s=%s\0' \
{% for name in names %}
    {{ name }} "${{ name }}" \
{% endfor %}
{%- endmacro %}
