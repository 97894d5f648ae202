# Stays as PID 1 and runs "$@" as its child. The kernel drops a signal that PID 1 has no handler for, so
# `python train.py` in that place would ignore SIGTERM. Sourced by start.sh, in busybox's sh.

rallypoint_signals='TERM INT HUP QUIT USR1 USR2'

# Signals are kept until there is a child to pass them on to.
rallypoint_early=
for rallypoint_name in $rallypoint_signals; do
    trap "rallypoint_early=\"\$rallypoint_early $rallypoint_name\" rallypoint_interrupted=1" "$rallypoint_name"
done

# Not with &, after which the program would ignore SIGINT and SIGQUIT for good, and lose its stdin.
# The pipe gives its pid and then its exit code. The shell between them must add nothing to the log.
exec 8>&1 9>&2
exec 7< <(
    exec 2>/dev/null
    trap : $rallypoint_signals
    (
        read -r rallypoint_child _ </proc/self/stat
        echo "$rallypoint_child"
        exec "$@" >&8 2>&9 8>&- 9>&-
    )
    echo $?
)
exec 8>&- 9>&-
until rallypoint_interrupted=; read -r rallypoint_child <&7; do
    [ -n "$rallypoint_interrupted" ] || break
done

# Programs write to /proc/1/fd/2, so this shell never redirects it, even for one command.
rallypoint_pass_on() {
    [ "$1" != TERM ] || rallypoint_stopping=1
    [ ! -e "/proc/$rallypoint_child" ] || kill "-$1" "$rallypoint_child"
}
rallypoint_stopping=
for rallypoint_name in $rallypoint_signals; do
    trap "rallypoint_pass_on $rallypoint_name" "$rallypoint_name"
done
for rallypoint_name in $rallypoint_early; do
    rallypoint_pass_on "$rallypoint_name"
done

# Only `wait` both reaps orphans and lets a trap run at once.
(
    trap '' $rallypoint_signals
    read -r rallypoint_code <&7
    exit "${rallypoint_code:-137}"
) &
rallypoint_reader=$!
while [ -e /proc/$rallypoint_reader ]; do
    wait $rallypoint_reader
done
wait $rallypoint_reader
rallypoint_code=$?

# A wrapper such as `bash train.sh` dies of SIGTERM without passing it on. What it left behind gets the
# signal now, and the rest of the grace period.
[ -z "$rallypoint_stopping" ] || (
    exec 2>/dev/null
    trap '' $rallypoint_signals
    read -r rallypoint_self _ </proc/self/stat
    rallypoint_told=' '
    while [ -n "$rallypoint_stopping" ]; do
        rallypoint_stopping=
        set +f
        for rallypoint_entry in /proc/[0-9]*/stat; do
            read -r rallypoint_line <"$rallypoint_entry" || continue
            set -- "${rallypoint_line%% *}" ${rallypoint_line##*) }
            [ "$3" = 1 ] && [ "$2" != Z ] && [ "$1" != "$rallypoint_self" ] || continue
            rallypoint_stopping=1
            case $rallypoint_told in
            *" $1 "*) ;;
            *) kill -TERM "$1" && rallypoint_told="$rallypoint_told$1 " ;;
            esac
        done
        [ -z "$rallypoint_stopping" ] || "${0%/*}/busybox" sleep 0.05
    done
)
exit "$rallypoint_code"
