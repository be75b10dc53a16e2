//! A program that stays alive beside a measurement and prints readings, such as `nvidia-smi -lms`.

use std::io::{self, PipeReader, Read};
use std::os::unix::process::CommandExt;

use rustix::process::Signal;

use super::signal_group;
use super::strays::{self, Known, Role};

/// Dropping it kills the program.
pub struct Monitor {
    output: PipeReader,
    /// The start of a line whose end has not come yet.
    unfinished: Vec<u8>,
    /// Whether `new_lines` has found the end of its output.
    pub has_ended: bool,
    child: Known,
    _handle: duct::Handle,
}

impl Monitor {
    pub fn start(call: &duct::Expression) -> io::Result<Monitor> {
        let (output, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&output, true)?;
        let call = call.stdin_null().stderr_null().stdout_file(writer).before_spawn(|command| {
            command.process_group(0);
            Ok(())
        });
        let (handle, child) =
            strays::start(Role::Monitor, || call.start(), |handle| handle.pids()[0])?;
        Ok(Monitor { output, unfinished: Vec::new(), has_ended: false, child, _handle: handle })
    }

    /// The whole lines that it has printed since the last call. This never waits.
    pub fn new_lines(&mut self) -> String {
        self.has_ended = self.output.read_to_end(&mut self.unfinished).is_ok();
        let whole = memchr::memrchr(b'\n', &self.unfinished).map_or(0, |end| end + 1);
        String::from_utf8_lossy(self.unfinished.drain(..whole).as_slice()).into_owned()
    }

    pub fn pid(&self) -> i32 {
        self.child.pid
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        signal_group(self.child.pid, Signal::KILL);
    }
}
