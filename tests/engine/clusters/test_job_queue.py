"""Submission, listing and cancellation, against scripts that print what each queue prints."""

import asyncio
import os

import pytest

from sbou_dist import InputError
from sbou_dist.engine.clusters import job_supervisor
from sbou_dist.engine.clusters.launcher import CommandError, JobState
from tests.engine.clusters.hosts import wait_until, write_program

pytestmark = pytest.mark.infrastructure

PROGRAMS = {
    "slurm": ("sbatch", "squeue", "scancel"),
    "pbs": ("qsub", "qstat", "qdel"),
    "sge": ("qsub", "qstat", "qdel"),
    "lsf": ("bsub", "bjobs", "bkill"),
}
REPLIES = {
    "slurm": "Submitted batch job 71",
    "pbs": "71.head1.example.org",
    "sge": 'Your job 71 ("sbou") has been submitted',
    "lsf": "Job <71> is submitted to default queue <normal>.",
}
SOCKET_TIMEOUT = "echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1"


class MockQueue:
    """A queue's commands as shell scripts. The arguments of each call are logged."""

    def __init__(self, directory, launcher, **scripts):
        self.directory, self.launcher = directory, launcher
        kind = launcher.settings.kind
        scripts = {"submit": f"echo '{REPLIES[kind]}'", "query": "", "cancel": ""} | scripts
        for program, (role, script) in zip(PROGRAMS[kind], scripts.items(), strict=True):
            (directory / role).touch()
            count = f"call_count=$(wc -l <{directory / role})"
            write_program(directory, program, f'echo "$*" >>{directory / role}\n{count}\n{script}')

    def list_calls(self, role):
        return (self.directory / role).read_text().splitlines()

    def submit_job(self):
        with self.launcher.provision_credentials("tls://127.0.0.1:8786", "the key"):
            asyncio.run(self.launcher.start_job("job1", "slot"))

    def query_state(self):
        return asyncio.run(self.launcher.query_jobs(["job1"]))["job1"].state


@pytest.fixture
def create_queue(create_launcher, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    for name in ("_SUBMIT_DELAYS", "_RESTART_DELAYS", "_CANCEL_DELAYS"):
        delays = [delay / 1000 for delay in getattr(job_supervisor, name)]
        monkeypatch.setattr(job_supervisor, name, delays)
    monkeypatch.setattr(job_supervisor, "_MIN_POLL_SECONDS", 0.01)

    def create(kind, options="cores = 1\njobs = 1", **scripts):
        text = f'kind = "{kind}"\nmemory = "8GiB"\nhost = "127.0.0.1"\n{options}'
        return MockQueue(tmp_path, create_launcher(text), **scripts)

    return create


@pytest.mark.parametrize(
    ("kind", "reply", "expected"),
    [
        *((kind, REPLIES[kind], "71") for kind in ("slurm", "sge", "lsf")),
        ("pbs", REPLIES["pbs"], "71.head1.example.org"),
        ("slurm", "Submitted batch job 71 on cluster west2", "--clusters=west2 71"),
        ("slurm", "71;west2", "--clusters=west2 71"),
        ("sge", "71", "71"),
    ],
)
def test_job_id_is_found_between_banners(create_queue, kind, reply, expected):
    script = f"printf '%s\\n' 'Welcome to Cluster3' 2027 '{reply}' '500 hours left'"
    queue = create_queue(kind, submit=script)
    queue.submit_job()
    queue.query_state()
    asyncio.run(queue.launcher.stop_job("job1"))
    assert queue.list_calls("cancel") == [expected]
    assert ("--clusters=west2" in queue.list_calls("query")[0]) == ("west2" in reply)


@pytest.mark.parametrize("kind", PROGRAMS)
@pytest.mark.parametrize(
    "script", ["echo over quota 3 >&2; exit 1", "echo over quota 3; exit 1", "echo over quota 3"]
)
def test_rejection_keeps_message_of_queue_and_is_not_retried(create_queue, kind, script):
    queue = create_queue(kind, submit=script)
    cluster = job_supervisor.open_supervised_cluster(queue.launcher)
    with pytest.raises(InputError, match="over quota 3"), cluster:
        pass
    assert (len(queue.list_calls("submit")), queue.list_calls("cancel")) == (1, [])


@pytest.mark.parametrize(
    ("kind", "line", "expected"),
    [
        ("slurm", "71 PENDING main Priority", "ACTIVE"),
        ("slurm", "71 PENDING main QOSMaxJobsPerUserLimit", "ACTIVE"),
        ("slurm", "71 PENDING main QOSMaxWallDurationPerJobLimit", "FAILED"),
        ("slurm", "71 PENDING short,main PartitionTimeLimit", "ACTIVE"),
        ("slurm", "71 PENDING main launch failed requeued held", "FAILED"),
        ("pbs", "71.head1.exam me batch sbou -- 1 4 8gb 01:00 Q --", "ACTIVE"),
        ("pbs", "71.head1.exam me batch sbou 9 1 4 8gb 01:00:00 C 00:00:02", "ENDED"),
        ("pbs", "71.head1.exam me batch sbou -- 1 4 8gb 01:00 H --", "HELD"),
        ("sge", "     71 0.5 sbou me qw 01/08/2027 10:00:00 1", "ACTIVE"),
        ("sge", "     71 0.5 sbou me hqw 01/08/2027 10:00:00 1", "HELD"),
        ("sge", "    710 0.5 other me r 71", "ENDED"),
        ("lsf", "71 me PEND normal login1 sbou Jan 8 10:00", "ACTIVE"),
        ("lsf", "71 me PSUSP normal login1 sbou Jan 8 10:00", "HELD"),
        ("lsf", "71 me EXIT normal login1 node2 sbou Jan 8 10:00", "ENDED"),
        ("lsf", "No unfinished job found' >&2; exit 255 #", "ENDED"),
    ],
)
def test_state_is_read_from_listing(create_queue, kind, line, expected):
    queue = create_queue(kind, query=f"echo 'JOBID USER STATE'; echo '{line}'")
    queue.submit_job()
    assert queue.query_state() is JobState[expected]


@pytest.mark.parametrize(
    ("kind", "option", "expected"),
    [
        ("lsf", 'walltime = "01:00:00"', "#BSUB -W 01:00"),
        ("lsf", 'walltime = "1-01:59:01"', "#BSUB -W 26:00"),
        ("lsf", 'walltime = "02:30"', "#BSUB -W 02:30"),
        ("lsf", "walltime = 02:30:00", "#BSUB -W 02:30"),
        ("pbs", 'walltime = "2-00:00:00"', "#PBS -l walltime=48:00:00"),
        ("slurm", "walltime = 90", "#SBATCH -t 90"),
        ("lsf", 'account = "stats"', '#BSUB -P "stats"'),
        ("pbs", 'account = "stats"', "#PBS -A stats"),
        ("slurm", 'account = "stats"', "#SBATCH -A stats"),
        ("sge", 'resource_spec = "h_vmem=9G"', "#$ -l h_vmem=9G"),
    ],
)
def test_option_becomes_directive_of_queue(create_queue, kind, option, expected):
    queue = create_queue(kind, f"cores = 1\njobs = 1\n{option}")
    assert expected in queue.launcher.create_job("job1").job_script().splitlines()


def test_sge_job_with_several_cores_requires_parallel_environment(create_queue):
    with pytest.raises(InputError, match="-pe smp 16"):
        create_queue("sge", "cores = 16\njobs = 1").submit_job()


def test_unresponsive_controller_is_retried(create_queue, caplog):
    failure = f"if [ $call_count -le 2 ]; then {SOCKET_TIMEOUT}; fi"
    submit = f"{failure}; echo {REPLIES['slurm']}"
    queue = create_queue("slurm", submit=submit, query=f"{failure}; echo 71", cancel=failure)
    with job_supervisor.open_supervised_cluster(queue.launcher):
        wait_until(lambda: len(queue.list_calls("query")) > 3, "a successful listing")
    assert (len(queue.list_calls("submit")), queue.list_calls("cancel")) == (3, ["71"] * 3)
    assert caplog.text.count("Socket timed out") == 2


def test_submission_backs_off_for_minutes_and_then_fails(create_queue, monkeypatch):
    queue, delays, sleep = create_queue("slurm", submit=SOCKET_TIMEOUT), [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda delay: delays.append(delay) or sleep(0))
    supervisor = job_supervisor.JobSupervisor(queue.launcher, None, None)
    with pytest.raises(CommandError, match="Socket timed out"):
        asyncio.run(supervisor._submit_with_backoff("slot", is_first=True))
    assert len(queue.list_calls("submit")) == len(delays) + 1
    assert 120 < 1000 * sum(delays) < 600


def test_run_continues_with_accepted_jobs_if_others_are_rejected(create_queue, caplog):
    submit = f"[ $call_count = 1 ] || {{ echo job limit >&2; exit 1; }}; echo {REPLIES['slurm']}"
    queue = create_queue("slurm", "cores = 1\njobs = 2", submit=submit, query="echo 71")
    with job_supervisor.open_supervised_cluster(queue.launcher) as client:
        wait_until(lambda: "Continuing without job 2 of 2" in caplog.text, "the warning")
        assert client.status == "running"
    assert queue.list_calls("cancel") == ["71"]


def wait_until_closed(queue):
    with job_supervisor.open_supervised_cluster(queue.launcher) as client:
        wait_until(lambda: client.status == "closed", "the supervisor has stopped the run")


def test_persistent_listing_failure_stops_run(create_queue, monkeypatch):
    monkeypatch.setattr(job_supervisor, "_QUERY_TIMEOUT_SECONDS", 0.05)
    with pytest.raises(InputError, match="qstat failed with exit code 1: no permission"):
        wait_until_closed(create_queue("pbs", query="echo no permission >&2; exit 1"))


def test_failure_shows_first_exception_of_log(create_queue):
    log = "ssl.SSLError: certificate is not yet valid\\n" + "RuntimeError: Nanny failed\\n" * 9
    submit = f"printf '{log}' >sbou-logs/sbou-71.err; echo {REPLIES['slurm']}"
    with pytest.raises(InputError, match="certificate is not yet valid"):
        wait_until_closed(create_queue("slurm", submit=submit))
