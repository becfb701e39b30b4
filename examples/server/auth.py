"""Who is calling. Put your own sign-in in the place of `USERS` before anyone else can connect."""

from agent_memory import memory
from langgraph_sdk import Auth

from langmem_rolling import OwnershipError

USERS = {"Bearer alice-token": "alice", "Bearer bob-token": "bob"}

auth = Auth()


@auth.authenticate
async def authenticate(authorization: str | None) -> str:
    """The id returned here is the memory's user, whatever `user_id` a client sends."""
    if authorization not in USERS:
        raise Auth.exceptions.HTTPException(401, "Unknown token")
    return USERS[authorization]


@auth.on
async def own_resources(ctx: Auth.types.AuthContext, value: dict) -> dict:
    """The server keeps its own copy of each thread's state, which the memory can't guard."""
    if ctx.action in ("create", "create_run") and (thread_id := value.get("thread_id")):
        # The memory may hold threads that the server doesn't, such as imported ones. Whoever
        # created one of their ids here could erase it, by deleting the thread again.
        try:
            await memory.atranscript(thread_id, user_id=ctx.user.identity, limit=1)
        except OwnershipError:
            raise Auth.exceptions.HTTPException(403, "That thread id is taken") from None
    owner = {"owner": ctx.user.identity}
    value.setdefault("metadata", {}).update(owner)
    return owner


@auth.on.assistants
async def shared_assistants(ctx: Auth.types.AuthContext, value: dict) -> bool:
    """The graphs' own assistants have no owner. Everyone may list them, and nobody change them."""
    return ctx.action in ("read", "search")


@auth.on.store
async def own_namespaces(ctx: Auth.types.AuthContext, value: dict) -> bool:
    """Requests to /store are made outside any run, so this alone keeps users apart there."""
    return tuple(value.get("namespace") or ())[:1] == (ctx.user.identity,)
