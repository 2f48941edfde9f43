"""Declares what the routes take and give. The OpenAPI description is made from it."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, TypeAdapter, ValidationError

from ..errors import InputError

MAX_BOXES = 300
MAX_HITS = 1000
_MAX_QUERY_CHARACTERS = 1000

_Place = Annotated[FiniteFloat, Field(ge=-1e9, le=1e9)]
_Side = Annotated[FiniteFloat, Field(gt=0, le=1e9)]
Box = tuple[_Place, _Place, _Side, _Side]

_BOX = "[x, y, width, height] in pixels"
_BOXES = f"a JSON list of up to {MAX_BOXES} boxes, each {_BOX}"
_NAMES = "a JSON list with a name or null for each box"
_JSON_PARAMETERS: dict[str, tuple[str, TypeAdapter[Any]]] = {
    "box": (f"a JSON list {_BOX}", TypeAdapter(Box)),
    "boxes": (_BOXES, TypeAdapter(Annotated[list[Box], Field(max_length=MAX_BOXES)])),
    "names": (_NAMES, TypeAdapter(list[str | None])),
}


class Parameters(BaseModel):
    """Is the base of the query strings. A misspelt parameter is refused."""

    model_config = ConfigDict(extra="forbid")

    def from_json(self, name: str) -> Any:
        """Return the value of a parameter that holds JSON, or None if it was not given."""
        text, (meaning, adapter) = getattr(self, name), _JSON_PARAMETERS[name]
        try:
            return None if text is None else adapter.validate_json(text, strict=True)
        except ValidationError as error:
            raise InputError(f"{name} must be {meaning}. {error.errors()[0]['msg']}.") from None


class DescribeParameters(Parameters):
    boxes: str | None = Field(None, description=f"To caption in place of the model's own: {_BOXES}")
    names: str | None = Field(None, description=f"What to caption the boxes as: {_NAMES}")


class PhotographParameters(Parameters):
    id: str = Field(description="A photograph of the album, as a hit names it")


class HitParameters(Parameters):
    top_k: int = Field(10, ge=1, le=MAX_HITS, description="The most hits to give")
    threshold: FiniteFloat | None = Field(None, description="The lowest score to give")


class SearchParameters(HitParameters):
    q: str = Field(max_length=_MAX_QUERY_CHARACTERS, description="A phrase")


class ExampleParameters(HitParameters):
    box: str | None = Field(None, description=f"{_BOX}, as JSON. By default the whole image.")


class AlbumExampleParameters(ExampleParameters, PhotographParameters):
    pass


class Region(BaseModel):
    bbox: tuple[float, float, float, float] = Field(description=f"{_BOX} of the upright image")
    score: float
    caption: str


class NamedRegion(Region):
    name: str | None = Field(None, description="Absent if the model has no names")


class Description(BaseModel):
    caption: str
    keywords: list[str]
    regions: list[NamedRegion]


class Hit(Region):
    file_name: str
    id: str = Field(description="Names the photograph to /preview and /similar")


class AlbumState(BaseModel):
    photographs: int
    left: int = Field(description="How many are not indexed yet, and so cannot be found")
    unreadable: int
    error: str | None = Field(description="Why the indexing has stopped, if it has failed")


class Health(BaseModel):
    status: str = "ok"
    queued: int = Field(description="The requests that have the model or wait for it")
    album: AlbumState | None


class Refusal(BaseModel):
    detail: str = Field(description="The cause")
