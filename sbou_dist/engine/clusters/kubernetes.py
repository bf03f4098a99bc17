"""A scheduler and workers as pods, built from standard Kubernetes objects.

dask-kubernetes' KubeCluster connects to its scheduler without TLS, so this module uses only its
underlying library, kr8s. No operator has to be installed.
"""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import httpx
import kr8s
from distributed import Client
from kr8s.objects import Job, Pod, object_from_spec

from sbou_dist.engine.clusters import kubernetes_manifests as manifests
from sbou_dist.engine.clusters.config import KubernetesSettings
from sbou_dist.engine.clusters.port_forward import describe_error, open_port_forward
from sbou_dist.engine.clusters.tls import create_security, export_pem
from sbou_dist.errors import InputError

_FATAL_POD_REASONS = {"ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
_API_ERRORS = (kr8s.ServerError, kr8s.APITimeoutError, httpx.HTTPError, OSError)


@contextmanager
def open_kubernetes_cluster(settings: KubernetesSettings) -> Iterator[Client]:
    """Create the run's objects, yield a client, and delete the objects on exit."""
    security = create_security()
    with ExitStack() as stack:
        try:
            address = _create_objects(settings, export_pem(security), stack)
            client = Client(address, security=security, set_as_default=False)
        except _API_ERRORS as error:
            message = f"cannot start the cluster on Kubernetes: {describe_error(error)}"
            raise InputError(message) from error
        stack.callback(client.close)
        # An unschedulable task prevents the scheduler's idle timeout while pods are pending.
        stack.callback(client.submit(int, resources={"driver": 1}).release)
        yield client


def _create_objects(settings: KubernetesSettings, pem: str, stack: ExitStack) -> str:
    """Create the objects, register their deletion on `stack` and return the scheduler address."""
    try:
        api = kr8s.api(context=settings.context)
    except ValueError as error:
        raise InputError(f"cannot authenticate to Kubernetes; check kubectl: {error}") from error
    name, namespace = f"sbou-{secrets.token_hex(4)}", settings.namespace or _get_namespace(api)
    job = Job(manifests.build_scheduler_job(name, settings), namespace=namespace, api=api)
    stack.callback(_delete_job, job)
    job.create()
    for manifest in manifests.build_dependents(name, job.metadata.uid, settings, pem):
        manifest["metadata"]["namespace"] = namespace
        object_from_spec(manifest, api=api).create()

    pod = _wait_for_scheduler(api, name, namespace, settings.start_seconds)
    if "KUBERNETES_SERVICE_HOST" in os.environ and settings.context is None:
        return f"tls://{name}.{namespace}.svc:{manifests.PORT}"
    forward = open_port_forward(settings.context, namespace, pod.name, manifests.PORT)
    return f"tls://127.0.0.1:{stack.enter_context(forward)}"


def _get_namespace(api: Any) -> str:
    # `api.namespace` is that of the kubeconfig's current context, even if another one is active.
    if context := api.auth.active_context:
        return api.auth.kubeconfig.get_context(context).get("namespace") or "default"
    return api.namespace


def _wait_for_scheduler(api: Any, name: str, namespace: str, timeout: int) -> Pod:
    deadline = time.monotonic() + timeout
    selector = manifests.build_labels(name, "scheduler")
    state = "no pod was created; check the namespace's quota and policies"
    while time.monotonic() < deadline:
        for pod in api.get("pods", namespace=namespace, label_selector=selector):
            status = pod.raw.get("status", {})
            conditions = status.get("conditions", [])
            if any(entry["type"] == "Ready" and entry["status"] == "True" for entry in conditions):
                return pod
            containers = status.get("containerStatuses", [])
            details = [detail for entry in containers for detail in entry["state"].values()]
            details += [entry for entry in conditions if entry.get("message")]
            state = "; ".join(d.get("message") or d.get("reason", "") for d in details) or "pending"
            reasons = {detail.get("reason") for detail in details}
            if status.get("phase") == "Failed" or reasons & _FATAL_POD_REASONS:
                raise InputError(f"the scheduler's pod failed; check image: {state}")
        time.sleep(1)
    raise InputError(f"the scheduler's pod was not ready in start_seconds = {timeout}: {state}")


def _delete_job(job: Job) -> None:
    # An error here would mask the run's outcome, and the idle scheduler exits by itself.
    with suppress(kr8s.NotFoundError, *_API_ERRORS):
        job.delete(propagation_policy="Background")
