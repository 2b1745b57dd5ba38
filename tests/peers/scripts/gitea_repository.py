"""Makes a repository with a label in Gitea, and a spreadsheet in the sandbox."""

import random
import zipfile

repo = {"owner": "ada", "repo": "shop"}
options = {"name": "shop", "auto_init": True, "readme": "Default"}
await mcp_gitea.create_current_user_repo(body=options)
made = await mcp_gitea.issue_create_label(**repo, body={"name": "stale", "color": "#888888"})
label = made["id"]


async def add_issues(count):
    for _ in range(count):
        await mcp_gitea.issue_create_issue(**repo, body={"title": "Café ☕"})


async def numbers(**filters):
    issues = await runtime.all_pages(mcp_gitea.issue_list_issues(**repo, **filters))
    return sorted(issue["number"] for issue in issues)


SCHEMAS = "http://schemas.openxmlformats.org"
RELATIONS = f"{SCHEMAS}/officeDocument/2006/relationships"
SPREADSHEET = f"{SCHEMAS}/spreadsheetml/2006/main"
MEDIA = "application/vnd.openxmlformats-"


def relationship(kind, target):
    link = f'<Relationship Id="r1" Type="{RELATIONS}/{kind}" Target="{target}"/>'
    return f'<Relationships xmlns="{SCHEMAS}/package/2006/relationships">{link}</Relationships>'


prices = random.Random(1)
rows = "".join(f"<row><c><v>{prices.random()}</v></c></row>" for _ in range(5000))
parts = {
    "[Content_Types].xml": f"""<Types xmlns="{SCHEMAS}/package/2006/content-types">
        <Default Extension="rels" ContentType="{MEDIA}package.relationships+xml"/>
        <Override PartName="/xl/workbook.xml"
            ContentType="{MEDIA}officedocument.spreadsheetml.sheet.main+xml"/>
        <Override PartName="/xl/sheet.xml"
            ContentType="{MEDIA}officedocument.spreadsheetml.worksheet+xml"/></Types>""",
    "_rels/.rels": relationship("officeDocument", "xl/workbook.xml"),
    "xl/_rels/workbook.xml.rels": relationship("worksheet", "sheet.xml"),
    "xl/workbook.xml": f"""<workbook xmlns="{SPREADSHEET}" xmlns:r="{RELATIONS}">
        <sheets><sheet name="Prices" sheetId="1" r:id="r1"/></sheets></workbook>""",
    "xl/sheet.xml": f'<worksheet xmlns="{SPREADSHEET}"><sheetData>{rows}</sheetData></worksheet>',
}
with zipfile.ZipFile("report.xlsx", "w", zipfile.ZIP_DEFLATED) as workbook:
    for name, xml in parts.items():
        workbook.writestr(name, xml)
