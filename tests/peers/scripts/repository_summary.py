"""Joins the filesystem server's view of a repository with the git server's log."""

import asyncio
import re

listing = await mcp_files.list_directory(path=REPOSITORY)
names = sorted(re.findall(r"^\[FILE\] (.+\.md)$", listing.text, re.MULTILINE))
pages, log = await asyncio.gather(
    asyncio.gather(*(mcp_files.read_text_file(path=f"{REPOSITORY}/{name}") for name in names)),
    mcp_git.git_log(repo_path=REPOSITORY, max_count=1),
)
commit = re.search(r"[0-9a-f]{40}", log.text)[0]
lines = sum(page.text.count("\n") for page in pages)
print(f"{len(names)} pages, {lines} lines, at {commit}")
