"""What `help(mcp_server)` shows: as much as fits on a page, and how to get the rest."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ..channel import query_sync

# Leaves room for the heading that `help` adds, so the page stays under 4,000 characters.
_PAGE_CHARS = 3750
_INSTRUCTIONS_CHARS = 1200
_TEMPLATES_CHARS = 600
_DESCRIPTION_CHARS = 70
_INDENT = 4
# More tools than this cannot fit on the page with their signatures, so those are not fetched.
_MOST_SIGNATURES = 100


def server_help(server: str) -> str:
    about = query_sync("describe_server", server=server)
    instructions, templates = about["instructions"] or "", _templates(about)
    signatures = []
    if len(about["tools"]) <= _MOST_SIGNATURES:
        tools = query_sync("tool_docs", server=server, detail="summary")
        signatures = ["\n".join(f"{it['signature']}\n    {it['description']}" for it in tools)]
        if _size(page := _page(instructions, *signatures, templates)) <= _PAGE_CHARS:
            return page
    instructions = _shortened(instructions, _INSTRUCTIONS_CHARS)
    templates, more = _shortened(templates, _TEMPLATES_CHARS), _ways_to_more(about)
    room = _PAGE_CHARS - _size(_page(instructions, ".", more, templates))
    for listing in (*signatures, *_short_listings(about["tools"])):
        if _size(listing) <= room:
            break
    return _page(instructions, _shortened(listing, room), more, templates)


def _short_listings(tools: list[dict[str, Any]]) -> Iterator[str]:
    """Yields ever shorter listings: tools with summaries, their names, their names' prefixes."""
    summaries = (" ".join(tool["description"].split()) for tool in tools)
    yield "\n".join(
        f"{tool['alias']}: {_shortened(summary, _DESCRIPTION_CHARS)}"
        for tool, summary in zip(tools, summaries, strict=True)
    )
    yield ", ".join(tool["alias"] for tool in tools)
    starts = Counter(tool["alias"].partition("_")[0] for tool in tools)
    groups = ", ".join(f"{start}* ({count})" for start, count in starts.most_common())
    yield f"The tools' names start with: {groups}"


def _ways_to_more(about: dict[str, Any]) -> str:
    proxy = f"mcp_{about['alias']}"
    return (
        f"This page is shortened. The server has {len(about['tools'])} tools.\n"
        '- `await runtime.search_tool_docs("what you need")` finds one, with its signature.\n'
        f"- `dir({proxy})` lists their names, and `help({proxy}.NAME)` explains one.\n"
        f"- `runtime.describe_server({about['name']!r})` has everything; filter before you print."
    )


def _templates(about: dict[str, Any]) -> str:
    lines = [
        f"{it.get('uriTemplate')}\n    {it.get('description') or it.get('name')}"
        for it in about["resource_templates"]
    ]
    heading = f"Resources, for `await runtime.read_resource({about['name']!r}, uri)`:"
    return "\n".join([heading, *lines]) if lines else ""


def _page(*sections: str) -> str:
    return "\n\n".join(filter(None, sections))


def _size(text: str) -> int:
    """The length of `text` as `help` prints it, with tabs expanded and each line indented."""
    return len(text.expandtabs()) + _INDENT * text.count("\n")


def _shortened(text: str, chars: int) -> str:
    if _size(text) <= chars:
        return text
    text = text[: max(chars - 1, 0)]
    while text and _size(text) >= chars:
        text = text[:-1]
    return text + "…"
