"""The README's report as a workflow, which `docs/workflows.md` adds, schedules and shares."""

from datetime import date

import matplotlib.pyplot as plt
import pandas as pd


async def main(month: str | None = None, top: int = 10) -> str:
    """The month's sales, as a spreadsheet and a chart."""
    month = month or f"{date.today():%Y-%m}"
    prices = pd.DataFrame((await mcp_files.read_text_file(path="/srv/shop/products.json")).json())
    sales = pd.read_csv("/srv/sales/2026.csv", usecols=["date", "sku", "quantity"])
    sold = sales[sales.date.str.startswith(month)].groupby("sku").quantity.sum()
    report = prices.join(sold, on="sku").assign(revenue=lambda row: row.price * row.quantity)
    report.to_excel("report.xlsx", index=False)
    report.nlargest(top, "revenue").plot.bar(x="name", y="revenue")
    plt.savefig("revenue.png")
    deliver("report.xlsx", f"sales-{month}.xlsx")
    deliver("revenue.png", f"sales-{month}.png")
    return f"Revenue in {month}: {report.revenue.sum():.0f}"
