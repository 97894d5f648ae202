# Runs a container's command with the hook on its PYTHONPATH. Written for busybox's sh: images may have none.

# Each entry is NAME=OFFSET. Kubernetes has left $(NAME) in the command as it was, since it did not know NAME.
for rallypoint_entry in ${RALLYPOINT_OFFSETS-}; do
    rallypoint_name=${rallypoint_entry%=*}
    eval "export $rallypoint_name=\"\${$rallypoint_name-$((RALLYPOINT_INDEX + ${rallypoint_entry#*=}))}\""
    eval "rallypoint_value=\$$rallypoint_name"
    rallypoint_reference="\$($rallypoint_name)"
    for rallypoint_word; do
        shift
        set -- "$@" "${rallypoint_word//"$rallypoint_reference"/$rallypoint_value}"
    done
done
unset RALLYPOINT_OFFSETS

# As under `rallypoint run`. A pod's output is a pipe, for which Python would hold lines back.
export PYTHONUNBUFFERED="${PYTHONUNBUFFERED-1}"
if [ -n "${RALLYPOINT_HOOK_DIR-}" ]; then
    export PYTHONPATH="$RALLYPOINT_HOOK_DIR/python${PYTHONPATH:+:$PYTHONPATH}"
fi

# Given a bare name such as sh or env, busybox would run its own program instead of the image's.
locate() {
    case $1 in
    */*) rallypoint_program=$1 && return ;;
    esac
    local IFS=: folder
    for folder in $PATH; do
        rallypoint_program=${folder:-.}/$1
        [ -f "$rallypoint_program" ] && [ -x "$rallypoint_program" ] && return
    done
    echo "rallypoint: $1: executable file not found in \$PATH" >&2
    exit 127
}
set -f
locate "$1"
shift
set -- "$rallypoint_program" "$@"

# Kubernetes allows names such as my.dotted-name, which a shell drops.
while IFS= read -r -d '' rallypoint_entry; do
    case ${rallypoint_entry%%=*} in
    [0-9]* | *[!A-Za-z0-9_]*) set -- "$rallypoint_entry" "$@" ;;
    esac
done </proc/$$/environ
[ "$1" = "$rallypoint_program" ] || set -- "${0%/*}/busybox" env -- "$@"
if [ $$ = 1 ] && [ "${RALLYPOINT_INIT-}" = 1 ]; then
    . "${0%/*}/init.sh"
fi
exec "$@"
