# Finds a Python in the image, and runs a container's command under the supervisor. For busybox's sh.

rallypoint_home=${0%/*}
# As under `rallypoint run`. A pod's output is a pipe, for which Python would hold lines back.
export PYTHONUNBUFFERED="${PYTHONUNBUFFERED-1}"
if [ -n "${RALLYPOINT_HOOK_DIR-}" ]; then
    export PYTHONPATH="$RALLYPOINT_HOOK_DIR/python${PYTHONPATH:+:$PYTHONPATH}"
fi

locate() {
    local IFS=: folder name
    for folder in $PATH ${1%/*} /usr/local/bin /usr/bin; do
        for name in python3 python; do
            rallypoint_python=$folder/$name
            [ -f "$rallypoint_python" ] &&
                "$rallypoint_python" -I -S -c 'import sys, json, socket; sys.exit(sys.version_info < (3, 8))' \
                    2>/dev/null && return
        done
    done
    local words="rallypoint: found no Python 3.8 or later for the supervisor"
    echo "$words" >&2
    # With terminationMessagePolicy: File, the operator sees nothing of the log.
    [ ! -w /dev/termination-log ] || echo "$words" >/dev/termination-log
    exit 127
}
set -f
locate "$1"
set -- "$rallypoint_python" -I -S "$rallypoint_home/supervisor/rallypoint_supervisor/__main__.py" "$@"

# Kubernetes allows names such as my.dotted-name, which a shell drops.
while IFS= read -r -d '' rallypoint_entry; do
    case ${rallypoint_entry%%=*} in
    [0-9]* | *[!A-Za-z0-9_]*) set -- "$rallypoint_entry" "$@" ;;
    esac
done </proc/$$/environ
[ "$1" = "$rallypoint_python" ] || set -- "$rallypoint_home/busybox" env -- "$@"
exec "$@"
