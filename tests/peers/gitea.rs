//! A real Gitea, through its own description.

use std::process::Command;

use serde_json::json;

use crate::support::{Daemon, Home, free_port, succeed};
use crate::tool;

struct Gitea {
    url: String,
    token: String,
    _server: Daemon,
    _disk: Home,
}

impl Gitea {
    /// On loopback and offline, with the one user `ada`.
    fn start() -> Self {
        let (disk, port) = (Home::new(), free_port());
        let url = format!("http://127.0.0.1:{port}");
        let settings = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n\
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = {url}/\n\
             OFFLINE_MODE = true\nDISABLE_SSH = true\nENABLE_GZIP = true\n\
             [database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL\n\
             [security]\nINSTALL_LOCK = true\n\
             [cron.update_checker]\nENABLED = false\n"
        );
        disk.write("app.ini", settings);
        let gitea = |arguments: &str| -> Command {
            let mut command = disk.command(tool("gitea/bin/gitea"));
            command.env("PATH", format!("{}:/usr/bin:/bin", tool("gitea/bin").display()));
            command.env("GITEA_WORK_DIR", disk.path("")).arg("--config").arg(disk.path("app.ini"));
            command.args(arguments.split(' '));
            command
        };
        succeed(&mut gitea("migrate"));
        succeed(&mut gitea(
            "admin user create --username ada --email ada@example.com --random-password --must-change-password=false",
        ));
        let printed = succeed(&mut gitea(
            "admin user generate-access-token --username ada --scopes all --raw",
        ));
        // Gitea logs from another thread, so a log line may follow the token.
        let is_token =
            |word: &&str| word.len() == 40 && word.bytes().all(|it| it.is_ascii_hexdigit());
        let token = printed.split_whitespace().find(is_token).expect(&printed).to_owned();
        Self { url, token, _server: Daemon::listening(&mut gitea("web"), port), _disk: disk }
    }
}

#[test]
fn code_pages_through_issues_plans_writes_and_moves_a_spreadsheet() {
    let (gitea, home) = (Gitea::start(), Home::new().unguarded());
    let entry = json!({
        "openapi": format!("{}/swagger.v1.json", gitea.url),
        "baseUrl": format!("{}/api/v1", gitea.url),
        "headers": {"Authorization": format!("token {}", gitea.token)},
        "safeGets": true,
    });
    home.configure("gitea", entry);
    // The description has no operation that downloads an attachment, so a second entry adds one.
    let paths = json!({"/attachments/{uuid}": {"get": {"operationId": "download"}}});
    home.write("downloads.json", json!({"openapi": "3.0.3", "paths": paths}).to_string());
    home.configure("files", json!({"openapi": home.path("downloads.json"), "baseUrl": gitea.url}));
    let mut client = home.start();
    let mut run = |code: &str| client.call(json!({"code": code, "timeout": 120})).success();
    run(include_str!("scripts/gitea_repository.py"));
    for _ in 0..5 {
        run("await add_issues(30)");
    }

    assert_eq!(
        run("len((await mcp_gitea.issue_list_issues(**repo, limit=200)).data)")
            .lines()
            .collect::<Vec<_>>(),
        [
            "50",
            "note: gitea.issue_list_issues has more pages than were read. `await runtime.all_pages(CALL)` \
             returns the items of all, where CALL is the same call without `await`."
        ]
    );
    assert_eq!(run("await numbers(limit=200) == list(range(1, 151))"), "True");

    // The numbers are floats, as they come out of a pandas column that has a gap.
    run("with runtime.plan() as plan:
    for number in map(float, range(25, 151, 25)):
        await mcp_gitea.issue_add_label(**repo, index=number, body={'labels': [label]})
        await mcp_gitea.issue_edit_issue(**repo, index=number, body={'state': 'closed'})");
    assert_eq!(run("await numbers(state='closed')"), "[]");
    assert_eq!(run("len(await plan.apply())"), "12");
    assert_eq!(run("await numbers(state='closed', labels='stale')"), "[25, 50, 75, 100, 125, 150]");
    assert_eq!(run("len(await numbers(state='open'))"), "144");

    run("delivered = deliver('report.xlsx')
upload = await mcp_gitea.issue_create_issue_attachment(**repo, index=1, body={'attachment': delivered})");
    let spreadsheet = std::fs::read(home.path("MCPs/outputs/report.xlsx")).unwrap();
    assert_eq!(
        run("upload['name'], upload['size']"),
        format!("('report.xlsx', {})", spreadsheet.len())
    );
    run(
        "deliver((await mcp_files.download(uuid=upload['uuid'])).content_bytes, 'attachment.xlsx')",
    );

    run("import base64
content = base64.b64encode(open('report.xlsx', 'rb').read()).decode()
await mcp_gitea.repo_create_file(**repo, filepath='q1/report.xlsx', body={'content': content})
deliver((await mcp_gitea.repo_get_raw_file(**repo, filepath='q1/report.xlsx')).content_bytes, 'raw.xlsx')");
    for name in ["attachment", "raw"] {
        let downloaded = std::fs::read(home.path(&format!("MCPs/outputs/{name}.xlsx"))).unwrap();
        assert!(downloaded == spreadsheet, "{name}.xlsx differs");
    }
    let root = "(await mcp_gitea.repo_get_contents_ext(**repo, filepath=''))['dir_contents']";
    assert_eq!(run(&format!("sorted(it['name'] for it in {root})")), "['README.md', 'q1']");
}
