#!/bin/bash
# Runs the tests that need a real Ray cluster. Arguments go to the Go tests, as in -test.run=RayShare.
#
# HOTSEAT_TEST_PYTHON names a Python with ray[default] that can import hotseat. Left to itself
# Ray contacts outside addresses, so it runs with all of that switched off, in
# namespaces with no route out, and the run fails if anything looked for one.
# Killing the namespaces' first process ends everything in them.
set -euo pipefail
cd "$(dirname "$0")/.."

python=$(command -v "${HOTSEAT_TEST_PYTHON:-python3}")
[[ $python == /* ]] || python=$PWD/$python
work=$(mktemp -d /tmp/hs-ray.XXXX) # Short, since Ray's sockets go under it.
patience=300 # Seconds for the dashboard to start. Ray's own 30 for each of its modules is too few on a busy machine.
holder=
cleanup() {
	[ -z "$holder" ] || kill -9 "$holder" 2>/dev/null || true
	wait 2>/dev/null
	rm -rf "$work"
}
trap cleanup EXIT
trap 'exit 130' INT TERM

mkdir "$work/home"
echo '{}' >"$work/home/ray_bootstrap_config.yaml" # Or the dashboard probes the clouds' metadata services.
echo 'nameserver 127.0.0.1' >"$work/resolv.conf"
mkfifo "$work/ready"

make_user=() join_user=()
if [ "$(id -u)" != 0 ]; then
	make_user=(--user --map-root-user) join_user=(--user --preserve-credentials)
fi
# shellcheck disable=SC2016
unshare "${make_user[@]}" --net --pid --uts --fork --mount-proc --kill-child bash -ec '
	ip link set lo up
	hostname localhost
	mount --bind "$0/resolv.conf" /etc/resolv.conf
	echo ready
	while :; do sleep 3600 & wait; done' "$work" >"$work/ready" 2>"$work/unshare.log" &
if ! read -r _ <"$work/ready"; then
	cat "$work/unshare.log" >&2
	echo "test-ray: can't make private namespaces: it needs iproute2, and root or user namespaces" >&2
	exit 1
fi
holder=$(tr -d ' ' <"/proc/$!/task/$!/children")

inside() {
	nsenter -t "$holder" "${join_user[@]}" -n -p -m -u --wd="$PWD" env -i \
		PATH="$(dirname "$python"):/usr/bin:/bin" HOME="$work/home" RAY_TMPDIR="$work" TMPDIR="$work" \
		RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 \
		RAY_AUTH_MODE=token RAY_AUTH_TOKEN=token-of-the-test-cluster \
		RAY_DASHBOARD_STARTUP_TIMEOUT_S="$patience" RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT="$patience" \
		PYTHONPATH="$PWD/python" \
		HOTSEAT_TEST_BINARY="$work/hotseat" HOTSEAT_TEST_PYTHON="$python" HOTSEAT_TEST_RAY="$PWD" "$@"
}

start_node() {
	inside setsid -w "$python" scripts/ray_node.py "$@" >"$work/node.log" 2>&1 || { cat "$work/node.log" && false; }
}
# One at a time: nodes that start together on one machine race for a socket's name.
{ start_node 2 && start_node 3 --num-gpus=4 && start_node 4 --num-gpus=4; } &
starting=$!
CGO_ENABLED=0 go build -o "$work/hotseat" ./cmd/hotseat
go test -c -o "$work/scenarios" ./scenarios
wait "$starting"

# The tests speak only to the dashboard, so without it each would fail for a reason of its own.
deadline=$((SECONDS + patience))
until inside bash -c ': </dev/tcp/127.0.0.1/8265' 2>/dev/null; do
	if ((SECONDS > deadline)); then
		tail -n 20 "$work"/ray/session_latest/logs/dashboard.{log,err} >&2 || true
		echo "test-ray: Ray's dashboard isn't listening after $patience s" >&2
		exit 1
	fi
	sleep 1
done

status=0
inside "$work/scenarios" -test.v -test.timeout="${HOTSEAT_TEST_TIMEOUT:-20m}" -test.run='^TestRay' "$@" &
wait $! || status=$?

strays=$(inside awk '
	$1 == "Ip:" && column { n += $column }
	$1 == "Ip:" { for (i = 1; i <= NF; i++) if ($i == "OutNoRoutes") column = i }
	$1 == "Ip6OutNoRoutes" { n += $2 }
	END { print n + 0 }' /proc/net/snmp /proc/net/snmp6)
echo "test-ray: $strays packets looked for a route out"
[ "$status" = 0 ] && [ "$strays" = 0 ]
