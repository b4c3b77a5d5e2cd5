"""The dashboard's page."""

from typing import Any

from dfunnel.pages.charts import entropy_chart
from dfunnel.pages.page import render


def live_page(progress: Any) -> str:
    return render("live.html", progress=progress, curve=entropy_chart(progress.entropies))
