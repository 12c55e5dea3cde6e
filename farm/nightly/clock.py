"""Starts each schedule when it is due, one at a time."""

from __future__ import annotations

import logging
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime

from apscheduler.events import EVENT_JOB_MAX_INSTANCES
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from farm.config import Schedule

from . import cron


def next_time(schedule: Schedule) -> str:
    due = cron.trigger(schedule.cron, schedule.timezone).get_next_fire_time(None, datetime.now(UTC))
    return f"{due:%a %Y-%m-%d %H:%M %Z}" if due else "never"


def keep(
    schedules: Mapping[str, Schedule], command: Sequence[str], stop: threading.Event, say: Callable[[str], None]
) -> None:
    """Each run is a process of its own, `command NAME`, so that it reads the checkout as its update left it."""

    def run(name: str) -> None:
        if stop.is_set():
            return
        # In a session of its own, so that a Ctrl-C reaches it once.
        with subprocess.Popen([*command, name], stdin=subprocess.DEVNULL, start_new_session=True) as process:
            while process.poll() is None:
                if stop.wait(0.2):
                    process.terminate()
                    process.wait()
        say(f"{name} ended with exit code {process.returncode}. It is next due {next_time(schedules[name])}.")

    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    # With one thread, a schedule that falls due during another's run waits for it, however long.
    clock = BackgroundScheduler(
        executors={"default": ThreadPoolExecutor(1)},
        job_defaults={"coalesce": True, "max_instances": 1, "misfire_grace_time": None},
        timezone=UTC,
    )
    clock.add_listener(
        lambda event: say(f"{event.job_id} is skipped: its last run is not over."), EVENT_JOB_MAX_INSTANCES
    )
    for name, schedule in schedules.items():
        clock.add_job(run, cron.trigger(schedule.cron, schedule.timezone), [name], id=name)
        say(f"{name} is due {next_time(schedule)}.")
    clock.start()
    while not stop.wait(1):
        pass
    clock.shutdown()
