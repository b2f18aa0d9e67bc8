{% import "common.sh" as common with context %}
{{ common.header("Slurm's MailProg, called as `mail -s SUBJECT ADDRESSES`: queue a notice for profjob's mailer.") }}
{% if active %}
folder={{ spool|sh }}/mail

# Without profjob, the user still gets the line that Slurm would have sent.
plain() {
{% if previous %}
    : The earlier mail program of this site sends it.
{% else %}
    PATH={{ path|sh }} timeout -s KILL 20 mail "$@" </dev/null >/dev/null 2>&1
{% endif %}
}

if [ "$1" = --queue ]; then
    shift
    [ -O "$folder" ] && ! [ -L "$folder" ] || exit
    notice=$(mktemp "$folder/notices/XXXXXXXXXX") || exit
{% filter indent(4, true) %}
if ! {{ common.entries(mail_variables) }}    SUBJECT "$2" RECIPIENTS "$3" >"$notice" || ! mv "$notice" "$notice.notice"
{% endfilter %}
    then
        rm -f "$notice"
        exit 1
    fi
    {{ common.detached('"$0" --work "$notice.notice" "$@"') }}
    exit 0
elif [ "$1" = --work ]; then
    notice=$2
    shift 2
    # One mailer sends all mail, so nothing piles up behind a server that hangs.
    cd / && exec 9>>"$folder/mailer.lock" && flock -n 9 || exit 0
    HOME=$folder MPLCONFIGDIR=$folder/matplotlib OPENBLAS_NUM_THREADS=1 \
        {{ python|sh }} -I -m slurm_profile.site.mailer {{ settings|sh }} "$folder" 2>"$folder/mailer.errors" && exit
    exec 9>&-
    rm "$notice" && plain "$@"
    exit
fi

{{ common.bounded('--queue "$@"', 20) }} || plain "$@"
{% elif not previous %}
PATH={{ path|sh }} timeout -s KILL 20 mail "$@" </dev/null
{% endif %}
{% for program in previous %}
{{ program|sh }} "$@"
{% endfor %}
exit 0
