"""The long-lived parts that all requests share."""

import pickle

from structlog.typing import FilteringBoundLogger

from skein_proxy import process
from skein_proxy.apis.skimmer import Skimmer
from skein_proxy.backend.client import Backend
from skein_proxy.backend.shrink import Shrinker
from skein_proxy.backend.windows import Windows
from skein_proxy.fit.fitting import Fitter
from skein_proxy.settings import Settings
from skein_proxy.status.activity import Activity


class Services:
    def __init__(self, settings: Settings, log: FilteringBoundLogger) -> None:
        self.settings = settings
        self.activity = Activity(log)
        self.backend = Backend(settings.backend)
        self.windows = Windows(self.backend, settings, self.activity)
        self.fitter = Fitter(self.backend, self.windows)
        self.shrinker = Shrinker(self.backend, self.windows)
        self.skimmer = Skimmer()

    def repack(self) -> None:
        """Replace what requests have left behind with a copy. No request may be open."""
        activity, knowledge = self.activity, self.fitter.knowledge
        packed = pickle.dumps(
            (self.skimmer, activity.recent, knowledge.memory, knowledge.templates)
        )
        del self.skimmer, activity.recent, knowledge.memory, knowledge.templates
        process.release_free_pages()  # or the copy would fill the gaps between the originals
        self.skimmer, activity.recent, knowledge.memory, knowledge.templates = pickle.loads(packed)

    async def close(self) -> None:
        self.activity.catch_up()
        await self.windows.close()
        await self.backend.close()
