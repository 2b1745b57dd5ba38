//! A seeded run of random trouble on eight sessions. `MCP_BRIDGE_TEST_SOAK` sets its length.

use std::collections::{HashSet, VecDeque};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Bridge, Client, Home, Reply, is_running, signal};

const SESSIONS: usize = 8;
const OUTSTANDING: usize = 16;

struct Request {
    id: u64,
    number: u32,
    session: usize,
    kills_its_sandbox: bool,
}

/// Puts each failure down to a fault that was injected, or fails the test.
#[derive(Default)]
struct Accounts {
    /// For each session, the server kills that may yet fail a run of it: the number of the last
    /// request that was sent before each.
    open_kills: [VecDeque<u32>; SESSIONS],
    /// The writes that the server must have.
    completed: HashSet<u32>,
    /// Those that it may have, because they were cancelled or reported as of unknown outcome.
    uncertain: HashSet<u32>,
    failed_by_server_kills: u32,
}

impl Accounts {
    fn server_killed_after(&mut self, number: u32) {
        self.open_kills.iter_mut().for_each(|kills| kills.push_back(number));
    }

    /// A session takes its runs in order, so one kill can fail only one of them: a run that was
    /// sent before it, or the first write that was sent after it.
    fn settle(&mut self, request: &Request, reply: &Reply) {
        let Request { number, session, .. } = *request;
        assert_eq!(reply.fields["stdout"], json!([format!("run {number}")]), "{}", reply.text);
        if request.kills_its_sandbox {
            let error = &reply.fields["error"];
            return assert_eq!(error, "the interpreter was killed by SIGKILL", "{}", reply.text);
        }
        let kills = &mut self.open_kills[session];
        if reply.status() == "success" {
            self.completed.insert(number);
        } else {
            assert!(blames_a_killed_server(reply), "no fault explains this:\n{}", reply.text);
            assert!(
                kills.pop_front().is_some(),
                "no kill is left to explain this:\n{}",
                reply.text
            );
            self.failed_by_server_kills += 1;
            self.uncertain.extend((reply.fields["writes"][0]["inFlight"] == 1).then_some(number));
        }
        kills.retain(|killed_after| number <= *killed_after);
    }

    fn check_against(&self, journal: &[String]) {
        let written: HashSet<u32> = journal.iter().map(|id| id.parse().unwrap()).collect();
        assert_eq!(written.len(), journal.len(), "a write was repeated");
        let lost = Vec::from_iter(self.completed.difference(&written));
        assert!(lost.is_empty(), "these succeeded, but were not written: {lost:?}");
        let unreported = &(&written - &self.completed) - &self.uncertain;
        assert!(unreported.is_empty(), "these were written, but reported unsent: {unreported:?}");
    }
}

/// Whether the error is that of a server killed during the call, or during its start.
fn blames_a_killed_server(reply: &Reply) -> bool {
    let error = reply.fields["error"].as_str().unwrap_or_default();
    let Some(attempt) = error.strip_suffix(": it was killed by SIGKILL") else { return false };
    attempt == "MCPError: stub.write failed" || attempt.ends_with("/stub.json) did not start")
}

fn use_every_session(client: &mut Client) -> u32 {
    for session in 0..SESSIONS {
        client.call(json!({"code": "1", "session": session, "servers": "stub"})).success();
    }
    SESSIONS as u32
}

#[test]
fn every_request_gets_its_own_answer_once_and_nothing_repeats_or_leaks() {
    let requests: u32 =
        std::env::var("MCP_BRIDGE_TEST_SOAK").map_or(600, |count| count.parse().unwrap());
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    let home = Home::with_stub();
    let mut client = home.start();
    let mut runs = use_every_session(&mut client) + requests;
    let (baseline, memory_before) = (client.settled_resources(), client.memory_megabytes("VmRSS"));
    let (mut outstanding, mut cancelled) = (VecDeque::new(), HashSet::new());
    let mut accounts = Accounts::default();
    let (mut sandbox_kills, mut server_kills, mut rewrites) = (0, 0, 0);
    for number in 0..requests {
        // Slow trouble gets rarer in a long run, which then has about a thousand of each kind.
        let trouble = random.next_u32() % (requests / 1000).max(50);
        let (session, kills_its_sandbox) = (random.next_u32() as usize % SESSIONS, trouble == 0);
        let action = if kills_its_sandbox {
            "import os; os.kill(os.getpid(), 9)".to_owned()
        } else {
            format!("_ = await mcp_stub.write(id={number})")
        };
        let code = format!("print('run {number}'); {action}");
        let id = client.begin(json!({"code": code, "session": session}));
        outstanding.push_back(Request { id, number, session, kills_its_sandbox });
        match trouble {
            0 => sandbox_kills += 1,
            1 => {
                if let Some(pid) = home.pids("stub", "start").pop().filter(|pid| is_running(*pid)) {
                    signal(pid, Signal::KILL);
                    accounts.server_killed_after(number);
                    server_kills += 1;
                }
            }
            2 => {
                home.configure("stub", home.stub("stub", &[&format!("edit={number}")]));
                rewrites += 1;
            }
            3 | 4 => {
                let victim =
                    outstanding.remove(random.next_u32() as usize % outstanding.len()).unwrap();
                client.cancel(victim.id);
                cancelled.insert(Value::from(victim.id));
                accounts.uncertain.insert(victim.number);
            }
            _ => {}
        }
        if outstanding.len() == OUTSTANDING {
            let oldest = outstanding.pop_front().unwrap();
            accounts.settle(&oldest, &client.reply(oldest.id));
        }
    }
    outstanding.iter().for_each(|request| accounts.settle(request, &client.reply(request.id)));
    runs += use_every_session(&mut client);
    let cancellations = cancelled.len();
    assert!(
        client.unclaimed.iter().all(|late| cancelled.remove(&late["id"])),
        "an answer came twice"
    );
    client.await_resources(baseline);
    let memory_after = client.memory_megabytes("VmRSS");
    assert!(memory_after < memory_before + 15, "{memory_before} MB became {memory_after} MB");
    client.finish();

    let writes = home.journal("stub", "write");
    accounts.check_against(&writes);
    let logs = std::fs::read_dir(home.path("MCPs/logs"))
        .unwrap()
        .map(|log| log.unwrap().file_name().into_string().unwrap());
    let records = logs
        .filter(|name| name.starts_with("executions-"))
        .map(|name| home.read(&format!("MCPs/logs/{name}")).lines().count());
    assert_eq!(records.sum::<usize>() as u32, runs);
    #[allow(clippy::print_stdout, reason = "the figures of a long run go into the docs")]
    {
        println!(
            "{sandbox_kills} sandbox kills, {server_kills} server kills, {rewrites} rewrites, {cancellations} cancellations"
        );
        println!(
            "{} writes, {} failed by server kills; {memory_before} MB before and {memory_after} MB after; {baseline:?}",
            writes.len(),
            accounts.failed_by_server_kills
        );
    }
}
