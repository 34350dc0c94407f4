"""Starts one node of the test cluster: ray_node.py NUMBER [ray start's flags].

Node 2 is the head, and node N has the address 127.0.0.N. It is for the private
network that test-ray.sh makes, and nowhere else.
"""

import sys

from ray._private import ray_constants, services
from ray.scripts import scripts


def main() -> None:
    number = int(sys.argv[1])
    address = f"127.0.0.{number}"
    flags = {
        "node-ip-address": address,
        "object-store-memory": 100_000_000,
        "memory": 4 << 30,
        "min-worker-port": 10000 + 1000 * number,
        "max-worker-port": 10999 + 1000 * number,
        "dashboard-agent-listen-port": 9000 + number,
    }
    # Nodes on one machine share a folder, and a new one would unpack a job's
    # files again under the others' starting workers, which then take a minute.
    ray_constants.DEFAULT_RUNTIME_ENV_DIR_NAME += f"_{number}"
    args = ["start", "--disable-usage-stats"]
    args += [f"--{name}={value}" for name, value in flags.items()]
    if number == 2:
        args += [
            "--head",
            "--port=6379",
            "--include-dashboard=true",  # Without this, Ray carries on if the dashboard fails.
            "--dashboard-host=127.0.0.1",
            "--num-cpus=0",
            "--num-gpus=0",
        ]
    else:
        args += ["--address=127.0.0.2:6379", "--num-cpus=1"]
        # The switch that stops Ray from asking a public DNS server for its own
        # address also forbids joining a cluster. Lift it for this process alone.
        ray_constants.ENABLE_RAY_CLUSTER = True
        services.get_node_ip_address = lambda *_: address
    scripts.cli(args + sys.argv[2:])


if __name__ == "__main__":
    main()
