"""Prints messages and draws figures for the notebooks, offline."""

from graphlib import TopologicalSorter
from importlib.resources import files

import matplotlib.pyplot as plt
from matplotlib import font_manager

# This font comes with langmem-rolling, and has Traditional Chinese as well as Latin.
font_manager.fontManager.addfont(files("rendercv_fonts") / "Noto Sans" / "NotoSansSC-Regular.ttf")


def show(messages, width=100):
    """Print each message on one line."""
    for message in messages:
        calls = [f"{call['name']}({call['args']})" for call in getattr(message, "tool_calls", [])]
        text = " ".join(" ".join([message.text, *calls]).split())
        print(f"{message.type:>6}  {text[:width]}{'…' if len(text) > width else ''}")


def plot_sizes(sent, whole, limit, xlabel):
    """Plot each window's tokens beside those of the uncompacted thread, and return the axes."""
    numbers = range(1, len(sent) + 1)
    axes = chart(xlabel=xlabel, ylabel="tokens")
    axes.plot(numbers, whole, color="grey", label="the whole thread, uncompacted")
    axes.plot(numbers, sent, marker=".", label="the window that the model was sent")
    axes.axhline(limit, color="firebrick", linestyle="--", label=f"max_tokens = {limit:,}")
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.legend(frameon=False, loc="upper left")
    return axes


def chart(height=3.4, **labels):
    """Return the axes of a new figure."""
    plt.rcParams["font.family"] = "Noto Sans SC"
    _, axes = plt.subplots(figsize=(9, height), layout="constrained")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set(**labels)
    return axes


def draw(compiled):
    """Draw a compiled graph that has no cycle. Dashed edges are conditional."""
    graph = compiled.get_graph()
    sources = {node: [e.source for e in graph.edges if e.target == node] for node in graph.nodes}
    order = list(TopologicalSorter(sources).static_order())
    axes = chart(1.7, xlim=(-0.4, len(order) - 0.6), ylim=(-0.5, 1.5))
    axes.set_axis_off()

    # A node that some edge bypasses is raised out of that edge's way.
    spans = [(order.index(edge.source), order.index(edge.target)) for edge in graph.edges]
    box = {"boxstyle": "round,pad=0.5", "facecolor": "#e3eefa", "edgecolor": "#1f6fb5"}
    boxes = {}
    for x, node in enumerate(order):
        y = int(any(first < x < last for first, last in spans))
        boxes[node] = axes.text(x, y, node, ha="center", va="center", bbox=box)
    for edge in graph.edges:
        ends = boxes[edge.source], boxes[edge.target]
        (x0, y0), (x1, y1) = (end.get_position() for end in ends)
        arrow = {"arrowstyle": "-|>", "color": "#555", "ls": "--" if edge.conditional else "-"}
        arrow |= {"patchA": ends[0].get_bbox_patch(), "patchB": ends[1].get_bbox_patch()}
        axes.annotate("", (x1, y1), (x0, y0), arrowprops=arrow)
        middle = (x0 + x1) / 2 - 0.05, (y0 + y1) / 2 + 0.08
        axes.text(*middle, edge.data or "", ha="right", va="bottom")
    plt.show()
