//! Twenty users at once, each with seeded trouble of their own, on a bridge that is killed now and
//! then. `MCP_BRIDGE_TEST_SOAK` sets the number of requests.

mod user;
mod window;

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, RwLock};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use self::user::User;
use crate::support::team::Team;
use crate::support::{Bridge, Home, eventually, processes_marked, signal, succeed};
use crate::workflows;

const USERS: u8 = 20;
const SHORT_RUN: u32 = 1200;
const WORKFLOW: &str = "async def main(id: str):\n    await mcp_stub.write(id=id)";

/// One process of the bridge.
struct Life<'a> {
    team: Team<'a>,
    is_killed: AtomicBool,
}

struct Stage<'a> {
    home: &'a Home,
    life: RwLock<Arc<Life<'a>>>,
    requests: AtomicU32,
    rewrites: AtomicU32,
    wanted_requests: u32,
}

impl<'a> Life<'a> {
    fn start(home: &'a Home) -> Arc<Self> {
        Arc::new(Self { team: home.serve(), is_killed: false.into() })
    }
}

impl<'a> Stage<'a> {
    fn life(&self) -> Arc<Life<'a>> {
        self.life.read().unwrap().clone()
    }

    fn kill_and_restart(&self) {
        let mut life = self.life.write().unwrap();
        life.is_killed.store(true, SeqCst);
        signal(life.team.pid(), Signal::KILL);
        *life = Life::start(self.home);
    }

    fn run_until(&self, requests: u32, users: &mut [User<'_>], kills: bool) {
        thread::scope(|threads| {
            let start = self.requests.load(SeqCst);
            let running = Vec::from_iter(users.iter_mut().map(|user| {
                threads.spawn(move || {
                    while self.requests.load(SeqCst) < requests {
                        user.act();
                    }
                })
            }));
            let is_halfway = || self.requests.load(SeqCst) >= start.midpoint(requests);
            while !is_halfway() && !running.iter().all(|thread| thread.is_finished()) {
                thread::sleep(Duration::from_millis(10));
            }
            if kills {
                self.kill_and_restart();
            }
        });
    }
}

/// So that each has a sandbox and a server.
fn settle_in(users: &mut [User<'_>]) {
    thread::scope(|threads| {
        users.iter_mut().for_each(|user| drop(threads.spawn(|| user.settle())))
    });
}

#[track_caller]
fn writes_made_once(home: &Home) -> HashSet<String> {
    let journal = home.journal("stub", "write");
    let written: HashSet<_> = journal.iter().cloned().collect();
    assert_eq!(written.len(), journal.len(), "a write was repeated");
    written
}

#[test]
#[allow(clippy::print_stdout, reason = "the figures of a long run go into the docs")]
fn each_request_is_answered_once_and_nothing_repeats_leaks_or_reaches_another_user() {
    let wanted_requests =
        std::env::var("MCP_BRIDGE_TEST_SOAK").map_or(SHORT_RUN, |count| count.parse().unwrap());
    // The guard asks about `reopen_issue`, and would about every plain write without this rule.
    let policy = "ask = ['stub/close_issue']\n[[rule]]\ntool = 'stub/write'\naction = 'allow'";
    let home = Home::new().server("stub", &["issues", "comments"]).policy(policy);
    let home = home.env("MCP_BRIDGE_MAX_RATE", "100000");
    let tokens = Vec::from_iter((0..USERS).map(|number| home.token(&user::name(number))));
    for name in (0..USERS).map(user::name) {
        home.write(&format!("files/{name}/kept"), "");
        let folder = format!("~/files/{name}");
        succeed(&mut home.bridge(&["folders", "add", &folder, "--write", "--user", &name]));
    }
    workflows::add(&home, "note", WORKFLOW, &["--allow", "stub/write"]);
    workflows::ok(&home, &["share", "note", "--user", "*"]);
    let life = Life::start(&home);
    for token in &tokens {
        workflows::sharing::approve_in_the_console(&life.team, token, "note");
    }
    let life = life.into();
    let stage =
        Stage { home: &home, life, requests: 0.into(), rewrites: 0.into(), wanted_requests };
    let mut users = Vec::from_iter((0..USERS).map(|number| User::new(number, &tokens, &stage)));
    settle_in(&mut users);
    let (baseline, memory_at_start) = {
        let team = &stage.life().team;
        (team.settled_resources(), team.memory_megabytes("RssAnon"))
    };

    // A new process forgets every leak, so the last one has the second half to itself.
    let kills = (wanted_requests / 100_000).max(1);
    for kill in 1..=kills {
        stage.run_until(wanted_requests / 2 / kills * kill, &mut users, true);
    }
    // Each user's bounded histories, such as the latest audit records, fill up first.
    stage.run_until(wanted_requests / 5 * 3, &mut users, false);
    let memory_before = stage.life().team.settled_memory();
    stage.run_until(wanted_requests, &mut users, false);
    settle_in(&mut users);
    let team = &stage.life().team;
    team.await_resources(baseline);
    let memory_after = team.settled_memory();

    let written = writes_made_once(&home);
    let mut counts = BTreeMap::from([("bridge kills", kills), ("writes", written.len() as u32)]);
    for user in &users {
        let lost = user.confirmed.iter().find(|write| !written.contains(*write));
        assert_eq!(lost, None, "it succeeded, but was not written");
        user.counts.iter().for_each(|(kind, count)| *counts.entry(kind).or_default() += count);
    }
    println!("{:?} requests: {counts:?}", stage.requests);
    println!("{:?} MB; {baseline:?}", [memory_at_start, memory_before, memory_after]);
    assert!(user::KINDS.iter().all(|(kind, _)| counts.contains_key(kind)), "{counts:?}");
    // A short run does not fill the users' histories, so it is also held to a new process's memory.
    if wanted_requests <= SHORT_RUN {
        assert!(memory_after < memory_at_start + 15, "{memory_at_start} became {memory_after} MB");
    }
    assert!(memory_after <= memory_before + 5, "{memory_before} MB became {memory_after} MB");

    for number in 0..USERS {
        succeed(&mut home.bridge(&["token", "revoke", &user::name(number)]));
    }
    let mut shown = None;
    eventually("the memory returns to its baseline", || {
        let memory = team.memory_megabytes("RssAnon");
        if shown.replace(memory) != Some(memory) {
            println!("{memory} MB with every token revoked");
        }
        memory <= memory_at_start + 2
    });
    team.terminate();
    eventually("no server is left", || {
        processes_marked(&home.path("stub").to_string_lossy()).is_empty()
    });
    // Revoking and stopping must repeat nothing either.
    writes_made_once(&home);
}
