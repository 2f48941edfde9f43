"""Defines the routes. A route's docstring is its text in the OpenAPI description."""

import io
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from PIL import Image

from ..data import read_image
from ..engine.inference.predictor import CaptionPredictor
from ..errors import DenseCapError, InputError
from . import schemas
from .album import Album
from .guard import Guard
from .page import build_page
from .worker import Worker

_PREVIEW_SIDE = 1024
_BYTES = {"schema": {"type": "string", "format": "binary"}}
_TAKES_AN_IMAGE = {"requestBody": {"required": True, "content": {"image/*": _BYTES}}}
_GIVES_HITS: dict[str, Any] = {"response_model": list[schemas.Hit]}
_GIVES_A_JPEG: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"image/jpeg": _BYTES}}},
}


def build_app(predictor: CaptionPredictor, album: Album | None, token: str = "") -> Guard:
    """Return the ASGI app. Searches and previews have their own queues, apart from the model's."""
    model, searches, previews = Worker(), Worker(), Worker()
    page, page_headers = build_page()

    @asynccontextmanager
    async def indexing(_: FastAPI) -> AsyncIterator[None]:
        if album:
            album.start(model)
        yield
        if album:
            await album.stop(model)

    app = FastAPI(
        title="densecap",
        description="Describes photographs, and searches an album of them.",
        lifespan=indexing,
        responses={status: {"model": schemas.Refusal} for status in ("4XX", "503")},
        exception_handlers={DenseCapError: _refuse, RequestValidationError: _refuse},
        docs_url=None,  # These two pages would load their scripts from another site.
        redoc_url=None,
    )

    @app.get("/", include_in_schema=False)
    async def show_page() -> Response:
        return Response(page, media_type="text/html", headers=page_headers)

    @app.get("/health", response_model=schemas.Health)
    async def health() -> Response:
        """Say that the server is up, and how far the album is indexed."""
        state = album.state if album else None
        return _json(schemas.Health(queued=model.queued, album=state).model_dump())

    @app.post("/describe", response_model=schemas.Description, openapi_extra=_TAKES_AN_IMAGE)
    async def describe(
        request: Request, given: Annotated[schemas.DescribeParameters, Query()]
    ) -> Response:
        """Give the sentence, keywords and regions of the image in the body."""
        options = {name: given.from_json(name) for name in ("boxes", "names")}
        return _json(await model.answer_upload(request, lambda x: predictor.describe(x, **options)))

    @app.post("/preview", openapi_extra=_TAKES_AN_IMAGE, **_GIVES_A_JPEG)
    async def preview_upload(request: Request) -> Response:
        """Give the image in the body as a small upright JPEG. X-Image-Size has its full size."""
        return await previews.answer_upload(request, _preview)

    app.include_router(_album_routes(album, model, searches, previews))
    return Guard(app, token)


def _album_routes(
    served: Album | None, model: Worker, searches: Worker, previews: Worker
) -> APIRouter:
    routes = APIRouter()

    def album() -> Album:
        if not served:
            raise HTTPException(404, "There is no album. Start the server with a folder of photos.")
        return served

    def as_reply(hits: list[dict[str, Any]], left: int) -> Response:
        return _json(album().with_ids(hits), headers={"X-Photographs-Left": str(left)})

    def find_phrase(given: schemas.SearchParameters) -> Response:
        index, left = album().index, album().state.left
        return as_reply(index.search(given.q, given.top_k, threshold=given.threshold), left)

    def find_similar(image: str | bytes, given: schemas.ExampleParameters) -> Response:
        box, index, left = given.from_json("box"), album().index, album().state.left
        return as_reply(index.similar(image, box, given.top_k, threshold=given.threshold), left)

    @routes.get("/search", **_GIVES_HITS)
    async def search(
        request: Request, given: Annotated[schemas.SearchParameters, Query()]
    ) -> Response:
        """Give the regions that best fit a phrase. X-Photographs-Left counts those not indexed."""
        return await searches.answer(request, lambda: find_phrase(given))

    @routes.get("/similar", **_GIVES_HITS)
    async def similar(
        request: Request, given: Annotated[schemas.AlbumExampleParameters, Query()]
    ) -> Response:
        """Give the regions most like a photograph of the album, or like a box in it."""
        return await model.answer(request, lambda: find_similar(album().path_of(given.id), given))

    @routes.post("/similar", openapi_extra=_TAKES_AN_IMAGE, **_GIVES_HITS)
    async def similar_to_upload(
        request: Request, given: Annotated[schemas.ExampleParameters, Query()]
    ) -> Response:
        """Give the regions most like the image in the body, or like a box in it."""
        return await model.answer_upload(request, lambda image: find_similar(image, given))

    @routes.get("/preview", **_GIVES_A_JPEG)
    async def preview(
        request: Request, given: Annotated[schemas.PhotographParameters, Query()]
    ) -> Response:
        """Give a photograph of the album as an upright JPEG, with none of its metadata."""
        return await previews.answer(request, lambda: _preview(album().path_of(given.id)))

    @routes.post("/refresh", response_model=schemas.AlbumState)
    async def refresh(request: Request) -> Response:
        """Look for new, changed and removed photographs, and start to index them."""
        await album().refresh(request, model)
        return _json(album().state.model_dump())

    return routes


def _preview(image: str | bytes) -> Response:
    picture, encoded = Image.fromarray(read_image(image)), io.BytesIO()
    headers = {"X-Image-Size": f"{picture.width}x{picture.height}"}
    picture.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
    picture.save(encoded, "JPEG", quality=85)
    return Response(encoded.getvalue(), media_type="image/jpeg", headers=headers)


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        causes = (f"{cause['loc'][-1]}: {cause['msg']}." for cause in error.errors())
        return _json({"detail": " ".join(causes)}, 400)
    if getattr(error, "reason", None) == "oversized_image":
        return _json({"detail": str(error)}, 413)
    return _json({"detail": str(error)}, 400 if isinstance(error, InputError) else 500)


def _json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Return JSON in ASCII, since a file's name may hold bytes that UTF-8 cannot encode."""
    return Response(json.dumps(value), status, headers, "application/json")
