"""The commands that put a memory to work: demo, chat and mcp."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click

from langmem_rolling.cli import options
from langmem_rolling.cli.program import model_failures
from langmem_rolling.cli.terminal import say, warn


@click.command()
@click.option(
    "--model",
    metavar="PROVIDER:NAME",
    help="A real model to reply and to summarise, such as openai:gpt-6-luna.",
)
@click.option(
    "--language", type=click.Choice(["en", "zh"]), help="Play only this language's conversation."
)
def demo(model: str | None, language: str | None) -> None:
    """Watch a conversation outgrow its window, and an early detail come back.

    It needs no key and no network, and writes no file.
    """
    # Importing LangChain takes a second, which `--help` shouldn't wait for.
    from langmem_rolling.cli.demo import play

    play(model, language)


@click.command()
@click.option(
    "-m",
    "--model",
    metavar="PROVIDER:NAME",
    envvar="LANGMEM_ROLLING_MODEL",
    show_envvar=True,
    default="openai:gpt-6-luna",
    help="The model that answers, and that writes summaries and facts.",
)
@options.thread("The thread to start or continue.", default="chat")
@options.user("Who is speaking. Facts, and recall across threads, need one.")
@click.option("--system", metavar="TEXT", help="A system prompt.")
@click.option("--max-tokens", metavar="N", default=16_000, help="The limit on the window.")
@options.embeddings
@options.vector_store("An OpenAI vector store to upload to and recall from.")
@options.upload_format
@options.database
def chat(
    model: str,
    thread_id: str,
    user_id: str | None,
    system: str | None,
    database: str,
    vector_store: str | None,
    upload_format: Any,
    **settings: Any,
) -> None:
    """Talk to a model that remembers.

    Each line is one message. Ctrl-D or /exit ends the chat, and Ctrl-C stops a reply.
    From a pipe, only the replies are printed, and the first failure ends the command.
    """
    import asyncio

    from langchain.agents import create_agent
    from langchain.chat_models import init_chat_model

    from langmem_rolling import OpenAIVectorStore, RollingMemory

    try:
        chat_model = init_chat_model(model)
    except Exception as error:
        raise click.ClickException(f"Can't load the model {model!r}: {error}") from error
    store = None if vector_store is None else OpenAIVectorStore(vector_store, None, upload_format)
    memory = RollingMemory(chat_model, database=database, vector_store=store, **settings)
    click.get_current_context().with_resource(memory)
    agent = create_agent(chat_model, system_prompt=system, middleware=[memory.middleware()])
    config = {"configurable": {"thread_id": thread_id, "user_id": user_id}}
    # A sync stream waits for its worker thread, so Ctrl-C couldn't stop a model that hangs.
    loop = click.get_current_context().with_resource(asyncio.Runner())
    if not sys.stdin.isatty():
        for line in _messages(iter(sys.stdin)):
            loop.run(_reply(agent, line, config))
        return
    warn(f"Thread {thread_id!r}, with {model}. Ctrl-D or /exit ends the chat.")
    for line in _messages(_typed()):
        try:
            loop.run(_reply(agent, line, config))
        except click.ClickException as error:
            warn(f"Error: {error.message}")
        except KeyboardInterrupt:
            warn("Stopped.")


@click.command()
@options.user("Whose memory to serve.", required=True)
@click.option("--read-only", is_flag=True, help="Offer no tools that remember or forget.")
@options.embeddings
@options.database
def mcp(user_id: str, read_only: bool, embeddings: str | None, database: str) -> None:
    """Serve a user's memory to an MCP client.

    The client starts this command, and speaks to it on its standard input and output.
    """
    from langmem_rolling.archive import browsing as browse
    from langmem_rolling.identity.callers import check_id
    from langmem_rolling.integrations.mcp import MemoryServer

    check_id("--user", user_id)
    core = options.open_core(database, create=not read_only, embeddings=embeddings)
    if user_id not in browse.users(core, user_id):
        warn(
            f"The memory holds nothing of {user_id!r} yet. If it should, check --user, and give "
            f"--database as a full path: the client started this command in {os.getcwd()}."
        )
    MemoryServer(core, user_id, read_only=read_only).run()


def _messages(lines: Iterator[str]) -> Iterator[str]:
    for line in map(str.strip, lines):
        if line in ("/exit", "/quit"):
            return
        if line:
            yield line


def _typed() -> Iterator[str]:
    # Importing it gives `input` editing and history, where the platform has them.
    with suppress(ImportError):
        import readline  # noqa: F401
    try:
        while True:
            yield input("> ")
    except EOFError:
        say()


async def _reply(agent: Any, line: str, config: dict[str, Any]) -> None:
    from langchain_core.messages import AIMessage

    began = False
    try:
        with model_failures():
            async for chunk, _ in agent.astream({"messages": line}, config, stream_mode="messages"):
                if isinstance(chunk, AIMessage) and chunk.text:
                    began = True
                    say(chunk.text, end="")
    finally:
        if began:
            say("\n", end="")
