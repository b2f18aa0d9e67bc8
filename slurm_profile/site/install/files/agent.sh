{% import "common.sh" as common with context %}
{{ common.header("Run profjob's agent, unless one runs. With --stay, as under systemd, it never idles out.") }}
export PATH={{ path|sh }}
{{ common.node_folder() }}
cd / || exit
# The lock is taken before Python starts, so a Python that hangs is started only once.
exec 9>>"$folder/agent.lock"
if [ "$1" = --stay ]; then
    flock 9 && exec {{ python|sh }} -I -m slurm_profile.site.agent {{ settings|sh }} "$spool" --stay
    exit
fi
flock -n 9 || exit 0
if [ -d /run/systemd/system ] && [ /etc/systemd/system/{{ unit_name }} -ef {{ unit|sh }} ]; then
    timeout 10 systemctl --no-block start {{ unit_name }} 9>&- && exit
fi
# It is given up only after five ends in a row, each within seconds of its start.
quick_ends=0
while [ $quick_ends -lt 5 ]; do
    began=$(date +%s)
    {{ python|sh }} -I -m slurm_profile.site.agent {{ settings|sh }} "$spool" 2>"$folder/agent.errors" && exit
    # It was told to stop, as for an upgrade, but jobs still run. After an uninstall, we are gone.
    if [ $? = {{ stopped_early }} ]; then
        exec 9>&-
        [ -x "$0" ] && exec "$0"
        exit 0
    fi
    quick_ends=$((quick_ends + 1))
    [ $(($(date +%s) - began)) -lt {{ quick_s }} ] || quick_ends=0
    sleep 1
done
