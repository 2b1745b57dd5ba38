"""A FastAPI application that checks whatever it is sent. Argument: its port."""

import sys
from typing import Annotated

import uvicorn
from fastapi import (
    Cookie,
    Depends,
    FastAPI,
    Form,
    Header,
    HTTPException,
    Query,
    Response,
    UploadFile,
)
from pydantic import BaseModel


def authorize(x_api_key: Annotated[str, Header()]):
    if x_api_key != "key-12345678":
        raise HTTPException(401)


app = FastAPI(dependencies=[Depends(authorize)], generate_unique_id_function=lambda it: it.name)


class Item(BaseModel):
    name: str
    price: float | None = None
    parts: list["Item"] = []


@app.get("/items/{item_id}/{rest:path}")
def read_item(
    item_id: int,
    rest: str,
    x_trace: Annotated[str, Header()],
    tags: Annotated[list[str] | None, Query()] = None,
    start: Annotated[bool, Query(alias="from")] = False,
    theme: Annotated[str | None, Cookie()] = None,
):
    return [item_id, rest, x_trace, tags, start, theme]


@app.post("/items", status_code=201)
def add_item(item: Item, response: Response) -> Item:
    response.headers["X-Total"] = "7"
    return item


@app.put("/sum")
def total(numbers: list[int]) -> int:
    return sum(numbers)


@app.post("/login")
def log_in(user: Annotated[str, Form()], scopes: Annotated[list[str], Form()]):
    return [user, scopes]


@app.post("/files")
async def upload(
    note: Annotated[str, Form()], files: list[UploadFile], cover: UploadFile | None = None
):
    parts = [it for it in [*files, cover] if it]
    return [note, *[[it.filename, it.content_type, (await it.read()).hex()] for it in parts]]


@app.get("/archive", response_class=Response)
def download():
    return Response(bytes(range(256)), media_type="application/zip")


@app.delete("/items/{item_id}", status_code=204)
def remove_item(item_id: int):
    if item_id != 1:
        raise HTTPException(404, "no such item")


@app.post("/crash")
def crash():
    raise RuntimeError


uvicorn.run(app, port=int(sys.argv[1]))
