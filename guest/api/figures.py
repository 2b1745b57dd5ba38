"""Makes `plt.show()` send the open figures to the client and close them.

Closing lets the next plot start afresh. But a `plt.savefig()` that follows would then get a new,
blank figure from pyplot, so that call is patched to save the figure that was just shown.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from .images import display_or_warn


class _State:
    # The figure that was shown last. It is forgotten when code starts, clears or closes a figure.
    shown: Any = None
    has_shown_any = False


def _is_blank(figure: Any) -> bool:
    return bool(figure.get_children() == [figure.patch])


def _has_only_empty_axes(figure: Any) -> bool:
    drawn = (axes.has_data() or axes.texts or axes.tables or axes.artists for axes in figure.axes)
    return not any(drawn) and set(figure.get_children()) <= {figure.patch, *figure.axes}


def show_in_the_reply(backend_bases: Any) -> None:
    """Patches how every backend shows a figure.

    A backend of our own would not do, since scripts often replace it with `matplotlib.use("Agg")`.
    """

    def show(manager: Any) -> None:
        figure = manager.canvas.figure
        # Do not show the blank figure that a `plt.savefig()` after the last `plt.show()` left open.
        is_leftover = _State.has_shown_any and _is_blank(figure)
        if not is_leftover:
            _State.has_shown_any = False
            display_or_warn(figure)
            _State.shown, _State.has_shown_any = figure, True
        backend_bases.Gcf.destroy(manager)

    backend_bases.FigureManagerBase.show = show


def save_what_was_shown(pyplot: Any) -> None:
    current_figure, save = pyplot.gcf, pyplot.Figure.savefig

    @functools.wraps(current_figure)
    def gcf() -> Any:
        shown = _State.shown
        figure = current_figure()
        # If no figure is open, `gcf` makes one. That is not the start of a new plot, so keep
        # remembering the shown figure.
        _State.shown = shown
        return figure

    @functools.wraps(save)
    def savefig(figure: Any, *arguments: Any, **options: Any) -> Any:
        if _State.shown is not None and _is_blank(figure):
            figure = _State.shown
        elif _State.has_shown_any and _has_only_empty_axes(figure):
            print(
                "Warning: the saved figure is empty. plt.show() closes the figures that it shows, "
                "so finish and save a chart before showing it.",
                file=sys.stderr,
            )
        return save(figure, *arguments, **options)

    pyplot.gcf, pyplot.Figure.savefig = gcf, savefig
    for name in ("figure", "clf", "close"):
        setattr(pyplot, name, _forgetting_what_was_shown(getattr(pyplot, name)))


def _forgetting_what_was_shown(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        _State.shown = None
        return function(*arguments, **options)

    return wrapper
