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

if [ -n "${RALLYPOINT_HOOK_DIR-}" ]; then
    export PYTHONPATH="$RALLYPOINT_HOOK_DIR/python${PYTHONPATH:+:$PYTHONPATH}"
fi

# Given a bare name such as sh or env, busybox would run its own program instead of the image's.
case $1 in
*/*) exec "$@" ;;
esac
set -f
IFS=:
for rallypoint_folder in $PATH; do
    if [ -f "$rallypoint_folder/$1" ] && [ -x "$rallypoint_folder/$1" ]; then
        rallypoint_program=$rallypoint_folder/$1
        shift
        exec "$rallypoint_program" "$@"
    fi
done
echo "rallypoint: $1: executable file not found in \$PATH" >&2
exit 127
