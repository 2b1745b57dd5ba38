//! Runs that outlive their request.

use serde_json::{Value, json};

use crate::database::connect;
use crate::support::{Client, Era, Home, assert_contains, eventually};

/// Code that stays at a write until the test opens the gate of that name.
fn wait_at(gate: &str) -> String {
    format!("await mcp_stub.write(id={gate:?}, then={gate:?})")
}

/// Looks until the job has printed `text`, and returns all the output that the looks gave.
fn output_up_to(client: &mut Client, first: Value, job: &str, text: &str) -> String {
    let lines = |fields: &Value| {
        let lines = fields["stdout"].as_array().into_iter().flatten();
        lines.map(|line| format!("{}|", line.as_str().unwrap())).collect::<String>()
    };
    let mut output = lines(&first);
    eventually(text, || {
        output += &lines(&client.look(job, 0).fields);
        output.contains(text)
    });
    output
}

#[test]
fn a_job_gives_new_output_at_each_look_and_then_its_usual_reply_for_good() {
    for era in [Era::Legacy, Era::Modern] {
        let home = Home::with_stub();
        let mut client = Client::start(home.bridge(&[]), era, json!({}));
        client.ok("x = 1");
        let (a, b) = (wait_at("a"), wait_at("b"));
        let code = format!(
            "print('one'); {a}; print('two'); {b}; x += 1; display(await mcp_stub.picture())"
        );
        let reply = client.call(json!({"code": code, "background": true}));
        let job = reply.job();
        assert!(
            reply.text.starts_with(&format!("status: running\njob: {job}\n")),
            "{}",
            reply.text
        );
        assert_contains(&reply.notes(), "To wait for it, call run_python with `job: ");
        assert_eq!(output_up_to(&mut client, reply.fields, &job, "one"), "one|");
        home.open_gate("a");
        assert_eq!(output_up_to(&mut client, Value::Null, &job, "two"), "two|");

        let look = client.begin(json!({"job": job, "timeout": 600}));
        client.cancel(look);
        home.open_gate("b");
        let end = client.look(&job, 60);
        assert_eq!(end.text, "one\ntwo\nwrites: stub.write: 2 completed");
        assert_eq!(end.result["content"][1]["type"], "image");
        assert_eq!(client.look(&job, 0).result, end.result);
        assert_eq!(client.ok("x"), "2");
        client.finish();
        assert_eq!(
            Client::start(home.bridge(&[]), era, json!({})).look(&job, 0).result,
            end.result
        );
    }
}

#[test]
fn background_code_that_is_quick_leaves_no_job() {
    let home = Home::new();
    let mut client = home.start();
    // On a busy machine even this may take over a second.
    eventually("a quick reply", || {
        let jobs = home.cli(&["jobs", "--json"]).stdout;
        let reply = client.call(json!({"code": "6 * 7", "background": "true"}));
        reply.status() == "success"
            && reply.text == "42"
            && home.cli(&["jobs", "--json"]).stdout == jobs
    });
}

#[test]
fn a_secret_that_straddles_two_looks_is_redacted() {
    let home = Home::new();
    let mut entry = home.stub("stub", &[]);
    entry["env"] = json!({"API_TOKEN": "tok-12345678"});
    home.configure("stub", entry);
    let mut client = home.start();
    let (a, b) = (wait_at("a"), wait_at("b"));
    let code =
        format!("import os; os.write(1, b'first tok-12'); {a}; os.write(1, b'345678 \\xc3'); {b}");
    let reply = client.call(json!({"code": code, "background": true}));
    let job = reply.job();
    assert_eq!(output_up_to(&mut client, reply.fields, &job, "first"), "first |");
    home.open_gate("a");
    assert_eq!(output_up_to(&mut client, Value::Null, &job, "]"), "[redacted] |");
    let stdout = "SELECT record ->> '$.outcome.printed.stdout' FROM jobs";
    let stored = || connect(&home).query_row(stdout, [], |row| row.get::<_, String>(0)).unwrap();
    eventually("the output is stored", || stored() == "first [redacted] ");
}

#[test]
fn a_run_that_would_outlast_its_client_becomes_a_job_and_keeps_its_own_timeout() {
    let home = Home::new().server("stub", &["start-after=go"]).env("MCP_BRIDGE_REPLY_WITHIN", "1");
    let mut client = home.start();
    let job = client
        .call(json!({"code": "await asyncio.sleep(600)", "servers": "stub", "timeout": 2}))
        .job();
    assert_eq!(client.look(&job, 600).job(), job);
    home.open_gate("go");
    eventually("the job times out", || client.look(&job, 600).status() == "timeout");
    assert_eq!(client.look(&job, 0).fields["timeoutSeconds"], 2);
}

#[test]
fn a_jobs_time_has_its_own_limit() {
    let home = Home::new().env("MCP_BRIDGE_MAX_JOB_TIME", "3").env("MCP_BRIDGE_MAX_TIMEOUT", "1");
    let mut client = home.start();
    let job = client.background("await asyncio.sleep(600)");
    // A look is held to the same limit, which for the job begins only once its sandbox is up.
    let reply = (0..100).map(|_| client.look(&job, 600)).find(|it| it.status() != "running");
    let reply = reply.expect("the job never ends");
    reply.fails_with("exceeded 3s").fails_with("MCP_BRIDGE_MAX_JOB_TIME allows no longer");
}

#[test]
fn a_jobs_session_is_busy_until_another_session_or_a_shell_cancels_it() {
    let home = Home::with_stub()
        .env("MCP_BRIDGE_MAX_SESSIONS", "2")
        .env("MCP_BRIDGE_SESSION_IDLE_TIMEOUT", "1");
    let mut client = home.start();
    let forever = "x = 1; await mcp_stub.echo(); print('begun'); await asyncio.sleep(600)";
    let job = client.background(forever);
    client
        .run("1")
        .fails_with(&format!("job {job} is using this session"))
        .fails_with("cancel_job");
    let mut within =
        |session: &str, code: &str| client.call(json!({"code": code, "session": session}));
    within("a", "1").success();
    let listed =
        within("b", "[(job['id'], job['status'], job['session']) for job in runtime.jobs()]");
    assert_eq!(listed.success(), format!("[('{job}', 'running', 'default')]"));
    let other = client.call(json!({"code": forever, "session": "b", "background": true})).job();
    client.call(json!({"code": "1", "session": "c"})).fails_with("jobs are using every session");

    assert_contains(&home.cli(&["jobs"]).stdout, &format!("{other}  running"));
    assert_contains(&home.cli(&["jobs", "cancel", &other]).stdout, "is cancelled");
    client.look(&other, 60).fails_with("the run was cancelled");
    let mut second = home.start();
    eventually("the other bridge sees output", || second.look(&job, 0).text.contains("begun"));
    assert_eq!(second.ok(&format!("runtime.cancel_job('{job}')")), "True");
    second.look(&job, 60).fails_with("the run was cancelled");
    assert_eq!(second.ok(&format!("runtime.cancel_job('{job}')")), "False");
    assert_eq!(home.cli(&["jobs", "--json"]).json()[0]["status"], "error");
}

#[test]
fn a_run_queued_behind_a_new_job_is_answered_and_a_queued_job_can_be_cancelled() {
    let home = Home::with_stub();
    let mut client = home.start();
    let first = client.begin(json!({"code": wait_at("never"), "background": true}));
    let behind = client.begin(json!({"code": "1"}));
    let job = client.reply(first).job();
    client.reply(behind).fails_with(&format!("job {job} is using this session"));

    client.begin(json!({"code": "await asyncio.sleep(600)", "session": "b", "timeout": 120}));
    let queued = client.call(json!({"code": "1", "session": "b", "background": true})).job();
    assert_contains(&home.cli(&["jobs", "cancel", &queued]).stdout, "is cancelled");
}

#[test]
fn a_job_whose_bridge_died_or_stopped_says_so_with_its_output_and_writes() {
    for (end, cause) in [
        (Client::kill as fn(Client), "died before the job ended"),
        (Client::finish, "bridge was stopped"),
    ] {
        let home = Home::with_stub();
        let mut client = home.start();
        let job =
            client.background(&format!("print('so far'); {}; {}", wait_at("a"), wait_at("never")));
        home.open_gate("a");
        home.await_journal("stub", "write", 2);
        end(client);
        let reply = home.start().look(&job, 60).fails_with(cause).fails_with("so far");
        reply.fails_with("stub.write: 1 completed, 1 in flight");
    }
}

#[test]
fn bad_input_names_its_cause() {
    let home = Home::new();
    let mut client = home.start();
    for (arguments, cause) in [
        (json!({"job": "0123456789ab"}), "there is no job '0123456789ab'"),
        (json!({"job": "../policy"}), "the latest 50 are kept"),
        (json!({"job": "ab", "code": "1"}), "but not both"),
        (json!({"code": "1", "background": "soon"}), "'background' must be true or false"),
        (json!({}), "Missing 'code' argument"),
    ] {
        assert_eq!(client.call(arguments).fails_with(cause).status(), "validation_error");
    }
    assert_eq!(client.call(json!({"code": "1", "job": "", "background": false})).success(), "1");
    home.write("MCPs/jobs/aa.json", "{\"version\": 1, \"rec");
    home.write("MCPs/jobs/bb.json", "{\"version\": 2, \"record\": 0}");
    let warnings = home.cli(&["jobs"]).stderr;
    assert_contains(&warnings, "aa.json is damaged");
    assert_contains(&warnings, "bb.json: it was written by a newer mcp-bridge");
    assert_contains(&home.cli(&["jobs", "cancel", "cc"]).stderr, "there is no job 'cc'");
}

#[test]
fn a_job_that_cannot_be_stored_goes_on_and_says_why() {
    let home = Home::with_stub();
    home.write("MCPs/database", "not a folder");
    let mut client = home.start();
    let job = client.background(&format!("{}; print('done')", wait_at("a")));
    assert_contains(&client.look(&job, 0).notes(), "could not be stored: cannot write");
    home.open_gate("a");
    for _ in 0..2 {
        assert!(client.look(&job, 60).success().starts_with("done"));
    }
}

#[test]
fn the_oldest_ended_jobs_make_way_and_a_running_one_never_does() {
    let home = Home::with_stub();
    let mut client = home.start();
    let running = client.background(&wait_at("never"));
    // The clock was set back between these jobs, so each seems to be older than the last.
    let copy = "INSERT INTO jobs (id, end_order, record)
        SELECT ?1, ?2, json_set(record, '$.started_at', ?3, '$.outcome.status', 'success') FROM jobs LIMIT 1";
    for number in 1..=60 {
        let values = (format!("{number:02}"), number, format!("{}-01-01T00:00:00Z", 2100 - number));
        connect(&home).execute(copy, values).unwrap();
    }
    client.call(json!({"code": wait_at("never"), "session": "other", "background": true})).job();
    let stored = "SELECT count(*), min(end_order) FROM jobs";
    let stored = connect(&home).query_row(stored, [], |row| <(u32, u32)>::try_from(row));
    assert_eq!(stored, Ok((51, 12)));
    assert_eq!(home.start().look(&running, 0).job(), running);
}

#[test]
fn a_clamped_timeout_is_told_in_the_first_reply() {
    let home = Home::new().env("MCP_BRIDGE_MAX_TIMEOUT", "100").env("MCP_BRIDGE_REPLY_WITHIN", "1");
    let reply = home.start().call(json!({"code": "await asyncio.sleep(600)", "timeout": 300}));
    assert_eq!(reply.status(), "running");
    assert_contains(&reply.notes(), "lowered to 100s, the most that MCP_BRIDGE_MAX_TIMEOUT allows");
}
