import http.server
import json
import os
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest

from farm.model import config, cron
from farm.model.errors import UsageError
from farm.nightly import daemon, job, webhook
from farm.nightly.outbox import Outbox
from tests.command import FARM, farm, records
from tests.waiting import wait_until

SUITE = """
import farm
from pathlib import Path


@farm.operator(reference=lambda x: x * 2, inputs=[farm.tensor("n")], sizes=dict(n=farm.size(values=[4])))
def scaled(x):
    return x * float(Path(__file__).with_name("factor").read_text())
"""
SETTINGS = """
[schedules.nightly]
cron = "0 2 * * *"
update = "mv upstream factor"
suites = "suite.py"
backends = "cpu"
query = "variant:sweep values:uniform"
depth = "quick"
webhook_env = "CHAT"
"""


@pytest.fixture
def chat():
    """A local server that is busy at first, and then keeps what it is sent."""
    heard = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(503 if len(heard) == 1 else 400 if heard[-1]["text"] == "refused" else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/secret-path", heard
        server.shutdown()


@pytest.mark.slow
def test_each_night_is_compared_with_the_one_before(tmp_path, chat, monkeypatch):
    url, heard = chat
    monkeypatch.setenv("CHAT", url)
    (tmp_path / "suite.py").write_text(SUITE)
    (tmp_path / "farm.toml").write_text(SETTINGS)
    for factor, exits, messages in (("2", 0, 0), ("3", 1, 2), ("3", 0, 2)):
        (tmp_path / "upstream").write_text(factor)
        done = farm(tmp_path, "schedule", "--now", exits=exits)
        assert (len(heard), "secret-path" in done.stdout + done.stderr) == (messages, False)
        assert ("last good  run 1 (" in done.stdout) == bool(exits)
    assert [(x["class"], x["repro"].split()[:2]) for x in heard[-1]["findings"]] == [("new", ["farm", "repro"])]

    assert "the old checkout was not run" in farm(tmp_path, "schedule", "--now", exits=3).stderr
    assert (heard[-1]["state"], heard[-1]["run"]) == ("failed", 4)
    (tmp_path / "upstream").write_text("2")
    (tmp_path / "farm.toml").write_text(f'{SETTINGS}[backends.cpu]\ncontext = "mine.py:enabled"\n')
    (tmp_path / "mine.py").write_text("import not_installed")
    farm(tmp_path, "schedule", "--now", exits=2)
    nights = records(tmp_path, "runs")
    assert [(run["name"], run["state"]) for run in nights] == [("nightly", "incomplete")] * 2 + [
        ("nightly", "complete")
    ] * 3
    assert "not_installed" in nights[0]["notes"][0] and "the update ended with" in nights[1]["notes"][0]


@pytest.mark.slow
def test_a_night_explores_and_says_so_if_no_suite_can(tmp_path):
    (tmp_path / "suite.py").write_text(SUITE)
    (tmp_path / "farm.toml").write_text('[schedules.n]\ncron = "@daily"\nsuites = "suite.py"\nexplore = "1m"')
    assert "draws programs of `graphs`" in farm(tmp_path, "schedule", "--now", exits=2).stderr


def test_a_night_that_is_stopped_before_any_case_leaves_a_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "farm.toml").write_text('[schedules.nightly]\ncron = "@daily"\nupdate = "sleep 60"\n')
    stop = threading.Event()
    stop.set()
    assert job.run_each(["nightly"], config.load(None), None, None, stop) == 3
    assert [(run["state"], run["selection"]["schedule"]) for run in records(tmp_path, "runs")] == [
        ("interrupted", "nightly")
    ]


def test_a_message_that_the_webhook_did_not_take_is_sent_again_in_order(tmp_path, chat, monkeypatch):
    url, heard = chat
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHAT", url)
    monkeypatch.setattr(webhook, "_TRIES", 1)
    for text in ("first", "refused", "last"):
        (outbox := Outbox("nightly", url)).put({"text": "a draft"})
        outbox.put({"text": text})
    assert outbox.deliver() == "it answered 503"
    for _ in range(2):
        job.resend({"nightly": config.Schedule(cron="@daily", webhook_env="CHAT")})
    assert [message["text"] for message in heard] == ["first", "first", "refused", "last", "refused"]
    assert not any("secret-path" in path.read_text() for path in tmp_path.rglob("*") if path.is_file())


def test_a_broken_farm_toml_does_not_stop_the_update_that_may_mend_it(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    job.remember_updates({name: config.Schedule(cron="@daily", update=f"touch {name}") for name in "ab"})
    (tmp_path / "farm.toml").write_text("[broken")
    command = [FARM, "schedule", "--now", "--config", tmp_path / "farm.toml"]
    done = subprocess.run(command, env=os.environ, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("farm.toml:1")) == (2, 2), done.stderr
    assert (tmp_path / "a").exists() and (tmp_path / "b").exists()


def test_runs_never_overlap(tmp_path, monkeypatch):
    monkeypatch.setattr(cron, "next_time", lambda line, zone, after: after + timedelta(seconds=0.05))
    log, stop, said = tmp_path / "log", threading.Event(), []
    resent = threading.Event()
    log.touch()
    script = f"import sys, time\nfor _ in 'ab': print(sys.argv[1], file=open({str(log)!r}, 'a')); time.sleep(0.2)"
    schedules = dict.fromkeys("xy", config.Schedule(cron="@daily"))
    keeper = threading.Thread(
        target=daemon.run_when_due, args=(schedules, [sys.executable, "-c", script], stop, said.append, resent.set)
    )
    keeper.start()
    try:
        wait_until(lambda: len(log.read_text().split()) >= 6)
    finally:
        stop.set()
        keeper.join()
    assert log.read_text().split()[:6] == list("xxyyxx")
    assert any("skipped" in line for line in said) and resent.is_set()


@pytest.mark.parametrize(
    ("line", "zone", "due"),
    [
        ("0 2 * * *", "Asia/Tokyo", "2026-01-01 17:00"),
        ("30 2 * * 0", "UTC", "2026-01-04 02:30"),
        ("30 2 * * 7", "UTC", "2026-01-04 02:30"),
        ("0 0 * * 1-3", "UTC", "2026-01-05 00:00"),
        ("0 0 15 * SAT", "UTC", "2026-01-03 00:00"),
        ("@weekly", "America/New_York", "2026-01-04 05:00"),
        ("@monthly", "UTC", "2026-02-01 00:00"),
        ("0 */24 * * *", "UTC", "2026-01-02 00:00"),
        ("0 0 last * *", "UTC", "2026-01-31 00:00"),
        ("0 0 * * sat-sun", "UTC", "2026-01-03 00:00"),
        ("0 0 * * 3/4", "UTC", "2026-01-07 00:00"),
    ],
)
def test_a_crontab_line_means_what_it_means_to_cron(line, zone, due):
    thursday = datetime(2026, 1, 1, 12, tzinfo=UTC)
    assert f"{cron.next_time(line, zone, thursday).astimezone(UTC):%Y-%m-%d %H:%M}" == due


def test_a_date_that_never_comes_is_never_due():
    assert cron.next_time("0 0 30 2 *", "UTC", datetime.now(UTC)) is None


@pytest.mark.parametrize("minutes_later", [0, 1, 40, 61])
def test_a_schedule_runs_once_when_the_clocks_go_back(minutes_later):
    first = cron.next_time("30 2 * * *", "Europe/Berlin", datetime(2026, 10, 24, 12, tzinfo=UTC)).astimezone(UTC)
    second = cron.next_time("30 2 * * *", "Europe/Berlin", first + timedelta(minutes=minutes_later))
    assert second.astimezone(UTC) - first == timedelta(hours=25)


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ('cron = "0 25 * * *"', r"farm.toml:2.*not a crontab line"),
        ('cron = "@daily"\ntimezone = "Mars"', r"farm.toml:3.*not a time zone"),
        ('cron = "@daily"\nwebhook_env = "https://chat.example/x"', r"farm.toml:3"),
        ('cron = "@daily"\nbisect = "soon"', r"farm.toml:3.*a length of time"),
    ],
)
def test_a_mistake_in_a_schedule_is_placed(tmp_path, table, complaint):
    (tmp_path / "farm.toml").write_text(f"[schedules.a]\n{table}")
    with pytest.raises(UsageError, match=complaint):
        config.load(tmp_path / "farm.toml")


def test_a_message_cannot_call_a_channel():
    text = webhook.failure_message("n", "``` <!channel>\n@here")["text"]
    assert text == "```\nn: it ended with an error\n''' &lt;!channel&gt; @here\n```"
