#!/bin/bash
# What `launch.tpu_vm` runs on each worker, from the folder that holds this file.
# gcloud repeats a command whose connection broke, so each action may be run twice.
cd "$(dirname "$0")" || exit 1
umask 077

# The job holds this lock, and the system drops it however the job ends.
is_running() { ! flock --nonblock --shared lock true; }

case "$1" in
install)
    is_running && { echo "A command is running here. Stop it first." >&2; exit 2; }
    umask 022
    rm -rf code && mkdir code && tar -xzf code.tar.gz -C code && (cd code && bash ../setup.sh)
    ;;
start)  # $2 names this start
    [ "$(cat started 2>/dev/null)" = "$2" ] && exit 0
    is_running && { echo "A command is running here. Stop it first." >&2; exit 2; }
    [ -d code ] || { echo "Nothing is installed here. Run install first." >&2; exit 2; }
    rm -f status pid dismissed && echo "$2" > started
    exec 9> lock && flock 9
    setsid bash worker.sh job < /dev/null >> log 2>&1 &
    ;;
job)
    umask 022
    trap : TERM  # when the machine shuts down, wait for the command to save
    (cd code && echo "$BASHPID" > ../pid && exec bash ../job.sh 9>&-)
    echo "$?" > status
    ;;
status)
    if is_running; then state=running
    elif [ -e dismissed ]; then state=stopped
    else state=$(cat status 2>/dev/null || echo idle); fi
    echo "status: $state"
    ;;
stop)  # $2 is the seconds that it has to save. With $3, it is not to be started again.
    [ -z "$3" ] || touch dismissed
    is_running || exit 0
    until [ -s pid ] || ! is_running; do sleep 0.1; done
    pid=$(cat pid) && kill -TERM "$pid"
    flock --wait "$2" --shared lock true || pkill -KILL --session "$(ps -o sid= -p "$pid" | tr -d ' ')"
    flock --wait 10 --shared lock true
    ;;
esac
