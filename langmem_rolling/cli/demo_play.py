"""Plays the demo's scenes in order, after saying what is scripted in them."""

from langmem_rolling.cli.demo_chat import load_scripts, run_chat, show_recall, show_rolling
from langmem_rolling.cli.demo_output import say_wrapped
from langmem_rolling.cli.demo_tool_loop import run_tool_loop, show_tool_loop
from langmem_rolling.messages.providers.models import resolve_model

_SCRIPTED = (
    "The model is scripted, so this shows what a model is sent, and not how well one answers. "
    "The agent and its memory are real. Summaries here are made of picked sentences. "
    "For a real model in the chats, add --model."
)
_WITH_MODEL = (
    "The user's lines are scripted. In the chats, replies and summaries are by {name}. "
    "The tool loop's model is always scripted."
)


def play(model_name: str | None, language: str | None) -> None:
    """Play the chat in each language or in `language`, and then the tool loop."""
    model = resolve_model(model_name)
    say_wrapped(_SCRIPTED if model is None else _WITH_MODEL.format(name=model_name))
    scripts = load_scripts()
    for number, script in enumerate([scripts[language]] if language else scripts.values()):
        chat = run_chat(script, model)
        if number == 0:
            show_rolling(chat)
        show_recall(chat)
    # The tool loop has no translation.
    if language in (None, "en"):
        show_tool_loop(run_tool_loop())
