"""Joins a large CSV in a granted folder with a server's data, and delivers a sheet and a chart.

Needs the README's `files` server, `mcp-bridge folders add /srv/sales`, and
`mcp-bridge packages add pandas openpyxl matplotlib`.
"""

import matplotlib.pyplot as plt
import pandas as pd

prices = pd.DataFrame((await mcp_files.read_text_file(path="/srv/shop/products.json")).json())
chunks = pd.read_csv("/srv/sales/2026.csv", usecols=["sku", "quantity"], chunksize=500_000)
sold = pd.concat(chunk.groupby("sku").quantity.sum() for chunk in chunks).groupby("sku").sum()
report = prices.join(sold, on="sku").assign(revenue=lambda row: row.price * row.quantity)
report.to_excel("report.xlsx", index=False)
report.plot.bar(x="name", y="revenue")
plt.savefig("revenue.png")
print(report.revenue.sum(), deliver("report.xlsx"), deliver("revenue.png"))
