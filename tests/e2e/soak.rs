//! A seeded run of random trouble on eight sessions. `MCP_BRIDGE_TEST_SOAK` sets its length.

use std::collections::{HashSet, VecDeque};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Client, Home, is_running, signal};

const SESSIONS: u32 = 8;
const OUTSTANDING: usize = 16;

fn use_every_session(client: &mut Client) -> u32 {
    for session in 0..SESSIONS {
        client.call(json!({"code": "1", "session": session, "servers": "stub"})).success();
    }
    SESSIONS
}

fn expect_own_answer(client: &mut Client, (id, number): (u64, u32)) {
    let reply = client.reply(id);
    assert_eq!(reply.fields["stdout"], json!([format!("run {number}")]), "{}", reply.text);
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
    let (mut sandbox_kills, mut server_kills, mut rewrites) = (0, 0, 0);
    for number in 0..requests {
        // Slow trouble gets rarer in a long run, which then has about a thousand of each kind.
        let trouble = random.next_u32() % (requests / 1000).max(50);
        let action = if trouble == 0 {
            "import os; os.kill(os.getpid(), 9)".to_owned()
        } else {
            format!("_ = await mcp_stub.write(id={number})")
        };
        let id = client.begin(json!({"code": format!("print('run {number}'); {action}"), "session": random.next_u32() % SESSIONS}));
        outstanding.push_back((id, number));
        match trouble {
            0 => sandbox_kills += 1,
            1 => {
                home.pids("stub", "start")
                    .last()
                    .filter(|pid| is_running(**pid))
                    .inspect(|pid| signal(**pid, Signal::KILL));
                server_kills += 1;
            }
            2 => {
                home.configure("stub", home.stub("stub", &[&format!("edit={number}")]));
                rewrites += 1;
            }
            3 | 4 => {
                let (victim, _) =
                    outstanding.remove(random.next_u32() as usize % outstanding.len()).unwrap();
                client.cancel(victim);
                cancelled.insert(Value::from(victim));
            }
            _ => {}
        }
        if outstanding.len() == OUTSTANDING {
            expect_own_answer(&mut client, outstanding.pop_front().unwrap());
        }
    }
    outstanding.into_iter().for_each(|request| expect_own_answer(&mut client, request));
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
    assert!(writes.len() as u32 > requests / 3);
    assert_eq!(writes.iter().collect::<HashSet<_>>().len(), writes.len());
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
            "{} writes; {memory_before} MB before and {memory_after} MB after; {baseline:?}",
            writes.len()
        );
    }
}
