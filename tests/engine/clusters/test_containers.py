"""Kubernetes objects against a real control plane, and the Compose file against Compose.

No container engine is used. The tests run the containers' commands as plain processes.
"""

import base64
import json
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.engine.clusters.hosts import (
    DEPLOY_DIRECTORY,
    Host,
    require_programs,
    wait_until,
    write_program,
)
from tests.engine.clusters.services import start_kubernetes, write_kubeconfig

pytestmark = pytest.mark.infrastructure

CLUSTER_FILE = DEPLOY_DIRECTORY / "kubernetes" / "cluster.toml"
READY_STATUS = {
    "phase": "Running",
    "conditions": [{"type": kind, "status": "True"} for kind in ("Ready", "ContainersReady")],
}

# A scheduler that counted as idle while the workers' pods wait for nodes would end the run.
ASSERT_NOT_IDLE = """
from distributed import Client, Security
from sbou_dist.engine.clusters.kubernetes_manifests import PEM_FILE, PORT
security = Security(tls_ca_file=PEM_FILE, tls_client_cert=PEM_FILE)
with Client(f"tls://127.0.0.1:{PORT}", security=security) as client:
    for _ in range(2):
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.check_idle()) is None
"""


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with Host(tmp_path_factory.mktemp("kubernetes")) as host:
        start_kubernetes(host)
        policy_labels = [f"pod-security.kubernetes.io/{m}=restricted" for m in ("enforce", "warn")]
        host.run("kubectl", "label", "namespace", "default", *policy_labels)
        manifest = DEPLOY_DIRECTORY / "kubernetes" / "driver.yaml"
        host.run("kubectl", "apply", "--validate=strict", "--warnings-as-errors", "-f", manifest)
        yield host


@pytest.fixture
def start_driver(control_plane, reference_run, tmp_path):
    """Starts a run with only the permissions of the driver's Job."""
    token = control_plane.run("kubectl", "create", "token", "sbou-driver").stdout.strip()
    kubeconfig = write_kubeconfig(tmp_path / "driver.json", token)
    return lambda file: control_plane.start(
        *(*reference_run.command, "--cluster", file),
        cwd=tmp_path,
        KUBECONFIG=kubeconfig,
        KUBERNETES_SERVICE_HOST="127.0.0.1",
    )


def list_objects(host, kinds, *options):
    listing = host.run("kubectl", "get", kinds, "--output=json", *options).stdout
    return [
        item
        for item in json.loads(listing)["items"]
        if item["metadata"]["name"].startswith("sbou-")
        and not item["metadata"]["name"].startswith("sbou-driver")
    ]


def wait_for_pod(host, role, driver):
    selector = f"--selector=app.kubernetes.io/component={role}"
    return wait_until(lambda: list_objects(host, "pods", selector), f"a {role} pod", driver)[0]


def set_pod_status(host, pod, status):
    patch = ("--subresource=status", "--patch", json.dumps({"status": status}))
    host.run("kubectl", "patch", "pod", pod["metadata"]["name"], *patch)


def wait_until_released(host):
    kinds = "jobs,deployments,replicasets,pods,services,secrets"
    wait_until(lambda: not list_objects(host, kinds), "the objects are deleted")


def test_run_through_pod_commands_matches_local_run(
    control_plane, start_driver, reference_run, tmp_path
):
    host, file = control_plane, tmp_path / "cluster.toml"
    file.write_text(CLUSTER_FILE.read_text().replace("cores = 4", "cores = 1"))
    driver = start_driver(file)
    scheduler, worker = (wait_for_pod(host, role, driver) for role in ("scheduler", "worker"))
    [secret], [service] = list_objects(host, "secrets"), list_objects(host, "services")
    assert service["spec"]["selector"].items() <= scheduler["metadata"]["labels"].items()
    name = service["metadata"]["name"]
    host.replace_file("/etc/hosts", f"127.0.0.1 localhost {name} {name}.default.svc\n")

    def start_pod(pod):
        [container], [volume] = pod["spec"]["containers"], pod["spec"]["volumes"]
        assert volume["secret"]["secretName"] == secret["metadata"]["name"]
        mount = container["volumeMounts"][0]["mountPath"]
        host.run("mkdir", "-p", mount)
        for key, content in secret["data"].items():
            (tmp_path / key).write_bytes(base64.b64decode(content))
            host.run("cp", tmp_path / key, mount)
        return host.start(*container["command"], "--host", "127.0.0.1")

    host.hide_directory("/run")
    host.wait_for_port(service["spec"]["ports"][0]["targetPort"], start_pod(scheduler))
    set_pod_status(host, scheduler, READY_STATUS)
    wait_until((tmp_path / "experiment.zarr").exists, "the driver has connected", driver)
    host.run(sys.executable, "-c", ASSERT_NOT_IDLE)
    start_pod(worker)

    driver.expect_exit(0)
    reference_run.assert_same_cube(tmp_path / "experiment.zarr")
    wait_until_released(host)


def test_image_pull_failure_stops_run(control_plane, start_driver):
    driver = start_driver(CLUSTER_FILE)
    waiting = {"reason": "ImagePullBackOff", "message": "Back-off pulling image"}
    container = {"name": "scheduler", "image": "sbou", "state": {"waiting": waiting}}
    scheduler = wait_for_pod(control_plane, "scheduler", driver)
    set_pod_status(control_plane, scheduler, {"containerStatuses": [container]})
    assert "Back-off pulling image" in driver.expect_exit(2)
    wait_until_released(control_plane)


def test_context_selects_namespace_and_denied_port_forward_stops_run(
    control_plane, start_driver, tmp_path
):
    config = json.loads((path := tmp_path / "driver.json").read_text())
    context = config["contexts"][0]["context"] | {"namespace": "forbidden"}
    config["contexts"].append({"name": "other", "context": context})
    path.write_text(json.dumps(config | {"current-context": "other"}))
    (file := tmp_path / "cluster.toml").write_text(f'context = "test"\n{CLUSTER_FILE.read_text()}')
    driver = start_driver(file)
    set_pod_status(control_plane, wait_for_pod(control_plane, "scheduler", driver), READY_STATUS)
    output = driver.expect_exit(2)
    assert "403 Forbidden" in output
    assert "pods/portforward in namespace default" in output
    assert "Traceback" not in output
    wait_until_released(control_plane)


def test_image_is_built_with_versions_of_driver(host):
    path = write_program(host.directory / "bin", "docker", 'printf "%s\\n" "$@"')
    arguments = host.run(DEPLOY_DIRECTORY / "build-image.sh", "tag", PATH=path).stdout.splitlines()
    values = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    assert sys.version.startswith(values["PYTHON_VERSION"] + ".")
    assert f"numba=={version('numba')}" in values["REQUIREMENTS"].split()
    dockerfile = Path(arguments[arguments.index("--file") + 1]).read_text()
    assert all(f"ARG {name}=" in dockerfile and f"${{{name}}}" in dockerfile for name in values)


def test_objects_of_killed_driver_are_deleted_when_scheduler_exits(control_plane, start_driver):
    driver = start_driver(CLUSTER_FILE)
    wait_for_pod(control_plane, "worker", driver)
    scheduler = wait_for_pod(control_plane, "scheduler", driver)
    driver.kill()
    [job] = list_objects(control_plane, "jobs")
    assert job["spec"]["ttlSecondsAfterFinished"] <= 60
    ttl_patch = json.dumps({"spec": {"ttlSecondsAfterFinished": 0}})
    control_plane.run("kubectl", "patch", "job", job["metadata"]["name"], "--patch", ttl_patch)
    set_pod_status(control_plane, scheduler, {"phase": "Succeeded"})
    wait_until_released(control_plane)


def test_compose_file_is_valid_and_its_commands_match_local_run(host, reference_run):
    require_programs("docker-compose", "openssl")
    compose = ("docker-compose", "--file", DEPLOY_DIRECTORY / "compose.yaml", "--profile", "driver")
    services = json.loads(host.run(*compose, "config", "--format", "json").stdout)["services"]
    assert not any("ports" in service for service in services.values())

    def localize_paths(arguments):
        return [argument.replace("/keys/", f"{host.directory}/") for argument in arguments]

    host.replace_file("/etc/hosts", "127.0.0.1 localhost scheduler\n")
    host.run(*localize_paths(services["keys"]["command"]))
    for name in ("scheduler", "worker"):
        host.start(*localize_paths(services[name]["command"]), "--host", "127.0.0.1")
    host.run(*localize_paths(services["driver"]["entrypoint"]), reference_run.file)
    reference_run.assert_same_cube(host.directory / "experiment.zarr")
