"""Running a command's sweeps. Starting, resuming and extending are one path."""

import errno
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from orchestrator.execution.cluster import Cluster, open_cluster, run_slots
from orchestrator.run.budget import candidate_budget, has_used_budget, most_trials
from orchestrator.run.controller import Controller
from orchestrator.run.deadline import Deadline
from orchestrator.run.environment import describe_environment
from orchestrator.run.interrupts import Interrupts
from orchestrator.run.observer import Observer
from orchestrator.run.preparing import Prepared, prepare
from orchestrator.run.run_request import RunRequest
from orchestrator.run.sweep_run import SweepRun
from orchestrator.state.workspace import Workspace
from orchestrator.study.loading import Sweep
from orchestrator.tracking.sync import BackgroundSync
from orchestrator.wording import plural
from trainables.errors import SweepError, UnavailableError


class RunCommand:
    def __init__(self, request: RunRequest, workspace: Workspace, observer: Observer) -> None:
        self.request, self.workspace, self.observer = request, workspace, observer
        self.ends = None if request.seconds is None else time.monotonic() + request.seconds
        self.unavailable: dict[str, str] = {}  # sweep -> why
        self.interrupts = Interrupts()
        self.cluster: Cluster | None = None

    def run(self) -> list[str]:
        """The names of the sweeps, including those in `unavailable`."""
        with self.interrupts.handled(), _disk_errors(self.workspace), ExitStack() as stack:
            sweeps = self.request.sweeps(self.workspace)
            for sweep in sweeps:
                stack.enter_context(self.workspace.folder(sweep.name).held())
            waiting = self.prepare(sweeps)
            sync = stack.enter_context(BackgroundSync(self.workspace, self.observer.note))
            while waiting:
                # A study that takes another's winning values waits for that sweep to finish.
                names = {each.sweep.name for each in waiting if not self._spent(each)}
                later = [each.sweep.name for each in waiting if each.study.parent in names]
                stage = [each for each in waiting if each.sweep.name not in later]
                self._run_stage(stage or waiting, waiting, sync, stack)
                again = self.request.sweeps(self.workspace) if stage and later else []
                ran = [each.sweep.name for each in stage]
                again = self._with_a_parent([each for each in again if each.name in later], ran)
                waiting = self.prepare(again)
        return [sweep.name for sweep in sweeps]

    def _with_a_parent(self, sweeps: list[Sweep], ran: list[str]) -> list[Sweep]:
        """Those whose parent has just failed would otherwise train on its defaults."""
        parents = map(self.workspace.folder, set(ran) & {each.study.parent for each in sweeps})
        failed = {p.name for p in parents if p.state().sweep_status(alive=False) != "finished"}
        while orphans := [each for each in sweeps if each.study.parent in failed]:
            for each in orphans:
                self.unavailable[each.name] = f"it waits for '{each.study.parent}' to finish"
                failed.add(each.name)
            sweeps = [each for each in sweeps if each.name not in failed]
        return sweeps

    def prepare(self, sweeps: list[Sweep]) -> list[Prepared]:
        ready = []
        for sweep in sweeps:
            try:
                ready.append(prepare(sweep, self.workspace, self.observer))
            except UnavailableError as error:
                self.unavailable[sweep.name] = str(error)
                self.observer.note(f"{sweep.name} cannot run: {error}")
        return ready

    def demand(self, sweeps: list[Prepared]) -> int:
        budgets = [candidate_budget(each, self.request.seconds) for each in sweeps]
        return sum(map(most_trials, budgets, [each.study.data.folds for each in sweeps]))

    def _spent(self, prepared: Prepared) -> bool:
        return has_used_budget(prepared, self.request.seconds)

    def _run_stage(
        self, stage: list[Prepared], waiting: list[Prepared], sync: BackgroundSync, stack: ExitStack
    ) -> None:
        for prepared in filter(self._spent, stage):
            sync.follow(prepared.folder)
        if not (stage := [each for each in stage if not self._spent(each)]):
            return
        waiting = [each for each in waiting if not self._spent(each)]
        sync.check_access()
        for prepared in stage:
            self.observer.note(
                introduce(prepared, candidate_budget(prepared, self.request.seconds))
            )
        if self.cluster is None:
            opening = open_cluster(self.request.resources, self.demand(waiting), self.observer.note)
            stack.enter_context(self.interrupts.deferred())
            self.cluster = stack.enter_context(opening)
        slots = self.cluster.describe()
        self.observer.note(f"Training on {slots}.")

        now = time.monotonic()
        ends = self.ends and now + (self.ends - now) * len(stage) / len(waiting)
        deadline = Deadline(ends)
        with ExitStack() as ending:
            sweeps = [ending.enter_context(self._running(each, deadline, slots)) for each in stage]
            controller = Controller(sweeps, deadline, self.observer, self.interrupts)
            for prepared in stage:
                sync.follow(prepared.folder)
            run_slots(controller, self.cluster, self.request.callbacks, self.workspace.tune_logs)
        for prepared in stage:  # so that the winners are published while Ray stops
            sync.follow(prepared.folder)

    @contextmanager
    def _running(self, prepared: Prepared, deadline: Deadline, slots: str) -> Iterator[SweepRun]:
        candidates = candidate_budget(prepared, self.request.seconds)
        sweep = SweepRun(prepared, candidates, deadline, self.observer.note)
        prepared.folder.stop_request.unlink(missing_ok=True)
        sweep.start(seconds=self.request.seconds, environment=describe_environment(slots))
        try:
            yield sweep
        finally:
            # On a full disk this fails, but a sweep with no recorded end counts as interrupted too.
            with suppress(sqlite3.OperationalError):
                sweep.end("interrupted")
            sweep.ledger.close()


def introduce(prepared: Prepared, candidates: int | None) -> str:
    about, stored = prepared.about, prepared.stored
    count = plural(candidates, "candidate") if candidates else "as many candidates as time allows"
    lines = [
        f"{about.name}: {count} on {about.images.train:,} images of {len(about.classes)} classes, "
        f"with {about.images.test:,} more held out for the test",
        f"  rungs: {', '.join(map(str, about.rungs))}",
        *(f"  {note}" for note in prepared.split.notes),
    ]
    if stored is not None and stored.candidates:
        lines.append(f"  continuing from {plural(len(stored.candidates), 'candidate')}")
    if prepared.new_ranges:
        lines.append(f"  with new ranges for {', '.join(prepared.new_ranges)}")
    if (inherited := about.study.inherited) is not None:
        lines.append(f"  values: the {inherited.values} of {inherited.name}")
    return "\n".join(lines)


@contextmanager
def _disk_errors(workspace: Workspace) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        if isinstance(error, OSError) and error.errno not in _WRITE_ERRORS:
            raise
        place = getattr(error, "filename", None) or workspace.root
        raise SweepError(
            f"cannot write to {place}: {getattr(error, 'strerror', error)}. Nothing finished is "
            "lost. If the disk is full, free some space; then the same command resumes."
        ) from error


_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.ENOTDIR)
