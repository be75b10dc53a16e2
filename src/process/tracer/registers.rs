//! The registers of a process that is stopped at a system call.

use std::io;

/// Places in the kernel's `user_regs_struct`, and its length.
struct Layout {
    call: usize,
    arguments: [usize; 6],
    length: usize,
}

const IS_X86_64: bool = cfg!(target_arch = "x86_64");

const LAYOUT: Layout = if IS_X86_64 {
    Layout { call: 15, arguments: [14, 13, 12, 7, 9, 8], length: 27 }
} else {
    Layout { call: 8, arguments: [0, 1, 2, 3, 4, 5], length: 34 }
};

/// Whether a call can be replaced and made again. What follows is of x86-64 alone.
pub const CAN_REPLACE_CALL: bool = IS_X86_64;
const RAX: usize = 10;
const RIP: usize = 16;
const RSP: usize = 19;
/// In bytes, of the `syscall` instruction.
const CALL_LENGTH: u64 = 2;

#[derive(Clone, Copy)]
pub struct Registers([u64; LAYOUT.length]);

impl Registers {
    /// The error is `Unsupported` if the process is of another architecture, such as 32-bit x86.
    pub fn of(pid: i32) -> io::Result<Registers> {
        let mut registers = Registers([0; _]);
        let mut room = registers.as_room();
        // SAFETY: the kernel writes no more than the room that it is told of.
        checked(unsafe {
            libc::ptrace(libc::PTRACE_GETREGSET, pid, libc::NT_PRSTATUS, &raw mut room)
        })?;
        if room.iov_len != size_of::<Registers>() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(registers)
    }

    pub fn give_to(mut self, pid: i32) -> io::Result<()> {
        let mut room = self.as_room();
        // SAFETY: the kernel reads no more than the room that it is told of.
        checked(unsafe {
            libc::ptrace(libc::PTRACE_SETREGSET, pid, libc::NT_PRSTATUS, &raw mut room)
        })
    }

    fn as_room(&mut self) -> libc::iovec {
        libc::iovec { iov_base: self.0.as_mut_ptr().cast(), iov_len: size_of::<Registers>() }
    }

    pub fn call(&self) -> u64 {
        self.0[LAYOUT.call]
    }

    pub fn arguments(&self) -> [u64; 6] {
        LAYOUT.arguments.map(|place| self.0[place])
    }

    /// With another call in place of the one that is about to be made.
    pub fn calling(mut self, call: libc::c_long, arguments: &[u64]) -> Registers {
        self.0[LAYOUT.call] = call as u64;
        for (place, argument) in LAYOUT.arguments.into_iter().zip(arguments) {
            self.0[place] = *argument;
        }
        self
    }

    /// As they were just before the call. None is then under way, so the kernel restarts none.
    pub fn before_call(mut self) -> Registers {
        self.0[RIP] -= CALL_LENGTH;
        self.0[RAX] = self.call();
        self.0[LAYOUT.call] = u64::MAX;
        self
    }

    /// Whether the process has not got past the call at which it had the `earlier` registers.
    pub fn are_still_at(&self, earlier: &Registers) -> bool {
        let places = [earlier.0[RIP], earlier.before_call().0[RIP]];
        self.0[RSP] == earlier.0[RSP] && places.contains(&self.0[RIP])
    }
}

/// The result of a call that gives -1 and sets `errno` when it fails, as `ptrace` does.
pub fn checked(result: libc::c_long) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
