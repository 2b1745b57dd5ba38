"""Charts this repository's code by folder. It needs the filesystem server, configured as `files`,
and `mcp-bridge packages add pandas matplotlib`."""

import pandas as pd

root = (await mcp_files.list_allowed_directories()).text.splitlines()[-1]
found = await mcp_files.search_files(
    path=root, pattern="{src,guest,tests}/**/*.{rs,py}", excludePatterns=["target", ".ci", ".git"]
)
paths = found.text.splitlines()
sources = await asyncio.gather(*(mcp_files.read_text_file(path=path) for path in paths))

files = pd.DataFrame({"path": paths, "lines": [source.text.count("\n") for source in sources]})
files["folder"] = files.path.str.removeprefix(root + "/").str.extract(r"^(src/\w+(?=/)|\w+)")
lines = files.groupby("folder").lines.sum().sort_values()
display(lines.plot.barh(title="Lines of code by folder", xlabel="lines", ylabel=""))
print(f"{len(files)} files, {lines.sum()} lines")
