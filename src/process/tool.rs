//! Short calls to other programs, such as `git` and `nvidia-smi`, whose output `pipe` reads itself.

use std::ffi::{OsStr, OsString};
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use super::{memory_file, signal, stop, strays};
use crate::error::{Context, Error, Result};

pub struct Tool {
    name: String,
    expression: duct::Expression,
    limit: Option<Duration>,
    is_interruptible: bool,
}

pub struct Output {
    /// None after a death by signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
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

    pub fn within(self, limit: Duration) -> Tool {
        Tool { limit: Some(limit), ..self }
    }

    /// For cleaning up, which goes on after a signal.
    pub fn despite_signals(self) -> Tool {
        Tool { is_interruptible: false, ..self }
    }

    /// Runs the program to its end. Its exit status is the caller's to judge.
    pub fn run(self) -> Result<Output> {
        let cannot = || format!("cannot run {}", self.name);
        // Files, as a pipe could be held open by a descendant.
        let mut files = [memory_file().context(cannot)?, memory_file().context(cannot)?];
        let call = (self.expression.unchecked().stdin_null())
            .stdout_file(files[0].try_clone().context(cannot)?)
            .stderr_file(files[1].try_clone().context(cannot)?)
            .before_spawn(|command| {
                command.process_group(0);
                Ok(())
            });
        let start =
            || call.start().map(|handle| (handle.pids()[0], handle)).map(|(pid, h)| (h, pid));
        let (handle, known) = strays::start(start).context(cannot)?;
        let (started, exit) = (Instant::now(), super::child::exit_descriptor(known.0));
        let code = loop {
            if let Some(output) = handle.try_wait().context(cannot)? {
                break output.status.code();
            }
            let late = self.limit.filter(|limit| started.elapsed() > *limit).map(|limit| {
                let limit = crate::text::duration(limit);
                Error::failed(format!("{} gave no answer in {limit}", self.name))
            });
            if let Some(error) = late.or(stop::check().err().filter(|_| self.is_interruptible)) {
                // No wait: a program stuck in a driver does not die. A later sweep reaps it.
                signal(-known.0, libc::SIGKILL);
                std::mem::forget(handle);
                return Err(error);
            }
            let pause = Duration::from_millis(if exit.is_some() { 50 } else { 2 });
            stop::poll(&mut [stop::readable(super::child::raw(&exit))], Some(pause));
        };
        let [stdout, stderr] = files.each_mut().map(|file| {
            let mut bytes = Vec::new();
            let _ = file.rewind().and_then(|()| file.take(64 << 20).read_to_end(&mut bytes));
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Ok(Output { code, stdout, stderr })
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
