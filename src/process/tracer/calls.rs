//! The system calls that the tracer stops at, and the seccomp filter that picks them out.

use std::io;

use libc::{c_long, sock_filter};

use super::registers::Registers;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xC000_00B7;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
const ARCHITECTURE: u32 = 0;

/// The size of the buffer with which glibc's `realpath` calls `readlink`. gcc has it do so for each
/// part of each header's path, which makes four fifths of a compiler's calls.
const REALPATH_BUFFER: u32 = 1023;

/// The positions of a path among a call's arguments, and of the folder that it starts from.
#[derive(Clone, Copy)]
pub struct PathArgument {
    pub folder: Option<usize>,
    pub path: usize,
}

const fn plain(path: usize) -> PathArgument {
    PathArgument { folder: None, path }
}

const fn at(folder: usize) -> PathArgument {
    PathArgument { folder: Some(folder), path: folder + 1 }
}

#[derive(Clone, Copy)]
pub enum Call {
    Look(PathArgument),
    /// Its flags follow the path.
    Open(PathArgument),
    /// A pointer to its flags follows the path.
    OpenHow(PathArgument),
    Run(PathArgument),
    Write(PathArgument),
    Symlink(PathArgument),
    Link(PathArgument, PathArgument),
    Rename(PathArgument, PathArgument),
    /// It traces a process, or starts one that no tracer can follow, as LeakSanitizer does.
    Trace,
    /// From here on its paths mean other files than ours do.
    ChangeRoot,
}

/// When a call is stopped at, by the lower half of one argument.
#[derive(Clone, Copy)]
enum When {
    Always,
    With(usize, i32),
    Without(usize, i32),
    Unless(usize, u32),
}

#[rustfmt::skip]
const CALLS: &[(c_long, Call, When)] = {
    use {Call::*, When::*, libc::*};
    &[
        (SYS_openat, Open(at(0)), Always),
        (SYS_newfstatat, Look(at(0)), Without(3, AT_EMPTY_PATH)),
        (SYS_statx, Look(at(0)), Without(2, AT_EMPTY_PATH)),
        (SYS_faccessat, Look(at(0)), Always),
        (SYS_faccessat2, Look(at(0)), Always),
        (SYS_readlinkat, Look(at(0)), Unless(3, REALPATH_BUFFER)),
        (SYS_chdir, Look(plain(0)), Always),
        (SYS_openat2, OpenHow(at(0)), Always),
        (SYS_execve, Run(plain(0)), Always),
        (SYS_execveat, Run(at(0)), Always),
        (SYS_mkdirat, Write(at(0)), Always),
        (SYS_unlinkat, Write(at(0)), Always),
        (SYS_truncate, Write(plain(0)), Always),
        (SYS_symlinkat, Symlink(at(1)), Always),
        (SYS_linkat, Link(at(0), at(2)), Always),
        (SYS_renameat2, Rename(at(0), at(2)), Always),
        (SYS_ptrace, Trace, Always),
        (SYS_clone, Trace, With(0, CLONE_UNTRACED)),
        (SYS_chroot, ChangeRoot, Always),
        (SYS_pivot_root, ChangeRoot, Always),
    ]
};

/// Calls that only some architectures have.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OLDER_CALLS: &[(c_long, Call, When)] = {
    use {Call::*, When::*, libc::*};
    &[
        (SYS_readlink, Look(plain(0)), Unless(2, REALPATH_BUFFER)),
        (SYS_open, Open(plain(0)), Always),
        (SYS_stat, Look(plain(0)), Always),
        (SYS_lstat, Look(plain(0)), Always),
        (SYS_access, Look(plain(0)), Always),
        (SYS_creat, Write(plain(0)), Always),
        (SYS_mkdir, Write(plain(0)), Always),
        (SYS_rmdir, Write(plain(0)), Always),
        (SYS_unlink, Write(plain(0)), Always),
        (SYS_symlink, Symlink(plain(1)), Always),
        (SYS_link, Link(plain(0), plain(1)), Always),
        (SYS_rename, Rename(plain(0), plain(1)), Always),
        (SYS_renameat, Rename(at(0), at(2)), Always),
    ]
};
/// The `libc` crate has no name for `renameat` here.
#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: &[(c_long, Call, When)] = &[(38, Call::Rename(at(0), at(2)), When::Always)];

/// The call that a stopped process is about to make, and its arguments. It is an error if the
/// process is of another architecture, such as 32-bit x86.
pub fn current(pid: i32) -> io::Result<Option<(Call, [u64; 6])>> {
    let registers = match Registers::of(pid) {
        // It has been killed meanwhile.
        Err(error) if error.raw_os_error().is_some() => return Ok(None),
        registers => registers?,
    };
    let arguments = registers.arguments();
    let is_it = |(known, _, when): &&(c_long, Call, When)| {
        let has_flag = |position: usize, flag: i32| arguments[position] as i32 & flag != 0;
        *known as u64 == registers.call()
            && !matches!(*when, When::With(position, flag) if !has_flag(position, flag))
    };
    Ok(CALLS.iter().chain(OLDER_CALLS).find(is_it).map(|(_, call, _)| (*call, arguments)))
}

fn filter() -> Vec<sock_filter> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
    let instruction = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    // Offsets in `struct seccomp_data`.
    let load = |offset| instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let (number, architecture) = (load(0), load(4));
    let argument = |position: usize| load(16 + 8 * position as u32);
    // Each skips one number of instructions if it holds, and the other if not.
    let equals = |value, yes, no| instruction(BPF_JMP | BPF_JEQ, value, yes, no);
    let has = |flag: i32, yes, no| instruction(BPF_JMP | BPF_JSET, flag as u32, yes, no);
    let answer = |action| instruction(BPF_RET, action, 0, 0);
    let (stop, pass) = (answer(libc::SECCOMP_RET_TRACE), answer(libc::SECCOMP_RET_ALLOW));

    let mut program = vec![architecture, equals(ARCHITECTURE, 1, 0), stop, number];
    for (call, _, when) in CALLS.iter().chain(OLDER_CALLS) {
        let body = match *when {
            When::Always => vec![stop],
            When::With(position, flag) => vec![argument(position), has(flag, 0, 1), stop, pass],
            When::Without(position, flag) => vec![argument(position), has(flag, 1, 0), stop, pass],
            When::Unless(position, value) => {
                vec![argument(position), equals(value, 1, 0), stop, pass]
            }
        };
        program.push(equals(*call as u32, 0, body.len() as u8));
        program.extend(body);
    }
    // io_uring opens files with no system call. Programs do without it, as on an old kernel.
    let absent = answer(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
    program.extend([equals(libc::SYS_io_uring_setup as u32, 0, 1), absent, pass]);
    program
}

/// Has this process and its descendants stop at each of the calls.
pub fn install_filter() -> io::Result<()> {
    if ARCHITECTURE == 0 {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let mut filter = filter();
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let install = |flags: libc::c_ulong| {
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: the program and its instructions are live.
        unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) == 0 }
    };
    // Without this flag, kernels before 5.16 slow a filtered process down to guard its speculation.
    let install = || install(libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW) || install(0);
    if install() {
        return Ok(());
    }
    // Any user but root must first give up setuid programs.
    rustix::thread::set_no_new_privs(true)?;
    if install() { Ok(()) } else { Err(io::Error::last_os_error()) }
}
