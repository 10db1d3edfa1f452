"""Running a command on a cluster's head as a Ray job."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import aiohttp
from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient

from orchestrator.execution import ray_internals
from orchestrator.execution.authentication import TOKEN_ADVICE, token_environment
from trainables.environment import environment
from trainables.errors import InputError, SweepError

_TIMEOUTS = (10, 120)  # seconds to connect, and to answer
_NETWORK_ERRORS = (OSError, RuntimeError, aiohttp.ClientError)


class Head:
    """The head node of a cluster, reached through its dashboard."""

    def __init__(self, address: str) -> None:
        if "@" in address:
            raise InputError(f"--address takes no credentials. {TOKEN_ADVICE}")
        self.address = address if "://" in address else f"http://{address}"
        if address == "auto" or not self.address.startswith(("http://", "https://")):
            raise InputError("--address takes the URL of Ray's dashboard: http://127.0.0.1:8265")
        for name in ("ray", "ray.dashboard.modules.dashboard_sdk", JobSubmissionClient.__module__):
            logging.getLogger(name).setLevel(logging.ERROR)
        # Without the first, Ray would let RAY_ADDRESS overrule the address.
        settings = {"RAY_API_SERVER_ADDRESS": self.address, **token_environment()}
        try:
            with environment(settings), ray_internals.settings_reread():
                self.client = ray_internals.job_client(self.address, _TIMEOUTS)
        except AuthenticationError:
            raise InputError(
                f"the Ray cluster at {self.address} needs its token. {TOKEN_ADVICE}"
            ) from None
        except (*_NETWORK_ERRORS, ValueError, KeyError):
            raise InputError(
                f"no Ray dashboard answers at {self.address}. For a cluster from `ray up`, "
                "`ray dashboard CLUSTER_FILE` brings it to http://127.0.0.1:8265."
            ) from None

    def start(self, command: str, folder: Path | None = None) -> str:
        """The job's id. It runs in a copy of `folder`; all who use the cluster see `command`."""
        runtime_env = {"working_dir": str(folder)} if folder else {}
        with self._network_errors_as("did not take the job"):
            return self.client.submit_job(entrypoint=command, runtime_env=runtime_env)

    def follow(self, job: str, on_line: Callable[[str], None]) -> int:
        """Pass on each line that the job prints, and return its exit status."""
        with self._network_errors_as(f"is out of reach, which does not stop the job {job}"):
            asyncio.run(self._tail(job, on_line))
            info = self.client.get_job_info(job)
        if info.status == JobStatus.STOPPED:
            return 130
        if info.driver_exit_code is None:
            raise SweepError(f"the job {job} is {info.status}: {info.message}")
        return info.driver_exit_code

    def forget(self, job: str) -> None:
        with suppress(*_NETWORK_ERRORS):
            self.client.delete_job(job)

    async def _tail(self, job: str, on_line: Callable[[str], None]) -> None:
        rest = ""
        async for text in self.client.tail_job_logs(job):
            *lines, rest = (rest + text).split("\n")
            for line in lines:
                on_line(line)
        if rest:
            on_line(rest)

    @contextmanager
    def _network_errors_as(self, trouble: str) -> Iterator[None]:
        try:
            yield
        except _NETWORK_ERRORS as error:
            raise SweepError(f"the Ray cluster at {self.address} {trouble}: {error}") from None
