"""Measure what a pod's CPU limit does to short steps, and the speeds that emulated clients keep.

    python benchmarks/cluster.py [--image IMAGE]

It uses the current context's namespace. First, one pod limited to a tenth of a core computes for a
fixed CPU time, after a rest as between rounds; the limit should make that take ten times as long.
Then come the runs of containers.py, on the cluster.
"""

import argparse
import json
import secrets

from containers import profile_match, quota_ratios
from harness import print_table, scratch

from deploy.kubernetes.kubectl import Kubectl
from deploy.kubernetes.manifests import CONTAINER_SECURITY, POD_SECURITY
from deploy.kubernetes.settings import KubernetesSettings

CORES = 0.1
STEPS_MS = [2, 5, 10, 20, 50, 200]
PROBE = f"""
import random, statistics, time

def wall_ms(cpu_ms):
    time.sleep(random.uniform(0.2, 0.3))  # any moment of the period
    started_s, until_s = time.perf_counter(), time.thread_time() + cpu_ms / 1000
    while time.thread_time() < until_s:
        pass
    return 1000 * (time.perf_counter() - started_s)

random.seed(0)
print([statistics.median(wall_ms(cpu_ms) for _ in range(9)) for cpu_ms in {STEPS_MS}])
"""


def steps_under_a_limit(settings: KubernetesSettings) -> None:
    kubectl, name = Kubectl.chosen(settings), f"mflctl-probe-{secrets.token_hex(3)}"
    container = {
        "name": "probe",
        "image": settings.image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["python", "-c", PROBE],
        "resources": {"limits": {"cpu": str(CORES), "memory": "64Mi"}},
        "securityContext": CONTAINER_SECURITY,
    }
    spec = {"restartPolicy": "Never", "securityContext": POD_SECURITY, "containers": [container]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    kubectl.run("create", "--filename=-", given=json.dumps(pod))
    try:
        done = "--for=jsonpath={.status.phase}=Succeeded"
        kubectl.run("wait", done, f"pod/{name}", "--timeout=200s", timeout_s=210)
        walls_ms = json.loads(kubectl.run("logs", name))
    finally:
        kubectl.run("delete", "pod", name)
    rows = (
        [cpu_ms, f"{cpu_ms / CORES:.0f}", f"{wall_ms:.1f}"]
        for cpu_ms, wall_ms in zip(STEPS_MS, walls_ms, strict=True)
    )
    print_table(f"A limit of {CORES} cores", ["CPU ms", "Should take", "Took (median of 9)"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--image", default=KubernetesSettings().image)
    image = parser.parse_args().image
    steps_under_a_limit(KubernetesSettings(image=image))
    place = {"deploy.backend": "kubernetes", "kubernetes.image": image}
    with scratch() as folder:
        quota_ratios(folder / "quota", place)
        profile_match(folder / "profile", place)
