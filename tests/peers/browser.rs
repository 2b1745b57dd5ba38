//! Headless Chromium, driven through `browser.cjs`.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::node;
use crate::support::{Home, await_exit};

pub struct Browser {
    driver: Child,
    answers: Lines<BufReader<ChildStdout>>,
    host: String,
}

impl Browser {
    pub fn at(home: &Home, address: &str) -> Self {
        let chromium = which::which("chromium").expect("run .ci/install-tools");
        let mut command = node(home, "browser.cjs");
        let mut driver =
            command.arg(chromium).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(driver.stdout.take().unwrap()).lines();
        let mut browser =
            Self { driver, answers, host: address.split('/').nth(2).unwrap().to_owned() };
        browser.run(&format!("await page.goto({address:?})"));
        browser
    }

    /// `script` can use the helpers of `browser.cjs`.
    #[track_caller]
    pub fn run(&mut self, script: &str) -> Value {
        writeln!(self.driver.stdin.as_mut().unwrap(), "{}", json!(script)).unwrap();
        let mut answer: Value = self.answers.next().unwrap().unwrap().parse().unwrap();
        assert!(answer["error"].is_null(), "{script}\n{}", answer["error"].as_str().unwrap());
        answer["value"].take()
    }

    #[track_caller]
    pub fn visit(&mut self, path: &str, script: &str) -> Value {
        self.run(&format!(
            "await visit({}); {script}",
            json!(format!("http://{}{path}", self.host))
        ))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        drop(self.driver.stdin.take());
        // A second panic would abort the suite.
        if !std::thread::panicking() {
            await_exit(&mut self.driver);
        }
    }
}
