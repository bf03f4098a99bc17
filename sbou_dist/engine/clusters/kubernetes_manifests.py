"""Manifests of the Kubernetes objects of one run."""

from typing import Any

from dask.utils import parse_bytes

from sbou_dist.engine.clusters.config import KubernetesSettings
from sbou_dist.engine.clusters.tls import DASK_MODULE, build_tls_arguments, build_worker_arguments

PORT = 8786
PEM_FILE = "/run/sbou/tls.pem"
_IDLE_TIMEOUT_SECONDS = 300

Manifest = dict[str, Any]


def build_labels(name: str, role: str) -> dict[str, str]:
    return {
        "app.kubernetes.io/name": "sbou",
        "app.kubernetes.io/instance": name,
        "app.kubernetes.io/component": role,
    }


def build_scheduler_job(name: str, settings: KubernetesSettings) -> Manifest:
    """Return the scheduler's Job, which owns all the other objects.

    If the driver is killed, the idle scheduler exits, and Kubernetes deletes the Job and them.
    """
    arguments = [
        *("-m", DASK_MODULE, "scheduler", "--port", str(PORT)),
        *("--idle-timeout", str(_IDLE_TIMEOUT_SECONDS), *build_tls_arguments(PEM_FILE)),
    ]
    template = _build_pod(name, "scheduler", settings, arguments, {"cpu": "1", "memory": "1Gi"})
    template["spec"]["restartPolicy"] = "Never"
    probe = {"tcpSocket": {"port": PORT}, "periodSeconds": 2}
    template["spec"]["containers"][0]["readinessProbe"] = probe
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": build_labels(name, "scheduler")},
        "spec": {"backoffLimit": 0, "ttlSecondsAfterFinished": 60, "template": template},
    }


def build_dependents(name: str, uid: str, settings: KubernetesSettings, pem: str) -> list[Manifest]:
    """Return the TLS key's Secret, the scheduler's Service and the workers' Deployment.

    `uid` identifies the Job that owns them.
    """
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}
    memory_bytes = parse_bytes(settings.memory)
    arguments = build_worker_arguments(f"tls://{name}:{PORT}", PEM_FILE, settings.cores)
    arguments += ["--memory-limit", str(memory_bytes // settings.cores)]
    resources = {"cpu": str(settings.cores), "memory": str(memory_bytes)}
    service = {"selector": build_labels(name, "scheduler"), "ports": [{"port": PORT}]}
    deployment = {
        "replicas": settings.pods,
        "selector": {"matchLabels": build_labels(name, "worker")},
        "template": _build_pod(name, "worker", settings, arguments, resources),
    }
    manifests: list[Manifest] = [
        {"apiVersion": "v1", "kind": "Secret", "stringData": {"tls.pem": pem}},
        {"apiVersion": "v1", "kind": "Service", "spec": service},
        {"apiVersion": "apps/v1", "kind": "Deployment", "spec": deployment},
    ]
    return [{**m, "metadata": {"name": name, "ownerReferences": [owner]}} for m in manifests]


def _build_pod(
    name: str, role: str, settings: KubernetesSettings, arguments: list[str], resources: Manifest
) -> Manifest:
    container = {
        "name": role,
        "image": settings.image,
        "command": ["python", *arguments],
        "resources": {"requests": resources, "limits": resources},
        "volumeMounts": [{"name": "tls", "mountPath": "/run/sbou", "readOnly": True}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    sidecars = []
    for entry in settings.pod.get("containers", []):
        if entry["name"] == role:
            container = _merge_fields(container, entry)
        elif role == "worker" and entry["name"] != "scheduler":  # would keep the Job from ending
            sidecars.append(entry)
    defaults = {
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 5,
        "volumes": [{"name": "tls", "secret": {"secretName": name}}],
    }
    spec = _merge_fields(defaults, settings.pod) | {"containers": [container, *sidecars]}
    return {"metadata": {"labels": build_labels(name, role)}, "spec": spec}


def _merge_fields(base: Manifest, changes: Manifest) -> Manifest:
    """Merge tables recursively, extend lists of tables, and replace other values."""
    merged = dict(base)
    for key, value in changes.items():
        match base.get(key), value:
            case dict() as table, dict():
                merged[key] = _merge_fields(table, value)
            case [dict(), *_] as tables, list():
                merged[key] = [*tables, *value]
            case _:
                merged[key] = value
    return merged
