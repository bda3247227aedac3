"""What a run or a sweep keeps on the workers of a Dask cluster: a plugin, which goes when its client does."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import distributed

from nbnn.errors import WorkerError

_SECONDS_TO_CLOSE = 3


class Tenancy:
    def __init__(self, client: Any, kind: str) -> None:
        if not isinstance(client, distributed.Client) or client.asynchronous:
            raise TypeError(f"client must be a dask.distributed.Client that is not asynchronous, but got {client!r}.")
        self.client: Any = client
        self.name, self._kind = f"nbnn-{kind}-{secrets.token_hex(8)}", kind
        """Of the plugin, and of the topic under which it may log events."""
        self.gone: list[str] = []
        """The workers that have left since it began, in that order."""
        self.require_client()

    def require_client(self) -> None:
        if self.client.status != "running":
            raise WorkerError(f"The Dask client is closed. Keep it open until the {self._kind} has ended: call wait().")

    def begin(self, hear: Callable[..., object]) -> None:
        """`hear` gets the events that the plugin logs."""
        gone = self.gone

        def on_event(event: tuple[float, Any]) -> None:
            gone.append(news) if isinstance(news := event[1], str) else hear(*news)

        self.client.subscribe_topic(self.name, on_event)
        self.client.register_plugin(_Janitor(self.client.id, self.name), name=self.name)

    def deliver(self, plugin: Any) -> None:
        """The scheduler hands it once to each worker, also to one that joins or restarts."""
        with suppress(OSError):  # A worker has died meanwhile. Its successor gets the plugin like the others.
            self.client.register_plugin(plugin, name=self.name)

    def end(self) -> None:
        """It may be called again."""
        if self.client.status == "running":
            with suppress(ValueError):
                self.client.unsubscribe_topic(self.name)
                self.client.unregister_scheduler_plugin(self.name)
            with suppress(ValueError, OSError):
                self.client.unregister_worker_plugin(self.name)


class _Janitor(distributed.SchedulerPlugin):
    """If the client goes, as when a kernel is restarted, the cluster must neither keep its data nor train on."""

    def __init__(self, client: str, name: str) -> None:
        self._client, self._name = client, name

    def remove_worker(self, scheduler: Any, worker: str, **_: Any) -> None:
        scheduler.log_event(self._name, worker)

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client:
            scheduler.remove_plugin(self._name)
            # A cluster often closes right after its client, and would log an error for each worker that is told.
            scheduler.loop.call_later(_SECONDS_TO_CLOSE, self._withdraw, scheduler)

    async def _withdraw(self, scheduler: Any) -> None:
        with suppress(ValueError, OSError):
            await scheduler.unregister_worker_plugin(None, self._name)
