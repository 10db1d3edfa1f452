"""Running a command's sweeps. Starting, resuming and extending are one path."""

import errno
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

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
from orchestrator.run.repeats import Repeating, missing_repeats, objection_to_repeats
from orchestrator.run.run_request import RunRequest
from orchestrator.run.running import Running
from orchestrator.run.sweep_run import SweepRun
from orchestrator.search.cost_model import CostModel, Work, combine
from orchestrator.state.workspace import DISK_FULL, Workspace
from orchestrator.study.loading import Sweep
from orchestrator.study.schema import study_of
from orchestrator.tracking.sync import BackgroundSync
from orchestrator.wording import duration, plural
from trainables.errors import SweepError, UnavailableError

# Fine-tuning is worth starting with time to pass so often through the images that its parent saw:
# once for the frozen layers, and then for some epochs and the test.
_FINE_TUNING_PASSES = 2.2
_LEAST_FINE_TUNING_SECONDS = 16
_WRITE_ERRORS = (*DISK_FULL, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOTDIR)


class Stage(NamedTuple):
    """Sweeps that run together."""

    sweeps: list[Prepared]
    is_repeats: bool = False  # whether their winners get further seeds, in place of a search


class RunCommand:
    def __init__(self, request: RunRequest, workspace: Workspace, observer: Observer) -> None:
        self.request, self.workspace, self.observer = request, workspace, observer
        self.ends = None if request.seconds is None else time.monotonic() + request.seconds
        self.deadline = Deadline(self.ends, request.seconds or 0, seeds=request.seeds)
        self.unavailable: dict[str, str] = {}  # sweep -> why
        self.interrupts = Interrupts()
        self.ensembles: list[Sweep] = []
        self.prepared: dict[str, Prepared] = {}  # the latest of each name
        self.ran: dict[str, SweepRun] = {}
        self.repeated: list[Repeating] = []

    def run(self) -> list[str]:
        """The names of the sweeps that exist, and of those in `unavailable`."""
        with self.interrupts.handled(), _disk_errors(self.workspace), ExitStack() as stack:
            sweeps = self.request.sweeps(self.workspace)
            for sweep in sweeps:
                stack.enter_context((folder := self.workspace.folder(sweep.name)).held())
                self.interrupts.stop_requests.append(folder.stop_request)
                with suppress(OSError):  # as on a read-only disk, which is explained later
                    folder.stop_request.unlink()
            self.ensembles = [each for each in sweeps if each.study.is_ensemble]
            waiting = self.prepare(sweeps)
            sync = BackgroundSync(self.workspace, self.observer.note, urgent=self.ends is not None)
            self.deadline.publishing_cores = sync.cores
            stack.enter_context(sync)
            stages = chain(self._stages(waiting, sync), self._repeat_stage(sync))
            if (first := next(stages, None)) is not None:
                demand = self.demand([each for each in waiting if not self._spent(each)])
                self._train(
                    chain([first], stages),
                    max(demand, (self.request.seeds - 1) * len(waiting), 1),
                    sync,
                    stack,
                )
        names = [sweep.name for sweep in sweeps]
        return [n for n in names if n in self.unavailable or self.workspace.folder(n).exists]

    @property
    def failed_repeats(self) -> dict[str, str]:
        """By sweep, why."""
        return {each.name: each.problem for each in self.repeated if each.problem}

    def _stages(self, waiting: list[Prepared], sync: BackgroundSync) -> Iterator[Stage]:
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

    def _repeat_stage(self, sync: BackgroundSync) -> Iterator[Stage]:
        """Last, so that no winner changes afterwards."""
        self.deadline.at, self.deadline.reserve, stage = self.ends, 0, []
        for name in (*self.prepared, *(each.name for each in self.ensembles)):
            folder = self.workspace.folder(name)
            if self.request.seeds == 1 or not folder.exists:
                continue
            if not (missing := missing_repeats(state := folder.state(), self.request.seeds)):
                continue
            if objection := objection_to_repeats(state, folder):
                self.observer.note(f"{name} is not repeated: {objection}.")
                continue
            self.observer.note(
                f"{name}: training the winner with {plural(len(missing), 'more seed')}"
            )
            stage.append(replace(self.prepared[name], stored=state))
        if stage:
            sync.check_access()
            yield Stage(stage, is_repeats=True)

    def _stage(
        self, stage: list[Prepared], waiting: list[Prepared], sync: BackgroundSync
    ) -> Iterator[Stage]:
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
        yield Stage(stage)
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
        repeats = self._repeat_work(waiting).wall_seconds(self.deadline.slots)
        ends, now = self.ends - self.deadline.reserve, time.monotonic()
        if not stage[0].study.is_ensemble:  # an ensemble is quick, and goes before the repeats
            ends = max(ends - repeats, now)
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
        self.prepared |= {each.sweep.name: each for each in ready}
        return ready

    def demand(self, sweeps: list[Prepared]) -> int:
        budgets = [candidate_budget(each, self.request.seconds) for each in sweeps]
        return sum(map(most_trials, budgets, [each.study.data.folds for each in sweeps]))

    def _repeat_work(self, waiting: list[Prepared]) -> Work:
        """For the sweeps that have ended. The searches of those `waiting` allow for their own."""
        seeds, searching = self.request.seeds, {each.sweep.name for each in waiting}
        names = self.prepared.keys() - searching if seeds > 1 else ()
        states = [f.state() for f in map(self.workspace.folder, names) if f.exists]
        unfinished = [each for each in states if missing_repeats(each, seeds)]
        return combine([CostModel(each).repeat_work(seeds) for each in unfinished])

    def _spent(self, prepared: Prepared) -> bool:
        return has_used_budget(prepared, self.request.seconds)

    def _train(
        self, stages: Iterator[Stage], demand: int, sync: BackgroundSync, stack: ExitStack
    ) -> None:
        opening = open_cluster(self.request.resources, demand, self.observer.note)
        stack.enter_context(self.interrupts.deferred())
        cluster = stack.enter_context(opening)
        slots = cluster.describe()
        self.observer.note(f"Training on {slots}.")
        with ExitStack() as ending:

            def start(stage: Stage) -> list[Running]:
                if stage.is_repeats:
                    return [ending.enter_context(self._repeating(e, sync)) for e in stage.sweeps]
                return [ending.enter_context(self._searching(e, slots, sync)) for e in stage.sweeps]

            started = map(start, stages)
            controller = Controller(started, self.deadline, self.observer, self.interrupts)
            run_slots(controller, cluster, self.request.callbacks, self.workspace.tune_logs)

    @contextmanager
    def _repeating(self, prepared: Prepared, sync: BackgroundSync) -> Iterator[Repeating]:
        repeating = Repeating(prepared, self.request.seeds, self.deadline, self.observer.note)
        self.repeated.append(repeating)
        try:
            yield repeating
            if repeating.left_out and repeating.problem is None:
                seeds = plural(repeating.left_out, "more seed")
                self.observer.note(f"{repeating.name}: no time is left for {seeds}.")
        finally:
            repeating.writer.ledger.close()
            sync.follow(prepared.folder)

    @contextmanager
    def _searching(
        self, prepared: Prepared, slots: str, sync: BackgroundSync
    ) -> Iterator[SweepRun]:
        candidates = candidate_budget(prepared, self.request.seconds)
        sweep = SweepRun(prepared, candidates, self.deadline, self.observer.note)
        self.ran[sweep.name] = sweep
        if any(study_of(each.name) == study_of(sweep.name) for each in self.ensembles):
            sweep.costs.tests = 2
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
