"""Real servers, each started inside a test host."""

import getpass
import json
import os
import re
import secrets
import socket
from pathlib import Path

from tests.engine.clusters.hosts import require_programs, wait_until

SLURM_CONFIG = """\
ClusterName=test
SlurmctldHost={name}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={directory}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=10
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
NodeName={name} NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=short Nodes=ALL MaxTime=5 State=UP
"""


def start_slurm(host):
    require_programs("munged", "slurmctld", "slurmd", "sbatch", modules=["dask_jobqueue"])
    directory, name = host.directory, socket.gethostname().partition(".")[0]
    # Slurm resolves names only where some address other than 127.0.0.1 exists.
    host.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
    host.replace_file("/etc/hosts", f"127.0.0.1 localhost {name}\n")
    (directory / "slurm.conf").write_text(SLURM_CONFIG.format(name=name, directory=directory))
    host.environment["SLURM_CONF"] = str(directory / "slurm.conf")
    (directory / "munge.key").write_bytes(os.urandom(128))
    (directory / "munge.key").chmod(0o600)
    files = [f"--{kind}-file={directory}/munge.{kind}" for kind in ("key", "pid", "seed")]
    munge = host.start("munged", "-F", "--force", f"--socket={directory}/munge.socket", *files)
    wait_until((directory / "munge.socket").exists, "munge", munge)
    daemons = [host.start(daemon, "-D") for daemon in ("slurmctld", "slurmd")]
    query = ("sinfo", "--noheader", "--format=%t")
    wait_until(lambda: host.run(*query, check=False).stdout.strip() == "idle", "Slurm", *daemons)


def _set_sge_fields(text, **fields):
    for name, value in fields.items():
        text = re.sub(rf"^{name} .*", f"{name} {value}", text, flags=re.MULTILINE)
    return text


def start_sge(host):
    """Start Debian's Grid Engine with a queue of 8 slots, the PE "smp" and the project "stats"."""
    require_programs("sge_qmaster", "sge_execd", "qsub", modules=["dask_jobqueue"])
    name, defaults = socket.gethostname(), Path("/usr/share/gridengine")
    # Grid Engine rejects a host name that resolves to 127.0.0.1.
    host.run("ip", "address", "add", "10.99.0.1/32", "dev", "lo")
    host.replace_file("/etc/hosts", f"127.0.0.1 localhost\n10.99.0.1 {name}\n")
    common, spool = "/var/lib/gridengine/default/common", "/var/spool/gridengine"
    for directory in (common, spool, "/run"):
        host.hide_directory(directory)
    host.run("mkdir", "/run/gridengine", *(f"{spool}/{n}" for n in ("spooldb", "qmaster", "execd")))

    def write_file(text, **fields):
        (path := host.directory / "sge.conf").write_text(_set_sge_fields(text, **fields))
        return path

    bootstrap = write_file((defaults / "default-bootstrap").read_text(), admin_user="none")
    host.run("cp", bootstrap, f"{common}/bootstrap")
    host.run("cp", write_file(f"{name}\n"), f"{common}/act_qmaster")
    config = (defaults / "default-configuration").read_text()
    config = _set_sge_fields(config, min_uid=0, min_gid=0, mailer="/bin/true", login_shells="none")
    host.replace_file(defaults / "default-configuration", config)
    init_arguments = ("/var/lib/gridengine", "default", f"{spool}/spooldb", "root")
    host.run(defaults / "scripts" / "init_cluster", *init_arguments)
    master = host.start("sge_qmaster", SGE_ND="1")
    wait_until(lambda: not host.run("qconf", "-sh", check=False).returncode, "sge_qmaster", master)
    host.run("qconf", "-as", name)
    node = host.start("sge_execd", SGE_ND="1")
    scheduler = host.run("qconf", "-ssconf").stdout
    host.run("qconf", "-Msconf", write_file(scheduler, flush_submit_sec=1, flush_finish_sec=1))
    host.run("qconf", "-Ap", write_file((defaults / "util/resources/pe/smp").read_text()))
    project = "name stats\noticket 0\nfshare 0\nacl NONE\nxacl NONE\n"
    host.run("qconf", "-Aprj", write_file(project))
    queue = {"qname": "main", "hostlist": name, "slots": 8, "load_thresholds": "NONE"}
    host.run("qconf", "-Aq", write_file(host.run("qconf", "-sq").stdout, pe_list="smp", **queue))
    wait_until(lambda: "mem_free" in host.run("qhost", "-F").stdout, "sge_execd", node)


def start_sshd(host, address):
    """Start sshd, and return the ssh options that connect to it."""
    require_programs("sshd", "ssh", "ssh-keygen")
    directory = host.directory
    for key in ("host_key", "user_key"):
        host.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key)
    (directory / "known_hosts").write_text(
        f"[{address}]:2222 {(directory / 'host_key.pub').read_text()}"
    )
    variables = [f"{name}={os.environ[name]}" for name in ("PYTHONPATH",) if name in os.environ]
    (directory / "sshd_config").write_text(
        f"ListenAddress {address}:2222\nHostKey {directory}/host_key\nPidFile none\n"
        f"AuthorizedKeysFile {directory}/user_key.pub\nStrictModes no\nUsePAM yes\n"
        "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
        f"SetEnv TMPDIR={directory} {' '.join(variables)}\n"
    )
    host.hide_directory("/run")
    host.run("mkdir", "/run/sshd")
    sshd = host.run("sh", "-c", "command -v sshd").stdout.strip()
    host.wait_for_port(2222, host.start(sshd, "-D", "-e", "-f", directory / "sshd_config"))
    return [
        *("-F", "none", "-p", "2222", "-l", getpass.getuser(), "-i", str(directory / "user_key")),
        *("-o", f"UserKnownHostsFile={directory}/known_hosts", "-o", "IdentitiesOnly=yes"),
    ]


def make_certificate(host, directory):
    """Create a self-signed key as docs/clusters.md describes, and return its --tls options."""
    require_programs("openssl")
    directory.mkdir(exist_ok=True)
    key, cert = directory / "key.pem", directory / "cert.pem"
    request = "openssl req -x509 -newkey rsa:3072 -nodes -days 30 -subj /CN=sbou"
    host.run(*request.split(), "-keyout", key, "-out", cert)
    return ["--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key]


def write_kubeconfig(path, token, url="https://127.0.0.1:6443"):
    cluster = {"server": url, "insecure-skip-tls-verify": True}
    context = {"cluster": "test", "user": "test", "namespace": "default"}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": context}],
    }
    path.write_text(json.dumps(config))
    return str(path)


def start_kubernetes(host):
    """Start a control plane without nodes, and point the host's KUBECONFIG to it."""
    require_programs(
        "etcd", "kube-apiserver", "kube-controller-manager", "kubectl", modules=["kr8s"]
    )
    directory, token = host.directory, secrets.token_hex()
    make_certificate(host, directory)
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    kubeconfig = host.environment["KUBECONFIG"] = write_kubeconfig(directory / "admin.json", token)
    host.replace_file("/etc/hosts", "127.0.0.1 localhost\n")
    etcd = host.start("etcd", f"--data-dir={directory}/etcd")
    host.wait_for_port(2379, etcd)
    server = host.start(
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--authorization-mode=RBAC",
        "--watch-cache=false",
        "--service-cluster-ip-range=127.1.0.0/24",
        "--service-account-issuer=https://localhost",
        f"--cert-dir={directory}/server",
        f"--token-auth-file={directory}/tokens.csv",
        f"--service-account-key-file={directory}/key.pem",
        f"--service-account-signing-key-file={directory}/key.pem",
    )
    host.wait_for_port(6443, server)

    def is_available(*arguments):
        return host.run("kubectl", "get", *arguments, check=False).returncode == 0

    wait_until(lambda: is_available("--raw=/readyz"), "kube-apiserver", server)
    controllers = host.start(
        "kube-controller-manager",
        f"--kubeconfig={kubeconfig}",
        "--secure-port=0",
        "--leader-elect=false",
        "--controllers=job,deployment,replicaset,garbagecollector,serviceaccount,ttl-after-finished",
    )
    wait_until(lambda: is_available("serviceaccount", "default"), "the controllers", controllers)
