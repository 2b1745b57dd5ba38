// Headless Chromium for the console's tests. Each line on stdin is the JSON of a function's body,
// and each line on stdout is what that returned or threw.
const readline = require("node:readline");
const axe = require("axe-core");
const { chromium } = require("playwright-core");

const AsyncFunction = (async () => {}).constructor;
const QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"];

// On a narrow screen, only a link inside a sentence may be too small for a finger.
function smallTargets() {
  const targets = "button, select, summary, label.tick, input:not([type=checkbox]), a:not(p:not(.chips) a, .skip)";
  const isSmall = ({ width, height }) => innerWidth <= 860 && width > 0 && Math.min(width, height) < 43.5;
  const small = [...document.querySelectorAll(targets)].filter((it) => isSmall(it.getBoundingClientRect()));
  return small.slice(0, 3).map((it) => `too small: ${it.outerHTML}`);
}

async function main([executablePath]) {
  const browser = await chromium.launch({ executablePath, args: QUIET });
  const context = await browser.newContext({ viewport: { width: 1200, height: 760 }, locale: "en-GB" });
  const page = await context.newPage();
  page.setDefaultTimeout(45_000);
  const hosts = new Set();
  page.on("request", (request) => hosts.add(new URL(request.url()).host));
  const tools = {
    page,
    hosts,
    sees: (text) => page.getByText(text).first().waitFor(),
    follow: (name) => page.getByRole("link", { name }).first().click(),
    press: (name) => page.getByRole("button", { name }).click(),
    rows: (count) => page.waitForFunction((n) => document.querySelectorAll("tbody tr").length === n, count),
    gone: (text) => page.getByText(text).first().waitFor({ state: "hidden" }),
    // An address without the visit's path leads there by a script.
    async visit(address) {
      await page.goto(address);
      await page.waitForFunction(() => document.body && (!document.body.dataset.next || !localStorage.length));
      await page.waitForLoadState();
    },
    async faults() {
      await page.evaluate(axe.source);
      const { violations } = await page.evaluate(() => axe.run());
      const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
      const overflows = await page.evaluate(() => document.documentElement.scrollWidth > innerWidth);
      const small = await page.evaluate(smallTargets);
      return [...serious.map(({ id, nodes }) => `${id}: ${nodes[0].html}`), ...(overflows ? ["too wide"] : []), ...small];
    },
  };
  for await (const line of readline.createInterface({ input: process.stdin })) {
    try {
      const value = await new AsyncFunction(...Object.keys(tools), JSON.parse(line))(...Object.values(tools));
      console.log(JSON.stringify({ value }));
    } catch (error) {
      console.log(JSON.stringify({ error: `${error}\n${await page.innerText("body")}` }));
    }
  }
  await browser.close();
}

main(process.argv.slice(2));
