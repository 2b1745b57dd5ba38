//! The chart example, with real wheels from the machine's package index.

use serde_json::json;

use crate::support::{Client, assert_contains, repository, succeed};
use crate::{home_with_an_index, tool};

#[test]
fn pandas_and_matplotlib_chart_what_a_real_server_returns() {
    let home = home_with_an_index();
    home.configure(
        "files",
        json!({"command": tool("node_modules/.bin/mcp-server-filesystem"), "args": [repository()]}),
    );
    succeed(&mut home.bridge(&["packages", "add", "pandas", "matplotlib"]));
    let mut client = home.start();
    let reply = client.run(include_str!("../../examples/chart.py"));
    let image = reply.result["content"][1].clone();
    assert!(reply.success().contains(" files, "));
    assert!(image["mimeType"] == "image/png" && image["data"].as_str().unwrap().len() > 10_000);
    let pillow = client.run("from PIL import Image; display(Image.new('CMYK', (8, 8)))");
    assert_eq!(pillow.result["content"][1]["mimeType"], "image/png");
    showing_a_plot_returns_it_once(&mut client);
    saving_after_showing_saves_the_chart(&mut client);
    a_missing_glyph_says_how_to_get_a_font(&mut client);
    a_wide_frame_prints_every_column(&mut client);
    frames_are_written_and_read_back(&mut client);
}

fn showing_a_plot_returns_it_once(client: &mut Client) {
    let code = "
import matplotlib
matplotlib.use('Agg')
import matplotlib.pyplot as plt
plt.plot([1, 2]); plt.figure(); plt.bar([1], [2]); plt.show()
plt.show()
plt.subplots()[0].show()
";
    let reply = client.call(json!({"code": code, "session": "plots", "timeout": 120}));
    assert_eq!(reply.result["content"].as_array().unwrap().len(), 1 + 3);
    assert_eq!(reply.success(), "Success");
}

fn saving_after_showing_saves_the_chart(client: &mut Client) {
    let mut run = |code| client.call(json!({"code": code, "session": "plots", "timeout": 120}));
    let reply = run(r#"
import io
def saved(source): source.savefig(file := io.BytesIO(), format="png"); return file.getvalue()
charts = []
for heights in ([1, 2], [2, 1], [1, 2]):
    plt.figure(); plt.bar([1, 2], heights); charts.append(saved(plt)); plt.show()
    assert saved(plt) == saved(plt.gcf()) == charts[-1]
assert charts[0] == charts[2] != charts[1]
"#);
    assert_eq!(reply.result["content"].as_array().unwrap().len(), 1 + 3);
    assert_eq!(reply.success(), "Success");
    assert_eq!(run("saved(plt) == charts[2]").success(), "True");
    assert_eq!(run("plt.bar([1, 2], [2, 1]); saved(plt) == charts[1]").success(), "True");
    for change in ["plt.title('late')", "plt.clf()", "plt.figure()"] {
        let code = format!("plt.plot([1]); plt.show(); {change}; saved(plt); plt.close('all')");
        let reply = client.call(json!({"code": code, "session": "plots"}));
        assert_contains(&reply.success(), "the saved figure is empty");
    }
}

fn a_missing_glyph_says_how_to_get_a_font(client: &mut Client) {
    let code = "plt.plot([1]); plt.title('売上高'); plt.show()";
    let reply = client.call(json!({"code": code, "session": "plots"}));
    assert_contains(&reply.notes(), "fontManager.addfont(path)");
    assert_eq!(reply.text.matches("missing from").count(), 1, "{}", reply.text);
}

#[test]
fn openpyxl_and_duckdb_do_large_jobs_within_the_default_limits() {
    let home = home_with_an_index();
    succeed(&mut home.bridge(&["packages", "add", "openpyxl", "duckdb"]));
    let mut client = home.start();
    let mut run = |code| client.call(json!({"code": code, "timeout": 120}));
    // openpyxl stages the sheet in `/tmp`.
    let sheet = r#"
import openpyxl, zipfile
book = openpyxl.Workbook(write_only=True)
sheet = book.create_sheet()
for row in range(200_000): sheet.append([row, "a remark " * 40])
book.save("large.xlsx")
zipfile.ZipFile("large.xlsx").getinfo("xl/worksheets/sheet1.xml").file_size > 64 << 20
"#;
    assert_eq!(run(sheet).success(), "True");
    let limits = r#"
import duckdb
connections = duckdb, duckdb.connect(), duckdb.connect("db"), duckdb.connect(config={"max_memory": "99MiB"})
[it.sql("select current_setting('memory_limit')").fetchall()[0][0] for it in connections]
"#;
    assert_eq!(run(limits).success(), "['204.0 MiB', '204.0 MiB', '204.0 MiB', '99.0 MiB']");
    let too_large =
        "duckdb.sql('select count(distinct md5(range::text)) from range(50000000)').fetchall()";
    run(too_large).fails_with("have the user raise MCP_BRIDGE_MEMORY");
    assert_eq!(run("row").success(), "199999");
}

fn a_wide_frame_prints_every_column(client: &mut Client) {
    let names: Vec<_> = (0..40).map(|number| format!("column_{number}")).collect();
    let printed = client.ok(&format!("pd.DataFrame([range(40)], columns={names:?})"));
    assert_eq!(Vec::from_iter(printed.lines().next().unwrap().split_whitespace()), names);
}

fn frames_are_written_and_read_back(client: &mut Client) {
    let code = r#"
import contextlib, numpy, sqlite3
frame = pd.DataFrame({"a": [1, 2], "b": ["x", "é"]})
for directory in ("/workspace", "/tmp", "/projects"):
    for suffix in ("", ".gz", ".zip", ".tar"):
        frame.to_csv(path := f"{directory}/frame.csv{suffix}", index=False)
        assert pd.read_csv(path).equals(frame), path
    assert pd.read_csv(f"{directory}/frame.csv", memory_map=True).equals(frame)
    frame.to_json(path := f"{directory}/frame.json")
    assert pd.read_json(path).equals(frame)
    frame.to_pickle(path := f"{directory}/frame.pickle")
    assert pd.read_pickle(path).equals(frame)
    with contextlib.closing(sqlite3.connect(f"{directory}/frame.db")) as database:
        frame.to_sql("frame", database, index=False)
        assert pd.read_sql("select * from frame", database).equals(frame)
    numpy.save(path := f"{directory}/a.npy", frame.a)
    assert numpy.load(path, mmap_mode="r+").sum() == 3
"#;
    assert_eq!(client.ok(code), "Success (no output)");
}
