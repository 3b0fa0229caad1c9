# shellcheck shell=bash
# Functions needed both outside and inside the test cluster.

retry() { # COMMAND...: for up to three minutes
  local end=$((SECONDS + 180))
  until "$@" &>/dev/null; do
    ((SECONDS < end)) || { echo "timed out: $*" >&2; "$@"; return $?; }
    sleep 0.5
  done
}

hierarchies() { awk '$3 == "cgroup" && !seen[$2]++ {print $2, $4}' /proc/mounts; }

new_cgroup() { # DIR; a v1 cpuset takes no process until it has cpus and mems
  mkdir "$1"
  [[ ! -e $1/cpuset.cpus ]] || for f in cpus mems; do cat "$1/../cpuset.$f" >"$1/cpuset.$f"; done
}
