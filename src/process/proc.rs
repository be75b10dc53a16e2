//! What `/proc` says of processes.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;

pub struct Process {
    pub pid: i32,
    pub name: String,
    pub is_zombie: bool,
    pub is_kernel: bool,
    pub parent: i32,
    pub group: i32,
    /// CPU time in clock ticks: its own, and that of the children that it has waited for.
    pub ticks: u64,
    pub children_ticks: u64,
}

pub fn read(pid: i32) -> Option<Process> {
    const KERNEL_THREAD: u64 = 0x0020_0000;
    // The kernel gives the whole line at once, and the fields that are wanted come early in it.
    let mut buffer = [0; 512];
    let length = File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut buffer).ok()?;
    let stat = String::from_utf8_lossy(&buffer[..length]);
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let fields: Vec<&str> = rest.split(' ').take(15).collect();
    let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
    Some(Process {
        pid,
        name: name.to_owned(),
        is_zombie: fields[0] == "Z",
        is_kernel: number(6)? & KERNEL_THREAD != 0,
        parent: number(1)? as i32,
        group: number(2).unwrap_or(0) as i32,
        ticks: number(11)? + number(12)?,
        children_ticks: number(13)? + number(14)?,
    })
}

pub fn is_alive(pid: i32) -> bool {
    read(pid).is_some_and(|process| !process.is_zombie)
}

/// The children of the thread that has this folder. None if the kernel does not list them.
pub fn children(thread: impl AsRef<Path>) -> Option<Vec<i32>> {
    let list = std::fs::read_to_string(thread.as_ref().join("children")).ok()?;
    Some(list.split_whitespace().flat_map(str::parse).collect())
}

/// All but most of the kernel's threads, of which a large machine has thousands.
pub fn all() -> HashMap<i32, Process> {
    let threads =
        read(2).filter(|starter| starter.is_kernel).and_then(|_| children("/proc/2/task/2"));
    let threads: HashSet<i32> = threads.into_iter().flatten().collect();
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|pid| !threads.contains(pid)).filter_map(|pid| Some((pid, read(pid)?))).collect()
}

/// Whether `pid` is this process or descends from it, given a way to find parents.
pub fn is_ours(pid: i32, parent_of: impl Fn(i32) -> Option<i32>) -> bool {
    let me = std::process::id() as i32;
    std::iter::successors(Some(pid), |pid| parent_of(*pid)).take(1000).any(|pid| pid == me)
}
