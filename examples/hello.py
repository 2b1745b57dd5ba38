"""Fetches a year of orders from an MCP server, and prints only the answer."""

import asyncio
from collections import Counter

months = await asyncio.gather(*(mcp_shop.list_orders(month=month) for month in range(1, 13)))
orders = [order for month in months for order in month.data]
revenue = Counter()
for order in orders:
    revenue[order["product"]] += order["total"]
product, total = revenue.most_common(1)[0]
print(f"{len(orders)} orders; the best seller is {product}, at {total} EUR")
