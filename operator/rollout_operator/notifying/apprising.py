"""Sends a notification through Apprise, which blocks, and is slow to import."""

import asyncio
import logging
import threading
from concurrent.futures import Future
from pathlib import Path

from rollout_api.notification_targets import Transition, check_apprise_url
from rollout_operator.notifying import wording
from rollout_operator.notifying.notification import Notification
from rollout_operator.notifying.sending import SendError, current_url

MAX_STUCK_THREADS = 4
_THREAD_NAME = "apprise"
_TYPES: dict[Transition, str] = {
    "ShadowPassed": "success",
    "Promoted": "success",
    "Held": "warning",
    "RolledBack": "failure",
    "Degraded": "failure",
    "Regressed": "failure",
    "Recovered": "success",
}


class AppriseService:
    def __init__(self, url: str | Path) -> None:
        self._url = url
        self._threads: list[threading.Thread] = []
        _keep_urls_out_of_logs()

    async def check(self) -> None:
        await self._call(None)

    async def send(self, notification: Notification) -> None:
        await self._call(notification)

    async def _call(self, notification: Notification | None) -> None:
        url = await current_url(self._url, check_apprise_url)
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) >= MAX_STUCK_THREADS:
            raise SendError(f"{len(self._threads)} earlier calls to it still hang")
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()

        def run() -> None:
            try:
                _notify(url, notification)
            except Exception as error:
                done.set_exception(error)
            else:
                done.set_result(None)

        # Not a pool's thread: one that hangs would be lost to others, and keep the process alive.
        self._threads.append(threading.Thread(target=run, name=_THREAD_NAME, daemon=True))
        self._threads[-1].start()
        await asyncio.wrap_future(done)


def _notify(url: str, notification: Notification | None) -> None:
    import apprise

    # With these settings it starts no threads of its own.
    asset = apprise.AppriseAsset(async_mode=False, service_timeout=0)
    asset.app_id = asset.app_desc = "agentrollout"
    services = apprise.Apprise(asset=asset)
    if not services.add(url):
        raise SendError("Apprise does not accept its URL", is_final=True)
    if notification and not services.notify(
        title=wording.title(notification),
        body=wording.body(notification),
        notify_type=_TYPES.get(notification.transition, "info"),
        body_format=apprise.NotifyFormat.TEXT,
    ):
        raise SendError("Apprise could not deliver it")


def _keep_urls_out_of_logs() -> None:
    parts = ("connection", "connectionpool", "poolmanager", "response", "util.retry")
    for name in ("apprise", *(f"urllib3.{part}" for part in parts)):
        logging.getLogger(name).addFilter(_is_from_another_thread)


def _is_from_another_thread(record: logging.LogRecord) -> bool:
    return record.threadName != _THREAD_NAME
