//! What one user does. Every run must succeed, unless the user's own trouble explains why not.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::Signal;
use serde_json::json;

use super::Stage;
use super::window::{Dropped, Window};
use crate::support::{Era, Reply, assert_contains, eventually, processes_marked, signal};
use crate::team::request_in;
use crate::workflows::schedules::{RARELY, database_in, make_due};

type Action = fn(&mut User<'_>) -> Result<(), Dropped>;

/// Besides plain writes.
pub const KINDS: [(&str, Action); 12] = [
    ("jobs", |user| user.run_a_job()),
    ("plans", |user| user.apply_a_plan()),
    ("approvals", |user| user.approve_a_write("close_issue", "stub/close_issue")),
    ("guarded writes", |user| user.write_after_outside_text()),
    ("undone file changes", |user| user.change_files_and_undo()),
    ("scheduled workflows", |user| user.schedule_a_workflow()),
    ("deliveries", |user| user.deliver_a_file()),
    ("sandbox kills", |user| user.kill_the_sandbox()),
    ("server kills", |user| user.kill_the_server()),
    ("cancellations", |user| user.give_up(true)),
    ("dropped connections", |user| user.give_up(false)),
    ("config rewrites", |user| user.rewrite_the_config()),
];

/// It is in all of that user's data.
pub fn name(number: u8) -> String {
    format!("soaker{number:02}")
}

pub struct User<'a> {
    number: u8,
    name: String,
    state_folder: String,
    stage: &'a Stage<'a>,
    window: Window<'a>,
    random: TestRng,
    serial: u32,
    rewrites_blamed: u32,
    has_lost_the_bridge: bool,
    /// The writes that the server must have.
    pub confirmed: Vec<String>,
    pub counts: BTreeMap<&'static str, u32>,
}

impl<'a> User<'a> {
    pub fn new(number: u8, tokens: &'a [String], stage: &'a Stage<'a>) -> Self {
        let (name, era) = (name(number), [Era::Legacy, Era::Modern][usize::from(number % 2)]);
        Self {
            window: Window::new(stage, &name, &tokens[usize::from(number)], era),
            random: TestRng::from_seed(RngAlgorithm::ChaCha, &[number; 32]),
            state_folder: stage.home.folder_of(&name),
            serial: 0,
            rewrites_blamed: 0,
            has_lost_the_bridge: false,
            confirmed: Vec::new(),
            counts: BTreeMap::new(),
            number,
            name,
            stage,
        }
    }

    pub fn act(&mut self) {
        // Trouble gets rarer in a long run, which then has about a thousand of each kind.
        let roll = self.random.next_u32() % (self.stage.wanted_requests / 1000).max(40);
        // A rewrite restarts every user's server, so one user is enough for those.
        let kinds = &KINDS[..KINDS.len() - usize::from(self.number > 0)];
        let is_first = self.number == 0 && self.counts.is_empty();
        match if is_first { kinds.last() } else { kinds.get(roll as usize) } {
            None => _ = self.attempt(|user| user.write()),
            Some((kind, action)) => {
                if self.attempt(*action) {
                    *self.counts.entry(kind).or_default() += 1;
                }
            }
        }
    }

    pub fn settle(&mut self) {
        while !self.attempt(|user| user.write()) {}
    }

    fn attempt(&mut self, action: Action) -> bool {
        let done = self.resume_plans().and_then(|()| action(self));
        self.has_lost_the_bridge = done.is_err();
        done.is_ok()
    }

    fn resume_plans(&mut self) -> Result<(), Dropped> {
        if self.has_lost_the_bridge {
            self.window.reopen();
            let code = "for plan in [runtime.plan(it['id']) for it in runtime.plans()]:\n  \
                try: await plan.apply(skip=any(it['state'] == 'unknown' for it in plan.writes()))\n  \
                except runtime.MCPError: pass";
            self.run(code)?.success();
        }
        Ok(())
    }

    fn new_id(&mut self) -> String {
        self.serial += 1;
        format!("{}-{}", self.name, self.serial)
    }

    fn run(&mut self, code: &str) -> Result<Reply, Dropped> {
        self.window.call(json!({"code": code}))
    }

    /// It prints the write's ID, and whom the session belongs to.
    fn writing(&self, id: &str, more: &str) -> String {
        let owner = format!("globals().setdefault('owner', '{}')", self.name);
        format!("print((await mcp_stub.write(id='{id}'{more})).data['written'], {owner})")
    }

    fn confirm(&mut self, id: String, reply: Reply) {
        assert_eq!(
            reply.fields["stdout"],
            json!([format!("{id} {}", self.name)]),
            "{}",
            reply.text
        );
        reply.success();
        self.confirmed.push(id);
    }

    /// An approval or a plan is for one entry of the server, so each rewrite may void one.
    fn blame_a_rewrite(&mut self, reply: &Reply) {
        self.rewrites_blamed += 1;
        assert!(self.rewrites_blamed <= self.stage.rewrites.load(SeqCst), "{}", reply.text);
    }

    fn write(&mut self) -> Result<(), Dropped> {
        let id = self.new_id();
        let reply = self.run(&self.writing(&id, ""))?;
        self.confirm(id, reply);
        Ok(())
    }

    fn run_a_job(&mut self) -> Result<(), Dropped> {
        let id = self.new_id();
        let code = self.writing(&id, &format!(", then='{id}'"));
        let started = self.window.call(json!({"code": code, "background": true}));
        self.stage.home.open_gate(&id);
        let job = started?.job();
        let ended = self.window.call(json!({"job": job}))?;
        self.confirm(id, ended);
        Ok(())
    }

    fn apply_a_plan(&mut self) -> Result<(), Dropped> {
        let ids = [(); 3].map(|()| self.new_id());
        let code = format!(
            "with runtime.plan() as plan:\n  for id in {ids:?}: await mcp_stub.write(id=id)\n\
             [result.data['written'] for result in await plan.apply()] == {ids:?}"
        );
        match self.run(&code)? {
            reply if reply.fields["stdout"] == json!(["True"]) => self.confirmed.extend(ids),
            reply => self.blame_a_rewrite(&reply.fails_with("since the plan was recorded")),
        }
        Ok(())
    }

    fn approve_a_write(&mut self, tool: &str, reason: &str) -> Result<(), Dropped> {
        let id = self.new_id();
        let code = format!("await mcp_stub.{tool}(id='{id}')");
        let mut reply = self.run(&code)?.fails_with(reason);
        loop {
            let page = format!("/approvals/{}", request_in(&reply.fails_with("/approvals/").text));
            let shown = self.window.visit(&format!("GET {page}"), "")?;
            let form =
                format!("choice=approve&{}", shown.header("location").split_once('?').unwrap().1);
            assert_eq!(self.window.visit(&format!("POST {page}"), &form)?.status, 303);
            reply = self.run(&code)?;
            if reply.status() == "success" {
                break;
            }
            self.blame_a_rewrite(&reply);
        }
        self.confirmed.push(id);
        Ok(())
    }

    fn write_after_outside_text(&mut self) -> Result<(), Dropped> {
        assert_contains(&self.run("(await mcp_stub.read_comment()).text")?.success(), "A stranger");
        self.approve_a_write("reopen_issue", "guard")
    }

    fn change_files_and_undo(&mut self) -> Result<(), Dropped> {
        let (home, id) = (self.stage.home, self.new_id());
        let folder = format!("files/{}/{id}", self.name);
        let (path, before) = (home.path(&folder), [("a", "first"), ("b", "second")]);
        before.iter().for_each(|(name, text)| home.write(&format!("{folder}/{name}"), text));
        let assert_holds = |expected: &[(&str, &str)]| {
            assert_eq!(path.read_dir().unwrap().count(), expected.len(), "{folder}");
            for (name, text) in expected {
                assert_eq!(home.read(&format!("{folder}/{name}")), *text, "{folder}");
            }
        };
        let code = format!(
            "from pathlib import Path\nhere = Path({path:?})\n\
             (here / 'a').rename(here / 'c').write_text('third'); (here / 'b').unlink()"
        );
        let changed = self.run(&code)?.success();
        assert_holds(&[("c", "third")]);
        let run = &changed.split("runtime.undo(\"").nth(1).expect(&changed)[..12];
        self.run(&format!("runtime.undo('{run}')"))?.success();
        assert_holds(&before);
        std::fs::remove_dir_all(path).unwrap();
        Ok(())
    }

    /// A run that is due when the bridge is killed is left to the next bridge, or recorded as dead.
    fn schedule_a_workflow(&mut self) -> Result<(), Dropped> {
        let id = self.new_id();
        let form = serde_urlencoded::to_string([("cron", RARELY), ("argument.id", &id)]).unwrap();
        assert_eq!(self.window.visit("POST /workflows/note/schedule", &form)?.status, 303);
        let home = self.stage.home;
        make_due(home, &self.state_folder);
        let query = "SELECT record ->> 'state' FROM workflow_runs
                     WHERE NOT is_running AND record ->> '$.arguments.id' = ?1";
        let (database, mut state) = (database_in(home, &self.state_folder), None);
        eventually("the scheduled run has ended", || {
            state = database.query_row(query, [&id], |row| row.get::<_, String>(0)).ok();
            state.is_some()
        });
        match &*state.unwrap() {
            "success" => self.confirmed.push(id),
            other => return Err(self.window.dropped(other)),
        }
        Ok(())
    }

    /// All users choose from the same names, so a mix-up of folders would show.
    fn deliver_a_file(&mut self) -> Result<(), Dropped> {
        let (id, file) = (self.new_id(), format!("{}.txt", self.serial));
        let code = format!(
            "print(load_memory('last'), runtime.get_audit_log(5), runtime.jobs())\n\
             save_memory('last', '{id}'); deliver(b'{id}', '{file}')"
        );
        self.run(&code)?.success();
        assert!(self.window.visit(&format!("GET /files/{file}"), "")?.text.ends_with(&id));
        Ok(())
    }

    fn kill_the_sandbox(&mut self) -> Result<(), Dropped> {
        self.run("import os; os.kill(os.getpid(), 9)")?.fails_with("killed by SIGKILL");
        Ok(())
    }

    /// That can fail the write that is on its way, or else the next one.
    fn kill_the_server(&mut self) -> Result<(), Dropped> {
        let reply = self.run("(await mcp_stub.probe()).data['pid']")?;
        let pid: u32 = reply.fields["stdout"][0].as_str().expect(&reply.text).parse().unwrap();
        let is_ours =
            processes_marked(&self.stage.home.path("stub").to_string_lossy()).contains(&pid);
        for is_first in [true, false] {
            let id = self.new_id();
            let stream = self.window.begin_call(json!({"code": self.writing(&id, "")}))?;
            if is_first && is_ours {
                signal(pid, Signal::KILL);
            }
            match self.window.reply(stream)? {
                reply if reply.status() == "success" => self.confirm(id, reply),
                reply => drop(reply.fails_with("it was killed by SIGKILL")),
            }
        }
        Ok(())
    }

    fn give_up(&mut self, cancels: bool) -> Result<(), Dropped> {
        let id = self.new_id();
        let stream = self.window.begin_call(json!({"code": self.writing(&id, "")}))?;
        // Not a wait: it picks the moment of the run at which the trouble comes.
        std::thread::sleep(Duration::from_micros(u64::from(self.random.next_u32() % 30_000)));
        if cancels { self.window.cancel(stream) } else { Ok(()) }
    }

    fn rewrite_the_config(&mut self) -> Result<(), Dropped> {
        let (home, edit) = (self.stage.home, format!("edit={}", self.random.next_u32()));
        self.stage.rewrites.fetch_add(1, SeqCst);
        home.configure("stub", home.stub("stub", &["issues", "comments", &edit]));
        Ok(())
    }
}
