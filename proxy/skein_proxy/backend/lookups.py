"""Asking the backend for a model's limits, by routes that never load, swap or wake it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from skein_proxy.backend import contract
from skein_proxy.backend.client import Backend, Credentials, Unreachable
from skein_proxy.backend.contract import Product
from skein_proxy.backend.reports import Fit, FitList, ListedModel, ModelList, Props, RunningList
from skein_proxy.window.limits import Limits, Source

R = TypeVar("R", bound=BaseModel)


class LookUpFailed(Exception):
    """No answer, which is not the same as an answer without a figure."""

    def __init__(self, cause: str, timed_out: bool = False) -> None:
        super().__init__(cause)
        self.timed_out = timed_out


@dataclass(frozen=True, slots=True)
class Target:
    """Which of the backend's models a name stands for."""

    product: Product
    id: str | None = None  # None for a name that the backend does not list
    running: bool = False
    file_size: int | None = None


class LookUp:
    """One round of questions. Figures go into `Limits` as they arrive, so a slow route holds up no other."""

    def __init__(self, backend: Backend, credentials: Credentials, seconds: float) -> None:
        self._backend = backend
        self._credentials = credentials
        self._seconds = seconds

    async def get(self, path: str, shape: type[R]) -> R | None:
        """None means that the backend answered, and has no such report."""
        route = path.partition("?")[0]
        try:
            async with asyncio.timeout(self._seconds):
                status, body = await self._backend.call("GET", path, self._credentials)
        except TimeoutError:
            raise LookUpFailed(
                f"{route} did not answer within {self._seconds:g} s", timed_out=True
            ) from None
        except Unreachable as error:
            raise LookUpFailed(str(error)) from None
        if status in (401, 403, 408, 429) or status >= 500:
            raise LookUpFailed(f"{route} answered {status}")
        try:
            return shape.model_validate_json(body) if status == 200 else None
        except ValidationError:
            return None

    async def model_list(self) -> ModelList:
        return await self.get(contract.MODELS, ModelList) or ModelList(data=[])

    async def model(
        self,
        name: str,
        limits: Limits,
        found: Callable[[Target], None],
        listing: ModelList,
        fits: Awaitable[FitList | None] | None = None,
    ) -> None:
        """`fits` is the report on all models, for a caller that goes through the whole list."""
        product, listed = listing.product, listing.find(name)
        fit = None
        if product is Product.SKEIN and not listed and contract.fits_in_path(name):
            # Its aliases are not listed, but the fit report gives the real id.
            fit = await self.get(contract.fit_path(name), Fit)
            listed = listing.find(fit.model) if fit and fit.model else None
        if listed is None or (
            product in contract.FRONT_ENDS and not contract.fits_in_path(listed.id)
        ):
            target = Target(product, running=product is Product.OTHER)
        else:
            target = Target(
                product, listed.id, await self._is_running(product, listed), listed.file_size
            )
        found(target)
        if not target.running:
            limits.saw_stopped()
        limits.saw_configured(
            listed.context_length if listed and product is Product.SKEIN else None, time.monotonic()
        )
        if listed and listed.window:
            limits.saw_window(listed.window, Source.MODEL_LIST, time.monotonic())
        await _all(
            self._guard(target, limits, fit, fits),
            *(
                [self._window(target, limits)]
                if target.running and not (listed and listed.window)
                else []
            ),
        )

    async def running_model(self, target: Target, limits: Limits) -> None:
        """The short form, for a model behind a front end that has just counted a prompt."""
        await _all(self._guard(target, limits), self._window(target, limits))

    async def is_awake(self, target: Target) -> bool:
        if target.product in contract.FRONT_ENDS or not target.running:
            return target.running
        props = await self.get(_props_path(target), Props)
        return bool(props and not props.is_sleeping)

    async def _is_running(self, product: Product, listed: ListedModel) -> bool:
        if product is Product.SWAP:
            running = await self.get(contract.RUNNING, RunningList)
            return bool(running and running.has(listed.id))
        return listed.running or product in (Product.SERVER, Product.OTHER)

    async def _window(self, target: Target, limits: Limits) -> None:
        props = await self.get(_props_path(target), Props)
        if props and props.window:
            limits.saw_window(props.window, Source.PROPS, time.monotonic())
        elif limits.window and limits.window.source is not Source.REFUSAL:
            limits.saw_window(None, Source.PROPS, time.monotonic())

    async def _guard(
        self,
        target: Target,
        limits: Limits,
        fit: Fit | None = None,
        fits: Awaitable[FitList | None] | None = None,
    ) -> None:
        if target.product is Product.SKEIN and target.id:
            if fits is not None and (report := await fits):
                fit = next((each for each in report.models if each.model == target.id), None)
            fit = fit or await self.get(contract.fit_path(target.id), Fit)
        limits.saw_fit(fit.max_safe_ctx if fit else None, time.monotonic())


def _props_path(target: Target) -> str:
    if target.id and target.product in contract.FRONT_ENDS:
        return contract.upstream_path(target.id, contract.PROPS)
    if target.id and target.product is Product.ROUTER:
        return contract.router_props_path(target.id)
    return contract.PROPS


async def _all(*questions: Awaitable[None]) -> None:
    """Lets every question finish before the first failure is raised."""
    for outcome in await asyncio.gather(*questions, return_exceptions=True):
        if outcome:
            raise outcome
