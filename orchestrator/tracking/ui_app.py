"""MLflow's server with other first-visit settings, as the plugin that `sweep ui` names.

A new browser profile would open every experiment on the pages for language models, beside a chat
panel that pushes a run's description out of sight. The UI keeps both choices in the browser.
"""

import json
from pathlib import Path

from flask import request
from mlflow.server import app as pages
from mlflow.server.fastapi_app import app

__all__ = ["app"]

_SETTINGS = {
    "mlflow.workflowType_v1": "machine_learning",
    "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": True,
}
_SCRIPT = f"""<script>
for (const [key, value] of Object.entries({json.dumps(_SETTINGS)}))
  if (localStorage.getItem(key) === null) localStorage.setItem(key, JSON.stringify(value));
</script>"""


@pages.before_request
def _index_with_settings() -> str | None:
    if request.path != "/":
        return None
    index = Path(str(pages.static_folder), "index.html").read_text(encoding="utf-8")
    return index.replace("<head>", f"<head>{_SCRIPT}", 1)
