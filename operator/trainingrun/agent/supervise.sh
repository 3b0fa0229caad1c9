# Runs the trainer, passes signals on, and leaves word of how it ended for the agent's sidecar,
# to which Kubernetes tells nothing. POSIX sh: it runs in the user's image.
state=${0%/*}

# The trainer may be another user than the agent, and some libraries write files for their owner alone.
open_up() { chmod -R a+rX "$TRAININGRUN_OUTPUT_DIR" "$TRAININGRUN_CHECKPOINT_DIR" 2>/dev/null; }
pass_on() { interrupted=1; [ -z "$trainer" ] || kill -s "$1" "$trainer" 2>/dev/null; }

trainer= stopping=
trap ': >"$state/stopping"; stopping=1; pass_on TERM' TERM INT
for signal in HUP USR1 USR2; do trap "pass_on $signal" "$signal"; done

(trap '' HUP USR1 USR2; while read -r _; do open_up; done <>"$state/requests") >/dev/null 2>&1 &
opener=$!

# Held open to the end, so that the sidecar also notices when this shell is killed.
exec 9>"$state/exit"
exec "$@" 9>&- &
trainer=$!
[ -z "$stopping" ] || pass_on TERM

# A signal cuts `wait` short.
while :; do
    interrupted=
    wait "$trainer" 2>/dev/null
    result=$?
    # 127 after a signal is a shell that has forgotten a child it already reported.
    [ "$result" -eq 127 ] && [ -n "${seen+set}" ] && break
    code=$result seen=
    [ -n "$interrupted" ] && [ "$code" -gt 128 ] || break
done

echo "$code" >&9
exec 9>&-
kill -s KILL "$opener" 2>/dev/null
open_up
exit "$code"
