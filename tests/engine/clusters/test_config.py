"""Cluster files, job scripts and connection options, tested without a cluster."""

import shlex

import dask
import pytest

from sbou_dist import InputError
from sbou_dist.engine.clusters.client import connect_client
from sbou_dist.engine.clusters.config import read_cluster_file
from sbou_dist.engine.clusters.kubernetes_manifests import build_dependents, build_scheduler_job
from tests.engine.clusters.hosts import DEPLOY_DIRECTORY

QUEUE_OPTIONS = 'jobs = 2\ncores = 4\nmemory = "8GB"\n'
SLURM_OPTIONS = f'kind = "slurm"\n{QUEUE_OPTIONS}'
KUBERNETES_OPTIONS = 'kind = "kubernetes"\nimage = "sbou"\npods = 1\n'


@pytest.mark.parametrize("kind", ["slurm", "ssh", "kubernetes"])
def test_example_cluster_files_are_valid(kind):
    assert read_cluster_file(DEPLOY_DIRECTORY / kind / "cluster.toml").kind == kind


def test_byte_order_mark_and_capitalized_kind_are_accepted(read_settings):
    assert read_settings(f'\ufeffkind = "Slurm"\n{QUEUE_OPTIONS}') == read_settings(SLURM_OPTIONS)


def test_log_directory_may_start_with_drive_letter(read_settings):
    assert read_settings(SLURM_OPTIONS + 'log_directory = "C:/logs"').log_directory == "C:/logs"


def test_pod_volumes_and_containers_are_merged_into_manifests(read_settings):
    settings = read_settings(
        KUBERNETES_OPTIONS + 'pod.volumes = [{name = "data", emptyDir = {}}]\n'
        'pod.containers = [{name = "proxy", image = "proxy"}, {name = "worker", '
        'volumeMounts = [{name = "data", mountPath = "/data"}], resources.limits.gpu = 1}]'
    )
    spec = build_dependents("run", "uid", settings, "key")[-1]["spec"]["template"]["spec"]
    assert [volume["name"] for volume in spec["volumes"]] == ["tls", "data"]
    worker, sidecar = spec["containers"]
    assert [mount["name"] for mount in worker["volumeMounts"]] == ["tls", "data"]
    assert worker["resources"]["limits"] == {"cpu": "1", "memory": "2000000000", "gpu": 1}
    assert sidecar == {"name": "proxy", "image": "proxy"}
    [scheduler] = build_scheduler_job("run", settings)["spec"]["template"]["spec"]["containers"]
    assert len(scheduler["volumeMounts"]) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind = slurm", r"cluster\.toml is not valid TOML"),
        (QUEUE_OPTIONS, "kind must be one of slurm, pbs, sge, lsf, ssh, kubernetes"),
        (SLURM_OPTIONS.replace("jobs = 2", ""), 'kind = "slurm".*jobs is missing'),
        (SLURM_OPTIONS.replace("jobs = 2", "jobs = 0"), "jobs = 0"),
        (SLURM_OPTIONS.replace("jobs = 2", "jobs = 1000000"), "10000"),
        (SLURM_OPTIONS.replace("8GB", "8"), "with its unit"),
        (SLURM_OPTIONS + 'log_directory = "a;b"', "log_directory = 'a;b'"),
        ('kind = "ssh"\nhots = ["a"]', "did you mean hosts"),
        ('kind = "ssh"\nhosts = []', "hosts is empty"),
        (f'{KUBERNETES_OPTIONS}pod.volumes = ["data"]', r"\[\[pod.volumes\]\] table with a name"),
    ],
)
def test_invalid_cluster_file_is_reported(read_settings, text, message):
    with pytest.raises(InputError, match=message):
        read_settings(text)


@pytest.mark.infrastructure
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('waltime = "1:00:00"', "did you mean walltime"),
        ("security = false", "unknown key security"),
        ('queue = "a\\nrm b"', "queue must be one line"),
    ],
)
def test_invalid_queue_option_is_reported(create_launcher, line, message):
    with pytest.raises(InputError, match=message):
        create_launcher(SLURM_OPTIONS + line)


@pytest.mark.infrastructure
@pytest.mark.parametrize(
    ("kind", "directive"),
    [("slurm", "#SBATCH -p"), ("pbs", "#PBS -q"), ("sge", "#$ -q"), ("lsf", "#BSUB -q")],
)
def test_job_script_starts_tls_workers_and_omits_key(create_launcher, kind, directive):
    launcher = create_launcher(
        f'kind = "{kind}"\n{QUEUE_OPTIONS}queue = "long"\npython = "/my env/$(python)"\n'
        'job_extra_directives = ["-pe smp 4"]'
    )
    with launcher.provision_credentials("tls://127.0.0.1:8786", "the key"):
        script = launcher.create_job("job1").job_script()
    assert f"{directive} long\n" in script
    assert "the key" not in script
    tokens = shlex.split(script.splitlines()[-1])
    assert tokens[0] == "/my env/$(python)"
    for option, value in [("nworkers", "4"), ("nthreads", "1"), ("protocol", "tls")]:
        assert tokens[tokens.index(f"--{option}") + 1] == value
    assert tokens[tokens.index("--dashboard-address") + 1].startswith("127.0.0.1:")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheduler": "127.0.0.1:1", "cluster": "cluster.toml"}, "only one of"),
        ({"cluster": "cluster.toml", "tls_cert": "cert.pem"}, "require `scheduler`"),
        ({"cluster": "absent.toml"}, "cannot read the cluster file"),
        ({"scheduler": "absent.json"}, "neither an address"),
        ({"scheduler": __file__}, "neither an address"),
        ({"scheduler": "tls://127.0.0.1:1"}, "needs `tls_ca_file`"),
        ({"scheduler": "tcp://127.0.0.1:1", "tls_cert": "cert.pem"}, "need a tls:// scheduler"),
        ({"scheduler": "127.0.0.1:1", "tls_ca_file": "a", "tls_cert": "a"}, "cannot load"),
    ],
)
def test_invalid_connection_options_are_rejected(options, message):
    short_timeout = dask.config.set({"distributed.comm.timeouts.connect": "0.1s"})
    with short_timeout, pytest.raises(InputError, match=message), connect_client(**options):
        pass


def test_missing_optional_library_names_its_extra(sbou, tmp_path):
    (tmp_path / "cluster.toml").write_text(SLURM_OPTIONS)
    (tmp_path / "dask_jobqueue.py").write_text("raise ModuleNotFoundError(name='dask_jobqueue')")
    (tmp_path / "study.py").write_text("def replicate(rng): return {'value': 1}")
    (tmp_path / "experiment.toml").write_text('study = "study.py:replicate"')
    result = sbou("run", "experiment.toml", "--cluster", "cluster.toml")
    assert result.returncode == 2
    assert "needs dask_jobqueue: install sbou-dist[cluster]" in result.stderr
