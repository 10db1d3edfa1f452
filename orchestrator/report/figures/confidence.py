"""Calibration, and coverage and leakage against a confidence threshold."""

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from orchestrator.report.figures import canvas
from orchestrator.report.predictions import Predictions, Reliability
from orchestrator.report.stats.inference import wilson_interval
from orchestrator.report.stats.threshold import coverage_curve

_POINTS = 400


def calibration(bins: Reliability, multilabel: bool, bars: bool) -> Figure:
    figure, axes = canvas.panel((2.2, 2.2))
    axes.plot([0, 1], [0, 1], ":", color=canvas.GREY, linewidth=1)
    if bars:
        successes = np.rint(bins.observed * bins.counts).astype(int)
        low, high = np.array([*map(wilson_interval, successes.tolist(), bins.counts.tolist())]).T
        axes.vlines(bins.predicted, low, high, color=canvas.BLUE, linewidth=1, alpha=0.5)
    axes.plot(bins.predicted, bins.observed, "o-", color=canvas.BLUE, markersize=4)
    axes.set_xlabel("Probability of a class" if multilabel else "Confidence")
    axes.set_ylabel("Share that has it" if multilabel else "Share that is right")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
    return figure


def coverage(predictions: Predictions, chosen: float | None, limit: float | None) -> Figure:
    confidence = predictions.confidence
    thresholds = np.unique(np.quantile(confidence, np.linspace(0, 1, _POINTS), method="lower"))
    covered, leakage = coverage_curve(confidence, predictions.wrong, thresholds)

    figure, (shares, trade_off) = canvas.panels(2, (2.6, 2.2))
    shares.step(thresholds, covered, color=canvas.BLUE, label="coverage")
    shares.step(thresholds, 1 - covered, color=canvas.ORANGE, label="overkill")
    shares.step(thresholds, leakage, color=canvas.RED, label="leakage")
    shares.set(xlabel="Confidence threshold", ylabel="Share of images")
    shares.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.2)
    trade_off.plot(covered, leakage, color=canvas.RED)
    top = max(leakage.max(), limit or 0, 0.01)
    trade_off.set(
        xlabel="Coverage", ylabel="Leakage", xlim=(0, 1.02), ylim=(-0.04 * top, 1.08 * top)
    )
    if limit is not None:
        trade_off.axhline(limit, linestyle=":", color=canvas.GREY)
    if chosen is not None:
        shares.axvline(chosen, linestyle=":", color="black")
        trade_off.plot(*predictions.at_threshold(chosen), "o", color="black")
    for axis in (shares.yaxis, trade_off.xaxis, trade_off.yaxis):
        canvas.score_ticks(axis, "accuracy")
    return figure
