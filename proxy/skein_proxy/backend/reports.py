"""What the backends report about their models. Part of the contract: the field names live here."""

from typing import Annotated

from pydantic import AliasPath, BaseModel, BeforeValidator, ConfigDict, Field, OnErrorOmit

from skein_proxy.backend.contract import OWNERS, WINDOW_FIELD, Product, positive_int

Limit = Annotated[int | None, BeforeValidator(positive_int)]


class _Report(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class ListedModel(_Report):
    id: str
    owned_by: object = None
    aliases: list[str] | None = None
    swap_aliases: list[str] | None = Field(
        None, validation_alias=AliasPath("meta", "llamaswap", "aliases")
    )
    default: object = None
    window: Limit = Field(None, validation_alias=AliasPath("meta", WINDOW_FIELD))
    file_size: Limit = Field(None, validation_alias=AliasPath("meta", "size"))
    # Only llama-skein's is the configured size. A router's is the training length.
    context_length: Limit = None
    state: object = None
    status: object = Field(None, validation_alias=AliasPath("status", "value"))

    @property
    def running(self) -> bool:
        return self.state == "ready" or self.status in ("loaded", "sleeping")

    def answers_to(self, name: str) -> bool:
        return name in (*(self.aliases or ()), *(self.swap_aliases or ())) or (
            not name and self.default is True
        )


class ModelList(_Report):
    data: list[OnErrorOmit[ListedModel]]

    @property
    def product(self) -> Product:
        product = (
            OWNERS.get(str(self.data[0].owned_by), Product.OTHER) if self.data else Product.OTHER
        )
        return Product.ROUTER if product is Product.SERVER and self.data[0].status else product

    def find(self, name: str) -> ListedModel | None:
        if self.product is Product.SERVER:
            return self.data[0]  # it answers to any name
        by_id = next((model for model in self.data if model.id == name), None)
        return by_id or next((model for model in self.data if model.answers_to(name)), None)


class Props(_Report):
    window: Limit = Field(
        None, validation_alias=AliasPath("default_generation_settings", WINDOW_FIELD)
    )
    is_sleeping: bool = False


class Fit(_Report):
    model: str = ""
    max_safe_ctx: Limit = None


class FitList(_Report):
    models: list[OnErrorOmit[Fit]]


class RunningModel(_Report):
    model: str
    state: str


class RunningList(_Report):
    running: list[OnErrorOmit[RunningModel]]

    def has(self, model: str) -> bool:
        return any(entry.model == model and entry.state == "ready" for entry in self.running)


class Rendered(_Report):
    prompt: str
