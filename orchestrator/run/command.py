"""Running a command's sweeps. Starting, resuming and extending are one path."""

import errno
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain

from orchestrator.execution.cluster import open_cluster, run_slots
from orchestrator.run.budget import candidate_budget, has_used_budget, most_trials
from orchestrator.run.controller import Controller
from orchestrator.run.deadline import Deadline
from orchestrator.run.ensembles.choice import ENSEMBLE_SECONDS
from orchestrator.run.ensembles.preparing import prepare_ensemble
from orchestrator.run.environment import describe_environment
from orchestrator.run.interrupts import Interrupts
from orchestrator.run.observer import Observer
from orchestrator.run.preparing import Prepared, prepare
from orchestrator.run.run_request import RunRequest
from orchestrator.run.sweep_run import SweepRun
from orchestrator.state.workspace import Workspace
from orchestrator.study.loading import Sweep
from orchestrator.study.schema import study_of
from orchestrator.tracking.sync import BackgroundSync
from orchestrator.wording import duration, plural
from trainables.errors import SweepError, UnavailableError

# Fine-tuning is worth starting with time to pass so often through the images that its parent saw:
# once for the frozen layers, and then for some epochs and the test.
_FINE_TUNING_PASSES = 2.2
_LEAST_FINE_TUNING_SECONDS = 16


class RunCommand:
    def __init__(self, request: RunRequest, workspace: Workspace, observer: Observer) -> None:
        self.request, self.workspace, self.observer = request, workspace, observer
        self.ends = None if request.seconds is None else time.monotonic() + request.seconds
        self.deadline = Deadline(self.ends, request.seconds or 0)
        self.unavailable: dict[str, str] = {}  # sweep -> why
        self.interrupts = Interrupts()
        self.ensembles: list[Sweep] = []
        self.ran: dict[str, SweepRun] = {}

    def run(self) -> list[str]:
        """The names of the sweeps that exist, and of those in `unavailable`."""
        with self.interrupts.handled(), _disk_errors(self.workspace), ExitStack() as stack:
            sweeps = self.request.sweeps(self.workspace)
            for sweep in sweeps:
                stack.enter_context(self.workspace.folder(sweep.name).held())
            self.ensembles = [each for each in sweeps if each.study.is_ensemble]
            waiting = self.prepare(sweeps)
            sync = BackgroundSync(self.workspace, self.observer.note, urgent=self.ends is not None)
            self.deadline.publishing_cores = sync.cores
            stages = self._stages(waiting, stack.enter_context(sync))
            if (first := next(stages, None)) is not None:
                demand = self.demand([each for each in waiting if not self._spent(each)])
                self._train(chain([first], stages), max(demand, 1), sync, stack)
        names = [sweep.name for sweep in sweeps]
        return [n for n in names if n in self.unavailable or self.workspace.folder(n).exists]

    def _stages(self, waiting: list[Prepared], sync: BackgroundSync) -> Iterator[list[Prepared]]:
        """The sweeps that can run together. Each stage is made once the one before has ended."""
        while waiting:
            # A study that takes another's winning values waits for that sweep to finish.
            names = {each.sweep.name for each in waiting if not self._spent(each)}
            later = [each.sweep.name for each in waiting if each.study.parent in names]
            waiting = [e for e in waiting if e.sweep.name in later or self._has_time_for(e.sweep)]
            stage = [each for each in waiting if each.sweep.name not in later]
            yield from self._stage(stage or waiting, waiting, sync)
            again = self.request.sweeps(self.workspace) if stage and later else []
            ran = [each.sweep.name for each in stage]
            again = self._with_a_parent([each for each in again if each.name in later], ran)
            waiting = self.prepare(again)
        for sweep in self.ensembles:
            self.deadline.at, self.deadline.reserve = self.ends, 0
            costs = {name: each.costs for name, each in self.ran.items()}
            ensemble = prepare_ensemble(sweep, self.workspace, self.observer, self.deadline, costs)
            if ensemble is not None:
                yield from self._stage([ensemble], [ensemble], sync)
            elif (folder := self.workspace.folder(sweep.name)).exists:
                sync.follow(folder)

    def _stage(
        self, stage: list[Prepared], waiting: list[Prepared], sync: BackgroundSync
    ) -> Iterator[list[Prepared]]:
        """Those of the stage that have work left, if any do."""
        for prepared in filter(self._spent, stage):
            sync.follow(prepared.folder)
        if not (stage := [each for each in stage if not self._spent(each)]):
            return
        sync.check_access()
        sync.start()
        for prepared in stage:
            candidates = candidate_budget(prepared, self.request.seconds)
            self.observer.note(introduce(prepared, candidates))
        self._share_time(stage, [each for each in waiting if not self._spent(each)])
        yield stage
        for prepared in stage:  # so that the winners are published meanwhile
            sync.follow(prepared.folder)

    def _share_time(self, stage: list[Prepared], waiting: list[Prepared]) -> None:
        """Equally among the sweeps, apart from those that only take what is left."""
        if self.ends is None:
            return
        names = {each.sweep.name for each in stage}
        claims = [
            each for each in waiting if each.sweep.name in names or not each.sweep.uses_spare_time
        ]
        reserving = bool(self.ensembles) and not stage[0].study.is_ensemble
        self.deadline.reserve = reserving * ENSEMBLE_SECONDS * self.deadline.slowdown
        ends, now = self.ends - self.deadline.reserve, time.monotonic()
        self.deadline.at = now + (ends - now) * len(stage) / len(claims)

    def _has_time_for(self, sweep: Sweep) -> bool:
        """Always, unless it only uses spare time and has yet to begin."""
        parent = self.workspace.folder(sweep.study.parent or "")
        if not sweep.uses_spare_time or self.ends is None or not parent.exists:
            return True
        state = parent.state()
        if (best := state.best()) is None or self.workspace.folder(sweep.name).exists:
            return True
        if (ran := self.ran.get(parent.name)) is not None:
            per_image = ran.costs.timings(best.params).extracting_seconds / self.deadline.slots
        else:
            per_image = best.latency_ms / 1000 / (os.cpu_count() or 1)
        images = state.about.images.train + state.about.images.test
        needed = max(_FINE_TUNING_PASSES * images * per_image, _LEAST_FINE_TUNING_SECONDS)
        if not (fits := needed <= replace(self.deadline, at=self.ends).left):
            self.observer.note(
                f"{sweep.name} is left for a run with more time: it needs {duration(needed)}."
            )
        return fits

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
        """An ensemble is left out, as it is made of the others' results."""
        ready = []
        for sweep in (each for each in sweeps if not each.study.is_ensemble):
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

    def _train(
        self, stages: Iterator[list[Prepared]], demand: int, sync: BackgroundSync, stack: ExitStack
    ) -> None:
        opening = open_cluster(self.request.resources, demand, self.observer.note)
        stack.enter_context(self.interrupts.deferred())
        cluster = stack.enter_context(opening)
        slots = cluster.describe()
        self.observer.note(f"Training on {slots}.")
        with ExitStack() as ending:
            started = (
                [ending.enter_context(self._running(each, slots, sync)) for each in stage]
                for stage in stages
            )
            controller = Controller(started, self.deadline, self.observer, self.interrupts)
            run_slots(controller, cluster, self.request.callbacks, self.workspace.tune_logs)

    @contextmanager
    def _running(self, prepared: Prepared, slots: str, sync: BackgroundSync) -> Iterator[SweepRun]:
        candidates = candidate_budget(prepared, self.request.seconds)
        sweep = SweepRun(prepared, candidates, self.deadline, self.observer.note)
        self.ran[sweep.name] = sweep
        if any(study_of(each.name) == study_of(sweep.name) for each in self.ensembles):
            sweep.costs.tests = 2
        prepared.folder.stop_request.unlink(missing_ok=True)
        sweep.start(seconds=self.request.seconds, environment=describe_environment(slots))
        try:
            sync.follow(prepared.folder)
            yield sweep
        finally:
            # On a full disk this fails, but a sweep with no recorded end counts as interrupted too.
            with suppress(sqlite3.OperationalError):
                sweep.end("interrupted")
            sweep.writer.ledger.close()


def introduce(prepared: Prepared, candidates: int | None) -> str:
    about, stored = prepared.about, prepared.stored
    if members := about.study.members:
        return f"{about.name}: combining {' + '.join(each.title for each in members)}"
    count = plural(candidates, "candidate") if candidates else "as many candidates as time allows"
    if about.study.is_portfolio and candidates != 1:
        count = "each backbone, on as many pixels as time allows,"
    lines = [
        f"{about.name}: {count} on {about.images.train:,} images of {len(about.classes)} classes, "
        f"with {about.images.test:,} more held out for the test",
        f"  rungs: {', '.join(map(str, about.rungs))}",
        *(f"  {note}" for note in prepared.split.notes),
    ]
    lines += [f"  skipping a backbone: {why}" for why in prepared.assets.missing.values()]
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
