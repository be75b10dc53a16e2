//! Hosts that the user's `ssh` reaches.

use std::cell::Cell;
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

/// Unless the prelude says otherwise, a host's address is the one at which sshd was reached.
const FIND_ADDRESS: &str = r#"set -- ${SSH_CONNECTION-}
case ${3-} in 127.* | ::1) ;; *) export PIPE_ADDRESS="${PIPE_ADDRESS:-${3-}}" ;; esac"#;

pub struct Ssh {
    /// By its name, each host as `ssh` takes it, perhaps with `user@`.
    destinations: IndexMap<String, String>,
    /// A file to read in place of the user's own config.
    config: Option<PathBuf>,
    /// OpenSSH before 7.6 refuses the option `RemoteCommand`.
    knows_remote_command: Cell<bool>,
}

impl Ssh {
    pub fn new(hosts: Vec<String>, config: Option<PathBuf>) -> Result<Ssh> {
        if let Some(file) = config.as_ref().filter(|file| !file.exists()) {
            return Err(Error::usage(format!("{} does not exist", file.display())));
        }
        let named = hosts.into_iter().map(|host| (hostlist::name_of(&host).to_owned(), host));
        Ok(Ssh { destinations: named.collect(), config, knows_remote_command: Cell::new(true) })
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
        command.args(["-T", "-o", "BatchMode=yes"]);
        if self.knows_remote_command.get() {
            command.args(["-o", "RemoteCommand=none"]);
        }
        command.args(["--", &self.destinations[host], "exec /bin/sh"]);
        Shell { command, logs_in: true, setup: FIND_ADDRESS.to_owned() }
    }

    fn most_connecting(&self) -> usize {
        MOST_CONNECTING
    }

    fn should_retry(&self, last_words: &str) -> bool {
        if last_words.contains("Bad configuration option: remotecommand") {
            self.knows_remote_command.set(false);
            return true;
        }
        // An sshd that is over its limit closes the connection before the key exchange.
        let signs = ["_exchange_identification", "Connection closed by", "Connection reset by"];
        signs.iter().any(|sign| last_words.contains(sign))
    }
}
