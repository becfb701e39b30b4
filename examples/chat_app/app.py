"""A chat application's backend. Everything that it keeps is in the memory.

pip install fastapi uvicorn
python examples/chat_app/app.py                              # a scripted model, with no key
python examples/chat_app/app.py --model openai:gpt-6-luna    # a real one
"""

import argparse
import io
import json
import logging
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any, Literal

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from pydantic import BaseModel, Field
from scripted import ScriptedModel

from langmem_rolling import InvalidInputError, OwnershipError, RollingMemory

PAGE = 20


def current_user() -> str:
    """REAL AUTHENTICATION GOES HERE: check the request's session or token, and return its user.

    Every route takes its user from this function, and never from what the client sends.
    """
    return "demo"


User = Annotated[str, Depends(current_user)]


class Message(BaseModel):
    id: str = Field(min_length=1, max_length=200)
    role: Literal["user", "assistant"]
    content: str = Field(min_length=1, max_length=100_000)


class Turn(BaseModel):
    """One new message. With the id of an old one it edits that, or regenerates its reply.

    Nothing is kept of an incognito chat, so there the page sends all of it each time.
    """

    messages: list[Message] = Field(min_length=1, max_length=1_000)
    incognito: bool = False
    replaces: bool = False
    timezone: str = "UTC"


class FactChange(BaseModel):
    """Only what has changed, so that a stale tab can't undo another's edit."""

    text: str | None = None
    pinned: bool | None = None
    field: str | None = None


class Profile(BaseModel):
    name: str | None = Field(None, description="What the user likes to be called")
    city: str | None = Field(None, description="Where they live")
    work: str | None = Field(None, description="What they do for a living")


def make_app(memory: RollingMemory, model: BaseChatModel | str) -> FastAPI:
    # With no checkpointer, the memory is the only place that holds a conversation.
    agent = create_agent(model, tools=memory.tools(), middleware=[memory.middleware()])
    app = FastAPI(title="Chat", docs_url=None, redoc_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])

    @app.exception_handler(InvalidInputError)
    @app.exception_handler(RequestValidationError)
    def bad_request(request: Request, error: Exception) -> Response:
        # The error's own words are for the developer.
        logging.info("A request was refused: %s", type(error).__name__)
        return JSONResponse({"detail": "That can't be saved. It may be empty, or too long."}, 400)

    @app.exception_handler(OwnershipError)
    def not_yours(request: Request, error: Exception) -> Response:
        return JSONResponse({"detail": "There is no such chat."}, 404)

    @app.get("/api/threads")
    async def threads(
        user: User, limit: Annotated[int, Query(ge=1)] = PAGE, before: str | None = None
    ) -> dict[str, Any]:
        page = await memory.athreads(user, limit=limit, before=before)
        return {"items": page, "next": page[-1].cursor if len(page) == limit else None}

    @app.get("/api/threads/{thread_id}")
    async def messages(user: User, thread_id: str, before: str | None = None) -> dict[str, Any]:
        page = await memory.atranscript(thread_id, user_id=user, limit=PAGE, before=before)
        items = []
        for entry in page:
            said = entry.message
            item = {"id": said.id or entry.ref, "ref": entry.ref, "content": said.text}
            if said.type == "human":
                items.append(item | {"role": "user"})
            elif said.type == "ai" and said.text:
                given = await memory.aexplain(thread_id, entry.ref, user_id=user)
                items.append(item | {"role": "assistant", "given": given and given.to_dict()})
        return {"items": items, "next": page[0].ref if len(page) == PAGE else None}

    @app.post("/api/threads/{thread_id}")
    async def send(user: User, thread_id: str, turn: Turn) -> Response:
        # Another user's thread is refused here, while the status can still be set.
        await memory.atranscript(thread_id, user_id=user, limit=1)
        earlier = await memory.ahistory(thread_id) if turn.replaces and not turn.incognito else []
        mode = "off" if turn.incognito else "on"
        where = {"thread_id": thread_id, "user_id": user, "timezone": turn.timezone}

        async def lines() -> AsyncIterator[str]:
            run = agent.astream(
                {"messages": [message.model_dump() for message in turn.messages]},
                {"configurable": where | {"memory_mode": mode}},
                stream_mode=["messages", "custom"],
            )
            try:
                async for event in events_of(run):
                    yield json.dumps(event) + "\n"
            except Exception as error:
                logging.error("A reply failed: %r", error)
                if earlier:
                    # The archive keeps every branch. Handing in the old one goes back to it.
                    await memory.aprepare(earlier, thread_id=thread_id)
                yield json.dumps({"error": "The reply failed."}) + "\n"

        return StreamingResponse(lines(), media_type="application/x-ndjson")

    @app.delete("/api/threads/{thread_id}")
    async def delete_thread(user: User, thread_id: str) -> None:
        await memory.aforget(user_id=user, thread_id=thread_id)

    @app.get("/api/facts")
    async def facts(user: User) -> dict[str, Any]:
        known = await memory.afacts(user)
        return {
            "profile": await memory.aprofile(user),
            "facts": [
                {"id": f.id, "text": f.text, "pinned": f.pinned, "field": f.field} for f in known
            ],
        }

    @app.post("/api/facts")
    async def add_fact(user: User, new: FactChange) -> None:
        await memory.aremember(new.text or "", user_id=user, field=new.field)

    @app.patch("/api/facts/{fact_id}")
    async def change_fact(user: User, fact_id: str, change: FactChange) -> None:
        old = next((fact for fact in await memory.afacts(user) if fact.id == fact_id), None)
        if old is None:
            raise HTTPException(409, "That has been changed elsewhere. Here is how it stands now.")
        pinned = old.pinned if change.pinned is None else change.pinned
        await memory.aremember(
            change.text or old.text, user_id=user, replaces=old.id, pinned=pinned
        )

    @app.delete("/api/facts/{fact_id}")
    async def delete_fact(user: User, fact_id: str) -> None:
        await memory.aforget(user_id=user, fact_id=fact_id)

    @app.get("/api/account")
    async def download(user: User) -> Response:
        data = await memory.aexport(io.BytesIO(), user_id=user, format="jsonl")
        return Response(data.getvalue(), media_type="application/jsonl")

    @app.delete("/api/account")
    async def delete_account(user: User) -> None:
        await memory.aforget(user_id=user)

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app


async def events_of(run: AsyncIterator[Any]) -> AsyncIterator[dict[str, Any]]:
    """Turn an agent's stream into what the page reads: citations, then the reply's words."""
    async for mode, data in run:
        if mode == "custom" and data["type"] == "langmem_rolling.recall":
            yield {"given": data}
        elif mode == "messages" and data[1]["langgraph_node"] == "model":
            yield {"text": data[0].text}


def main() -> None:
    parser = argparse.ArgumentParser(description="A chat application, on this machine only.")
    parser.add_argument("--model", help='such as "openai:gpt-6-luna"; by default a scripted one')
    parser.add_argument("--database", default="chat.db", help="a path or a postgresql:// URL")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    with RollingMemory(
        options.model, database=options.database, profile=Profile, background=True
    ) as memory:
        app = make_app(memory, options.model or ScriptedModel())
        uvicorn.run(app, host="127.0.0.1", port=options.port)


if __name__ == "__main__":
    main()
