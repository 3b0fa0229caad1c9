# Runs the trainer, passes signals on, and leaves word of how it ended for the agent's sidecar,
# to which Kubernetes tells nothing. POSIX sh: it runs in the user's image.
# Variables start with trun_, because setting one that the user has exported would change it for the trainer.
trun_state=${0%/*}

# Written by the agent before the trainer starts: links to its folders, and how to resume.
[ ! -e "$trun_state/prepare.sh" ] || . "$trun_state/prepare.sh"

# The trainer may be another user than the agent, and some libraries write files for their owner alone.
open_up() { chmod -R a+rX "$TRAININGRUN_OUTPUT_DIR" "$TRAININGRUN_CHECKPOINT_DIR" 2>/dev/null; }
# The trainer may be running well before this shell has noted its id. Signals are kept until then.
pass_on() {
    trun_signalled=1
    if [ -n "$trun_child" ]; then kill -s "$1" "$trun_child" 2>/dev/null; else trun_kept="$trun_kept $1"; fi
}

trun_child= trun_stopping= trun_kept=
trap 'true >"$trun_state/stopping"; trun_stopping=1; pass_on TERM' TERM INT
for trun_signal in HUP USR1 USR2; do trap "pass_on $trun_signal" "$trun_signal"; done
trap 'pass_on KILL' ALRM

serve() { if [ "$1" = kill ]; then kill -s ALRM "$$"; else open_up; fi; }
(trap '' HUP USR1 USR2; while read -r trun_request; do serve "$trun_request"; done <>"$trun_state/requests") >/dev/null 2>&1 &
trun_opener=$!

# The output also goes to a file, from which the sidecar stores it. Both streams share a pipe, to keep their order.
# Should tee die, cat takes over, so that the trainer never writes to a broken pipe.
trun_logs=$trun_state/logs trun_copier=
if [ -p "$trun_logs/pipe" ] && command -v tee >/dev/null && command -v sleep >/dev/null; then
    (trap '' HUP INT QUIT TERM USR1 USR2 XFSZ; exec <"$trun_logs/pipe"; tee -a "$trun_logs/trainer.log" || cat) &
    trun_copier=$!
fi

# Held open to the end, so that the sidecar also notices when this shell is killed.
exec 9>"$trun_state/exit"
# From here on only the trainer has standard error, or bash would announce its death there.
exec 8>&2 2>/dev/null
connect() { exec 2>&8 8>&- 9>&-; [ -z "$trun_copier" ] || exec >"$trun_logs/pipe" 2>&1; }
{ connect; [ -z "$trun_stopping" ] || exit 143; exec "$@"; } &
trun_child=$!
for trun_signal in $trun_kept; do pass_on "$trun_signal"; done

# A signal cuts `wait` short, with a result that looks like the trainer's own, so `wait` is asked again.
# In POSIX mode, bash answers only once.
[ -z "$BASH_VERSION" ] || command set +o posix 2>/dev/null
while :; do
    trun_signalled=
    wait "$trun_child" 2>/dev/null
    trun_code=$?
    [ -n "$trun_signalled" ] && [ "$trun_code" -gt 128 ] || break
done

echo "$trun_code" >&9
exec 9>&-
{ kill -s KILL "$trun_opener"; wait "$trun_opener"; } 2>/dev/null
open_up
if [ -n "$trun_copier" ]; then
    # The last lines are still in the pipe. A process that the trainer left behind may never close it.
    (sleep 2; kill -s KILL "$trun_copier") >/dev/null 2>&1 &
    { wait "$trun_copier"; kill -s KILL "$!"; } 2>/dev/null
fi
exit "$trun_code"
