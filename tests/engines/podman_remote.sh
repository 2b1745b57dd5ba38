#!/bin/sh
# Stands in for macOS's `podman`, whose virtual machine cannot run here. The socket that it names
# belongs to a real Podman service.
state=$HOME/machine-state
echo "$*" >>"$HOME/podman-calls"
case "$1 $2" in
  "system service") echo "Error: unrecognized command \`podman system service\`" >&2 && exit 125 ;;
  "machine list") if [ -f "$state" ]; then echo '[{"Name": "vm", "Default": true}]'; else echo '[]'; fi ;;
  "machine init" | "machine stop") echo stopped >"$state" ;;
  "machine start") echo running >"$state" ;;
  "machine ssh") [ ! -f "$HOME/not-shared" ] && sh -c "$4" ;;
  "machine inspect")
    printf '[{"State": "%s", "Rootful": true, "ConnectionInfo": {"PodmanSocket": {"Path": "%s"}}}]' \
      "$(cat "$state")" "$HOME/podman.sock" ;;
  *) exit 125 ;;
esac
