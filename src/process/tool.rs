//! Short calls to other programs, such as `git` and `nvidia-smi`, whose output `pipe` reads itself.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::strays::{self, Role};
use super::{memory_file, signal_group, stop};
use crate::error::{Context, Error, Result};

/// How often a call looks whether a signal has come.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

pub struct Tool {
    name: String,
    expression: duct::Expression,
    limit: Option<Duration>,
    is_interruptible: bool,
}

pub struct ToolOutput {
    /// None after a death by signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub enum ToolAnswer {
    Given(ToolOutput),
    /// The program ran past its limit. It has been sent SIGKILL, but one that is stuck in a driver
    /// does not die of that.
    TimedOut {
        pid: i32,
        error: Error,
    },
}

impl ToolOutput {
    pub fn is_ok(&self) -> bool {
        self.code == Some(0)
    }

    /// The end of what the program said of its failure.
    pub fn complaint(&self) -> String {
        let text = if self.stderr.trim().is_empty() { &self.stdout } else { &self.stderr };
        let lines: Vec<&str> =
            text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        match (&lines[lines.len().saturating_sub(3)..], self.code) {
            ([], Some(code)) => format!("exit {code}"),
            ([], None) => "killed by a signal".to_owned(),
            (last, _) => crate::text::shorten(&last.join(" "), 500).into_owned(),
        }
    }
}

impl Tool {
    pub fn new(
        program: impl AsRef<OsStr>,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Tool {
        let program = program.as_ref();
        let name = program.to_string_lossy().into_owned();
        Tool {
            name,
            expression: duct::cmd(program, arguments),
            limit: None,
            is_interruptible: true,
        }
    }

    /// Adjusts the call, as with `|call| call.dir(folder)`.
    pub fn with(self, adjust: impl FnOnce(&duct::Expression) -> duct::Expression) -> Tool {
        Tool { expression: adjust(&self.expression), ..self }
    }

    /// Gives the program this on its input, in place of nothing.
    pub fn input(self, text: String) -> Tool {
        Tool { expression: self.expression.stdin_bytes(text), ..self }
    }

    pub fn within(self, limit: Duration) -> Tool {
        Tool { limit: Some(limit), ..self }
    }

    /// For cleaning up, which goes on after a signal.
    pub fn despite_signals(self) -> Tool {
        Tool { is_interruptible: false, ..self }
    }

    /// Runs the program until it ends or its time is up.
    pub fn ask(self) -> Result<ToolAnswer> {
        let cannot = || format!("cannot run {}", self.name);
        // Files, as a pipe could be held open by a descendant.
        let stdout = memory_file().context(cannot)?;
        let stderr = memory_file().context(cannot)?;
        let call = (self.expression.unchecked().stdin_null())
            .stdout_file(stdout.try_clone().context(cannot)?)
            .stderr_file(stderr.try_clone().context(cannot)?)
            .before_spawn(|command| {
                command.process_group(0);
                Ok(())
            });
        let started = strays::start(Role::Work, || call.start(), |handle| handle.pids()[0]);
        let (handle, child) = started.context(cannot)?;
        let started = Instant::now();
        loop {
            if let Some(output) = handle.wait_timeout(CHECK_INTERVAL).context(cannot)? {
                let code = output.status.code();
                let output = ToolOutput { code, stdout: text_of(stdout), stderr: text_of(stderr) };
                return Ok(ToolAnswer::Given(output));
            }
            if let Some(limit) = self.limit.filter(|limit| started.elapsed() > *limit) {
                signal_group(child.pid, Signal::KILL);
                let limit = crate::text::duration(limit);
                let error = Error::failed(format!("{} gave no answer in {limit}", self.name));
                return Ok(ToolAnswer::TimedOut { pid: child.pid, error });
            }
            if self.is_interruptible {
                stop::check().inspect_err(|_| signal_group(child.pid, Signal::KILL))?;
            }
        }
    }

    /// Runs the program to its end. Its exit status is the caller's to judge.
    pub fn run(self) -> Result<ToolOutput> {
        match self.ask()? {
            ToolAnswer::Given(output) => Ok(output),
            ToolAnswer::TimedOut { error, .. } => Err(error),
        }
    }

    /// The output of a program that must succeed, without white space at its end.
    pub fn read(self) -> Result<String> {
        let name = self.name.clone();
        let output = self.run()?;
        if !output.is_ok() {
            return Err(Error::failed(format!("{name} failed: {}", output.complaint())));
        }
        Ok(output.stdout.trim_end().to_owned())
    }
}

fn text_of(mut file: File) -> String {
    let mut bytes = Vec::new();
    let _ = file.rewind().and_then(|()| file.take(64 << 20).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}
