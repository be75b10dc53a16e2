//! Hosts that the user's `ssh` reaches.

use std::path::PathBuf;
use std::process::Command;

use indexmap::IndexMap;

use super::transport::{Shell, Transport};
use crate::error::{Error, Result};
use crate::hostlist;
use crate::record::Recorder;

/// By default sshd starts to refuse connections when ten have yet to log in, and all hosts may be
/// behind one jump host.
const MOST_CONNECTING: usize = 8;

pub struct Ssh {
    /// By its name, each host as `ssh` takes it, perhaps with `user@`.
    destinations: IndexMap<String, String>,
    /// A file to read in place of the user's own config.
    config: Option<PathBuf>,
}

impl Ssh {
    pub fn new(hosts: Vec<String>, config: Option<PathBuf>) -> Result<Ssh> {
        if let Some(file) = config.as_ref().filter(|file| !file.exists()) {
            return Err(Error::usage(format!("{} does not exist", file.display())));
        }
        let named = hosts.into_iter().map(|host| (hostlist::name_of(&host).to_owned(), host));
        Ok(Ssh { destinations: named.collect(), config })
    }
}

impl Transport for Ssh {
    fn program(&self) -> &'static str {
        "ssh"
    }

    fn acquire(&mut self, _: &Recorder) -> Result<Vec<String>> {
        Ok(self.destinations.keys().cloned().collect())
    }

    fn shell(&self, host: &str, _has_prelude: bool) -> Shell {
        let mut command = Command::new(self.program());
        if let Some(file) = &self.config {
            command.arg("-F").arg(file);
        }
        // Nobody could answer the prompts of many hosts. An unknown key then fails the host.
        command.args(["-T", "-o", "BatchMode=yes", "-o", "RemoteCommand=none"]);
        command.args(["--", &self.destinations[host], "exec /bin/sh"]);
        Shell { command, logs_in: true, setup: String::new() }
    }

    fn most_connecting(&self) -> usize {
        MOST_CONNECTING
    }

    /// An sshd that is over its limit closes the connection before the key exchange.
    fn should_retry(&self, last_words: &str) -> bool {
        let signs = ["_exchange_identification", "Connection closed by", "Connection reset by"];
        signs.iter().any(|sign| last_words.contains(sign))
    }
}
