"""One running sweep: turns the scheduler's decisions into jobs, and their results into events."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from orchestrator.execution.contract import Assignment, Slot
from orchestrator.run.budget import least_candidates, most_trials
from orchestrator.run.constraints import SizeFilter
from orchestrator.run.deadline import Deadline
from orchestrator.run.early_refits import EarlyRefits
from orchestrator.run.finalization import Finalization, WinnerResult
from orchestrator.run.observer import shortening_text
from orchestrator.run.preparing import Prepared
from orchestrator.run.probing import Probe, make_probe
from orchestrator.run.retries import MAX_TRIES, Remedy
from orchestrator.run.running import Running
from orchestrator.search.cost_model import CostModel, Work
from orchestrator.search.ladder import Promote, Train
from orchestrator.search.portfolio import Portfolio
from orchestrator.search.sampler import Sampler
from orchestrator.search.scheduler import Budget, Finish, Propose, Scheduler, Wait
from orchestrator.state.search_state import RUSH
from orchestrator.state.summary import SweepStatus
from orchestrator.study.space import Params
from trainables import jobs
from trainables.metrics import merit

HOPELESS_AFTER = 5  # failed candidates, with no success
_TIMED_TRAIN_SAMPLE = 500  # images for the training metrics, when a deadline counts
_BUDGET = ("candidates", "seconds")  # in a `started` event


class SweepRun(Running):
    def __init__(
        self,
        prepared: Prepared,
        candidates: int | None,
        deadline: Deadline,
        note: Callable[[str], None],
    ) -> None:
        super().__init__(prepared, deadline, note)
        self.candidates, state = candidates, self.state
        study, self.accepts = prepared.study, SizeFilter(prepared, deadline, note)
        self.scheduler = Scheduler(
            Portfolio(study.space, self.accepts, self._fits)
            if study.is_portfolio
            else Sampler(study.space, study.search, self.accepts)
        )
        self.costs = CostModel(state)
        self.costs.has_weights = lambda number: self.checkpoints.has(number, 0)
        self.costs.slowdown = deadline.slowdown
        if deadline.at is not None and (study.has_epochs or study.is_ensemble):
            self.costs.train_sample = _TIMED_TRAIN_SAMPLE
        self.ending = state.full_ending
        deadline.sweeps.append(self.costs)
        self.probe = Probe(self.costs)
        self.refits = EarlyRefits(prepared, state, self.checkpoints)
        self.finalization: Finalization | None = None
        self.first_failure: jobs.Failure | None = None

    def start(self, **facts: Any) -> None:
        """After a run that failed, retry its winner's finalizing, or else its failed candidates."""
        before, ended, winner = self.state.started, self.state.ended or {}, self.state.winner
        failed = ended.get("state") == "failed"
        retry = failed and winner is None
        if ranges := self.prepared.new_ranges:
            facts |= {"ranges": ranges, "least_candidates": least_candidates(self.prepared)}
        facts["validation_size"] = self.prepared.validation_size
        self.writer.log("started", candidates=self.candidates, **facts)
        for candidate in self.state.candidates if retry else ():
            if candidate.failure == "failed":
                self.writer.log("pardoned", number=candidate.number)  # which means retried
        same_budget = all(before.get(key) == self.state.started[key] for key in _BUDGET)
        if failed and winner is not None and same_budget and not ranges:
            self.scheduler.limited_by_time = ended["out_of_time"]
            self._finish_search(winner)  # or `--time` would be spent on searching again

    def end(self, status: SweepStatus, error: str | None = None) -> None:
        if self.state.ended is None:
            out_of_time = self.scheduler.limited_by_time or self.budget.hurried
            self.writer.log("ended", state=status, error=error, out_of_time=out_of_time)

    @property
    def budget(self) -> Budget:
        shortened = self.ending != self.state.full_ending
        hurried = self.deadline.hurried or shortened
        return Budget(self.candidates, None, hurried, self.ending.folds if shortened else None)

    @property
    def over(self) -> bool:
        return self.state.ended is not None

    @property
    def is_finalizing(self) -> bool:
        return self.finalization is not None

    @property
    def planned_candidates(self) -> int | None:
        return None if self.prepared.study.is_portfolio else self.candidates

    def turn(self, slot_seconds: float) -> tuple[float, ...]:
        """Probes come first. Then no long trial holds up those of frozen features, if they end."""
        timed = self.probe.started or self.costs.epoch_seconds is not None
        if not self.prepared.study.has_epochs and self.candidates is not None:
            return timed, False, 0
        return timed, True, slot_seconds

    def demand(self) -> int:
        return 1 if self.finalization else most_trials(self.candidates, self.state.rungs[-1].folds)

    def work_left(self) -> Work | None:
        if self.finalization or self.deadline.hurried:
            return self.costs.leader_alone()
        planned = self.planned_candidates
        return None if planned is None else self.costs.whole_search(planned)

    # Keeping to the deadline

    def postpone_extraction(self) -> bool:
        """Give up the newest candidate that still lacks its features, unless it leads."""
        state = self.state
        others = state.unfinished - {state.leader} if self.prepared.study.is_portfolio else ()
        waiting = [n for n in others if self.costs.setup_seconds(state.candidates[n].params)]
        if waiting:
            state.postpone(max(waiting))
            self.scheduler.limited_by_time = True
        return bool(waiting)

    def review_ending(self) -> None:
        """Fit the leader's ending to the time that is left, until its final model is trained."""
        finalizing = self.finalization
        if finalizing and (finalizing.weights is not None or finalizing.ending == RUSH):
            return
        ending = self.deadline.ending_for(self.costs, self.ending)
        if finalizing and (ending.refit or not finalizing.ending.refit):
            return  # the folds are done, so only the refit can still be left out
        if ending.refit != self.ending.refit:
            self.refits.started.clear()
        if self.ending == self.state.full_ending != ending:
            self.note(f"{self.name}: {shortening_text(self.deadline.shortest())}")
        self.ending, self.finalization = ending, None

    def _fits(self, params: Params, share: float) -> bool:
        """Whether it can be finished in time, with its features in this share of what is left."""
        if (limit := self.deadline.limit_for(self.costs)) is None:
            return True
        features = self.costs.setup_seconds(params) + self.costs.extracting_seconds(params)
        fits = features / max(limit.slots, 1) <= share * limit.seconds
        fits &= limit.allows(len(self.state.candidates), 0, params)
        self.scheduler.limited_by_time |= not fits
        return fits

    # Handing out jobs

    def next_job(self) -> Assignment | None:
        timed = self.deadline.at is not None
        if not self.probe.started and (timed or self.costs.epoch_seconds is None):
            job = make_probe(self.prepared, self.accepts, self.candidates)
            self.probe.started = self.probe.running = True
            return Assignment(job, self.name)
        if self.probe.running and timed and self.prepared.study.is_portfolio:
            return None  # its proposals depend on the timings
        shortened = self.budget.folds is not None and self.finalization is None
        if shortened and self.ending.refit and (refit := self.refits.start_for_leader()):
            return refit
        while self.state.ended is None and self.finalization is None:
            budget = replace(self.budget, time=self.deadline.limit_for(self.costs))
            match self.scheduler.decide(self.state, budget):
                case Propose(params):
                    self.writer.log("proposed", number=len(self.state.candidates), params=params)
                case Promote(number, rung, audit):
                    self.writer.log("promoted", number=number, rung=rung, audit=audit)
                case Train() as trial:
                    return self._trial(trial)
                case Wait():
                    return None
                case Finish(winner):
                    self._finish_search(winner)
        return self._finalizing_job()

    def job_ahead(self, leader_only: bool) -> Assignment | None:
        trial = self.scheduler.work_ahead(self.state, self.budget, leader_only)
        if trial is not None:
            return self._trial(trial)
        likely = self.scheduler.likely_winner(self.state)
        return self.refits.start(likely) if self.ending.refit else None

    def wants(self, assignment: Assignment) -> bool:
        if self.state.ended is not None:
            return False
        if (number := assignment.candidate) is None:
            return True
        if assignment.fold == jobs.REFIT and not self.ending.refit:
            return False
        if self.finalization is not None:  # only a trial's job has params
            return assignment.params is None and number == self.finalization.winner.number
        if assignment.fold >= self.ending.folds:
            return False
        return number == self.state.winner or self.scheduler.wants(self.state, self.budget, number)

    def _trial(self, trial: Train) -> Assignment:
        number, fold, epochs = trial
        study, params = self.prepared.study, self.state.candidates[number].params
        # With one split it is the final model, and also if a deadline leaves no time to refit.
        may_be_final = study.data.folds == 1 or self.deadline.at is not None
        job = replace(
            self.prepared.train_job(params, fold, epochs),
            checkpoint=self.checkpoints.load(number, fold),
            keep_weights=study.has_epochs and fold == 0 and may_be_final,
        )
        self.state.running[number, fold] = 0
        return Assignment(job, self.name, number, fold, params)

    def _finish_search(self, winner: int | None) -> None:
        if winner is None:
            self._give_up("no candidate could be trained")
        elif self.state.would_improve(winner, self.ending):
            candidate = self.state.candidates[winner]
            if candidate.trial(0).epochs > self.state.last_rush(winner)["epochs"] > 0:
                self.checkpoints.drop(winner, jobs.RUSHED)  # fold 0's own has come further
            stored, sample = (self.checkpoints, self.writer.logits), self.costs.train_sample
            self.finalization = Finalization(self.prepared, candidate, self.ending, *stored, sample)
        else:
            self.end("finished")

    def _finalizing_job(self) -> Assignment | None:
        if self.state.ended is not None or self.finalization is None:
            return None
        winner = self.finalization.winner.number
        if any(number == winner for number, _ in self.state.running):
            return None
        if self.finalization.ending == RUSH and self.finalization.weights is None:
            self.finalization.rush = self.deadline.plan_rush(self.costs)
        job, fold = self.finalization.next_job()
        self.state.running[winner, fold] = 0
        return Assignment(job, self.name, winner, fold)

    # Taking in what they send

    def receive(
        self, assignment: Assignment, slot: Slot, message: jobs.Message, shared: bool
    ) -> Remedy | None:
        number, fold = assignment.candidate, assignment.fold
        if number is None:
            self.probe.receive(assignment.job, message)
            return None
        if isinstance(message, jobs.Snapshot) and message.mid_epoch:
            further = self.state.running[number, fold] > self.state.last_rush(number)["epochs"]
            if self.ending == RUSH and number == self.state.leader and further:
                self.checkpoints.save(number, jobs.RUSHED, message.checkpoint)
            return None
        counts = self._counts(assignment, number)
        if isinstance(message, jobs.Result):
            del self.state.running[number, fold]
            self.state.activities.pop((number, fold), None)
        match message if counts else None:
            case jobs.Epoch() as epoch:
                self._take_epoch(assignment, number, epoch, shared)
            case jobs.Activity() as activity:
                self.state.activities[number, fold] = activity
                self.costs.take_pace(number, fold, activity)
            case jobs.Snapshot(checkpoint):
                self.checkpoints.save(number, fold, checkpoint)
            case result if isinstance(result, WinnerResult):
                self._take_result(number, fold, result)
            case jobs.Failure() as failure if failure.kind != "cancelled":
                remedy = self.retries.remedy(assignment, slot, failure)
                if remedy is None:
                    self._take_failure(number, fold, failure)
                elif remedy == "retry on a new worker":
                    self.state.running[number, fold] = 0  # the controller keeps the job for it
                return remedy
        return None

    def _counts(self, assignment: Assignment, number: int) -> bool:
        """What a cancelled trial has already sent still counts, while the search is open."""
        closing = self.state.ended is not None or self.finalization or self.budget.hurried
        return self.wants(assignment) or not (closing or self.state.candidates[number].failure)

    def _take_epoch(
        self, assignment: Assignment, number: int, epoch: jobs.Epoch, shared: bool
    ) -> None:
        fold = assignment.fold
        if epoch.number > self.state.candidates[number].trial(fold).epochs:  # not trained again
            self.retries.progressed(assignment)
            self.writer.write_epoch(number, fold, epoch, shared)

    def _take_result(self, number: int, fold: int, result: WinnerResult) -> None:
        trained = result.trained if isinstance(result, jobs.RushedResult) else result
        if isinstance(result, jobs.RushedResult):
            metric, before = self.state.about.metric, self.state.last_rush(number)["folds"]
            if any(merit(metric, each) > merit(metric, result.trained.score) for each in before):
                self.note(f"{self.name}: training further did not improve the winner, so it stays.")
                self.end("finished")
                return
        if isinstance(trained, jobs.TrainResult):
            scored = self.finalization is None and fold != jobs.REFIT
            self.writer.write_trial(number, fold, trained, scored)
        if self.finalization is not None:
            self.finalization.take(fold, result)
            self.costs.trained = self.finalization.weights is not None
            if self.finalization.artifacts is not None:
                self.writer.write_winner(self.finalization)
                self.end("finished")

    def _take_failure(self, number: int, fold: int, failure: jobs.Failure) -> None:
        if self.finalization and fold == jobs.RUSHED and self.finalization.weights is None:
            self.finalization, fold = None, 0  # it has won nothing yet, so another may try
        if self.finalization is None:
            if fold != jobs.REFIT:
                self._blame(number, fold, failure)
            return
        (failures := self.finalization.failures).append(failure.kind)
        if len(failures) < MAX_TRIES:
            self.note(f"{self.name}: finalizing #{number} is tried again after: {failure.reason}")
        elif set(failures) == {"diverged"}:  # training is seeded, so no later run would do better
            self.note(f"{self.name}: #{number} cannot win, because its final model diverged.")
            self.finalization = None
            self._blame(number, fold, replace(failure, reason=f"final model: {failure.reason}"))
        else:
            problem = (
                f"#{number} has won, but could not be finalized: {failure.reason}\n"
                "Nothing is lost. Once that is fixed, the same command finishes the sweep. "
                "Changed model code needs a new sweep, though."
            )
            self.end("failed", f"{problem}\n{failure.traceback}".strip())

    def _blame(self, number: int, fold: int, failure: jobs.Failure) -> None:
        self.writer.write_failure(number, fold, failure)
        self.first_failure = self.first_failure or failure
        first = [candidate.failure for candidate in self.state.candidates[:HOPELESS_AFTER]]
        if first == ["failed"] * HOPELESS_AFTER and not self.state.results:
            self._give_up(f"the first {HOPELESS_AFTER} candidates all failed")

    def _give_up(self, why: str) -> None:
        reasons = [candidate.reason for candidate in self.state.candidates if candidate.reason]
        if not self.state.candidates:
            why = self.accepts.refusal()
        trace = self.first_failure.traceback.strip() if self.first_failure else ""
        self.end("failed", "\n".join(filter(None, [": ".join([why, *reasons[:1]]), trace])))
