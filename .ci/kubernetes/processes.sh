# Starting, awaiting and ending processes. Each daemon has a NAME.pid and a NAME.log.

# Shows a command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || { echo "$output" >&2 && return 1; }
}

daemon() {
  setsid sh -c 'echo $$ >"$0"; exec "$@"' "$run/$1.pid" "${@:2}" </dev/null >>"$run/$1.log" 2>&1 &
  disown
  until [ -s "$run/$1.pid" ]; do sleep 0.05; done
}

# A stale file's ID may by now be somebody else's.
is_running() {
  [ -s "$run/$1.pid" ] && grep --quiet --no-messages --text --fixed-strings "$run/" "/proc/$(<"$run/$1.pid")/cmdline"
}

# Nothing here has state worth saving, and an API server would wait a minute for its clients.
end() {
  if is_running "$1"; then kill -9 "$(<"$run/$1.pid")"; fi
  while is_running "$1"; do sleep 0.05; done
  rm -f "$run/$1.pid"
}

# wait_for WHAT NAME CMD: tries CMD until it succeeds, for as long as the process NAME lives.
wait_for() {
  local deadline=$((SECONDS + 600)) output
  until output=$("${@:3}" 2>&1 </dev/null); do
    if ! is_running "$2" || ((SECONDS > deadline)); then
      printf 'Gave up waiting for %s: %s\nThe end of %s:\n' "$1" "$output" "$run/$2.log" >&2
      tail -n 40 "$run/$2.log" >&2
      return 1
    fi
    sleep 0.5
  done
}
