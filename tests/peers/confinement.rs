//! The official servers, confined, as `npx` and `uvx` download and start them.

use serde_json::{Value, json};

use crate::support::{Client, Era, Home, succeed};
use crate::{home_with_an_index, tool};

/// The entries are as their servers' own manuals have them, apart from a version and more time.
fn configure(home: &Home, name: &str, command: &str, args: Value) {
    home.configure(name, json!({"command": command, "args": args, "startupTimeout": 600_000}));
}

fn npm_package(name: &str) -> String {
    format!("@modelcontextprotocol/server-{name}@2026.8.31")
}

fn home_with_registries() -> Home {
    let path = format!("{}:{}", std::env::var("PATH").unwrap(), tool("venv/bin").display());
    let is_wanted =
        |name: &str| ["NODE_EXTRA_", "NPM_", "UV_"].iter().any(|it| name.starts_with(it));
    let settings = std::env::vars().filter(|(name, _)| is_wanted(name));
    let home = settings.fold(home_with_an_index(), |home, (name, value)| home.env(&name, value));
    home.env("PATH", path).unguarded()
}

/// Waits for a job, since a download may take longer than a request does.
#[track_caller]
fn output_of(client: &mut Client, job: &str) -> String {
    loop {
        let reply = client.look(job, 20);
        if reply.status() != "running" {
            return reply.success();
        }
    }
}

#[test]
fn two_users_keep_their_own_notes_and_a_file_server_for_everything_reaches_neither() {
    let home = home_with_registries();
    configure(&home, "memory", "npx", json!(["-y", npm_package("memory")]));
    configure(&home, "files", "npx", json!(["-y", npm_package("filesystem"), "/", "~"]));
    let users = ["alice", "bob"];
    let (tokens, team) = (users.map(|user| home.token(user)), home.serve());
    let mut clients = tokens.map(|token| team.client(&token, Era::Legacy));
    let store = "note = lambda n: {'name': f'USER {n}', 'entityType': 'note', 'observations': []}
await asyncio.gather(*[mcp_memory.create_entities(entities=[note(n)]) for n in range(40)])
print([it['name'] for it in (await mcp_memory.read_graph()).data['entities']] == [f'USER {n}' for n in range(40)])";
    let jobs = [0, 1].map(|it| clients[it].background(&store.replace("USER", users[it])));
    for (client, job) in clients.iter_mut().zip(jobs) {
        assert!(output_of(client, &job).starts_with("True"));
    }

    let hers = home.path(&home.folder_of("alice"));
    let notes = succeed(home.command("find").arg(&hers).args(["-name", "memory.jsonl"]));
    assert!(std::fs::read_to_string(notes.trim()).unwrap().contains("alice 39"));
    let [_, his] = &mut clients;
    let own = his.background("await mcp_files.write_file(path='~/own', content='his'); print((await mcp_files.read_text_file(path='~/own')).text)");
    assert!(output_of(his, &own).starts_with("his"));
    let (notes, hers) = (json!(notes.trim()), json!(hers));
    for attempt in [
        format!("read_text_file(path={notes})"),
        format!("write_file(path={notes}, content='')"),
        format!("move_file(source={notes}, destination='~/taken')"),
        format!("list_directory(path={hers})"),
    ] {
        his.run(&format!("await mcp_files.{attempt}"))
            .fails_with("EACCES")
            .fails_with("it is confined");
    }
}

#[test]
fn the_git_time_and_everything_servers_work() {
    let home = home_with_registries();
    let repository = home.path("repository");
    home.write("repository/file", "");
    succeed(home.command("git").arg("init").arg(&repository));
    configure(
        &home,
        "git",
        "uvx",
        json!(["mcp-server-git==2026.10.19", "--repository", repository]),
    );
    configure(&home, "time", "uvx", json!(["mcp-server-time==2026.10.19"]));
    configure(&home, "everything", "npx", json!(["-y", npm_package("everything")]));
    let (token, team) = (home.token("alice"), home.serve());
    let mut client = team.client(&token, Era::Legacy);
    let job = client.background(&format!(
        "await mcp_git.git_add(repo_path={0}, files=['file'])
await mcp_git.git_commit(repo_path={0}, message='Add a file')
now = await mcp_time.get_current_time(timezone='Asia/Tokyo')
print(now.data['timezone'], (await mcp_everything.echo(message='hello')).text)",
        json!(repository)
    ));
    assert!(output_of(&mut client, &job).starts_with("Asia/Tokyo Echo: hello"));
    let log = succeed(home.command("git").args(["log", "--format=%s"]).current_dir(repository));
    assert_eq!(log, "Add a file\n");
}
