"""Addresses of pages in MLflow's UI, from its root."""

# Without this, a new browser profile opens an experiment on the pages for language models.
_MODE = "workflowType=machine_learning"

HOME = f"#/experiments?{_MODE}"


def run_page(experiment: str, run: str, tab: str = "") -> str:
    return f"#/experiments/{experiment}/runs/{run}{tab and '/'}{tab}?{_MODE}"


def model_page(experiment: str, model: str) -> str:
    return f"#/experiments/{experiment}/models/{model}?{_MODE}"


def saved_view(experiment: str, key: str, charts: bool = False) -> str:
    shown = "CHART" if charts else "TABLE"
    return (
        f"#/experiments/{experiment}/runs?viewStateShareKey={key}&compareRunsMode={shown}&{_MODE}"
    )
