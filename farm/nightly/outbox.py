"""Keeps each message in a file until the webhook has taken it, so that an outage or a kill loses none."""

import hashlib
import json
import time

from farm.system.files import atomic_write
from farm.system.state import state_folder

from . import webhook

# News that is older than this is of no use, and a webhook that refuses a message for so long always will.
_SECONDS_KEPT = 7 * 24 * 3600


class Outbox:
    """One schedule's messages. The URL is a secret, so it is not stored with them. Hold the schedules' lock."""

    def __init__(self, schedule: str, url: str | None) -> None:
        self._url = url
        self._folder = state_folder() / "outbox" / hashlib.sha256(schedule.encode(errors="replace")).hexdigest()[:16]
        self._draft = self._folder / f"{time.time_ns()}.json"

    @property
    def has_draft(self) -> bool:
        return self._draft.exists()

    def put(self, message: webhook.Message | None) -> None:
        """Stores the message about the present run, in place of any earlier one about it."""
        if self._url and message:
            with atomic_write(self._draft) as file:
                file.write(json.dumps(message).encode())

    def deliver(self) -> str:
        """Posts the messages, oldest first. Returns why some are still waiting, or an empty string."""
        problem = ""
        for path in sorted(self._folder.glob("*.json")):
            is_old = time.time() - path.stat().st_mtime > _SECONDS_KEPT
            if self._url and not is_old and (failure := webhook.post(self._url, path.read_bytes())):
                problem = failure.why
                # An outage stops them all. One message that is refused must not hold up the others.
                if failure.is_outage:
                    break
            else:
                path.unlink()
        return problem
