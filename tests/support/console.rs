//! A running `mcp-bridge console`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::{Daemon, Home};

pub struct Console {
    /// With the key.
    pub address: String,
    pub host: String,
    pub process: Daemon,
}

impl Console {
    pub fn start(home: &Home, arguments: &[&str]) -> Self {
        let mut command = home.bridge(&[&["console"], arguments].concat());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let address = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self {
            host: address.split('/').nth(2).unwrap().to_owned(),
            address,
            process: Daemon(child),
        }
    }
}
