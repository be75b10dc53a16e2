//! One rank's use of NCCL. Its calls go to the default stream of the thread's current GPU.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

use cudarc::nccl::sys::{
    ncclComm_t as Handle, ncclDataType_t as DataType, ncclRedOp_t as Reduction, ncclUniqueId,
};

use super::gpu::{Buffer, Event};
use super::library::functions;
use crate::error::{Error, Result};

/// By this the ranks of one communicator find one another.
pub type Id = [c_char; 128];

const FLOAT: DataType = DataType::ncclFloat32;

functions!(Functions {
    ncclGetErrorString(c_int) -> *const c_char;
    ncclGetVersion(*mut c_int) -> c_int;
    ncclGetUniqueId(*mut ncclUniqueId) -> c_int;
    ncclCommInitRank(*mut Handle, c_int, ncclUniqueId, c_int) -> c_int;
    ncclCommGetAsyncError(Handle, *mut c_int) -> c_int;
    ncclCommDestroy(Handle) -> c_int;
    ncclGroupStart() -> c_int;
    ncclGroupEnd() -> c_int;
    ncclAllReduce(u64, u64, usize, DataType, Reduction, Handle, *mut c_void) -> c_int;
    ncclReduceScatter(u64, u64, usize, DataType, Reduction, Handle, *mut c_void) -> c_int;
    ncclAllGather(u64, u64, usize, DataType, Handle, *mut c_void) -> c_int;
    ncclSend(u64, usize, DataType, c_int, Handle, *mut c_void) -> c_int;
    ncclRecv(u64, usize, DataType, c_int, Handle, *mut c_void) -> c_int;
});

#[derive(Clone, Copy)]
pub struct Nccl(Functions);

impl Nccl {
    pub fn open(path: &Path) -> Result<Nccl> {
        super::library::print_whole_lines();
        Functions::open(path).map(Nccl)
    }

    fn check(&self, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives a constant text for any status.
        let text = unsafe { CStr::from_ptr((self.0.ncclGetErrorString)(status)) };
        Err(Error::failed(format!("NCCL: {}", text.to_string_lossy())))
    }

    pub fn version(&self) -> Result<String> {
        let mut code = 0;
        // SAFETY, here and in the next two: the library writes only to the value that it is given.
        self.check(unsafe { (self.0.ncclGetVersion)(&mut code) })?;
        Ok(format!("{}.{}.{}", code / 10_000, code / 100 % 100, code % 100))
    }

    pub fn new_id(&self) -> Result<Id> {
        let mut id = ncclUniqueId { internal: [0; 128] };
        self.check(unsafe { (self.0.ncclGetUniqueId)(&mut id) }).map(|()| id.internal)
    }

    /// Waits until all ranks have joined.
    pub fn join(self, id: Id, rank: u64, ranks: u64) -> Result<Communicator> {
        let (mut handle, id, agreed) = (null_mut(), ncclUniqueId { internal: id }, Buffer::new(8)?);
        self.check(unsafe {
            (self.0.ncclCommInitRank)(&mut handle, ranks as c_int, id, rank as c_int)
        })?;
        Ok(Communicator { nccl: self, handle, rank, ranks, agreed })
    }
}

pub struct Communicator {
    nccl: Nccl,
    handle: Handle,
    pub rank: u64,
    pub ranks: u64,
    agreed: Buffer,
}

// SAFETY: the handle lives until `leave`, and the addresses are the GPU's. Counts are of floats.
impl Communicator {
    pub fn all_reduce(&self, input: Buffer, output: Buffer, count: u64) -> Result<()> {
        let (call, sum) = (self.nccl.0.ncclAllReduce, Reduction::ncclSum);
        self.nccl.check(unsafe {
            call(input.address, output.address, count as usize, FLOAT, sum, self.handle, null_mut())
        })
    }

    pub fn reduce_scatter(&self, input: Buffer, output: Buffer, share: u64) -> Result<()> {
        let (call, sum) = (self.nccl.0.ncclReduceScatter, Reduction::ncclSum);
        self.nccl.check(unsafe {
            call(input.address, output.address, share as usize, FLOAT, sum, self.handle, null_mut())
        })
    }

    pub fn all_gather(&self, input: Buffer, output: Buffer, share: u64) -> Result<()> {
        let call = self.nccl.0.ncclAllGather;
        self.nccl.check(unsafe {
            call(input.address, output.address, share as usize, FLOAT, self.handle, null_mut())
        })
    }

    pub fn all_to_all(&self, input: Buffer, output: Buffer, share: u64) -> Result<()> {
        let (nccl, count) = (&self.nccl, share as usize);
        nccl.check(unsafe { (nccl.0.ncclGroupStart)() })?;
        for peer in 0..self.ranks {
            for (call, buffer) in [(nccl.0.ncclSend, input), (nccl.0.ncclRecv, output)] {
                let address = buffer.address + 4 * share * peer;
                nccl.check(unsafe {
                    call(address, count, FLOAT, peer as c_int, self.handle, null_mut())
                })?;
            }
        }
        nccl.check(unsafe { (nccl.0.ncclGroupEnd)() })
    }

    /// The largest of the ranks' values. No rank has it before all have asked.
    pub fn largest(&self, own: f64) -> Result<f64> {
        let (call, place) = (self.nccl.0.ncclAllReduce, self.agreed.address);
        self.agreed.write(&[own.to_bits()])?;
        self.nccl.check(unsafe {
            call(
                place,
                place,
                1,
                DataType::ncclFloat64,
                Reduction::ncclMax,
                self.handle,
                null_mut(),
            )
        })?;
        self.wait()?;
        self.agreed.read().map(|[bits]| f64::from_bits(bits))
    }

    /// Gives the end of the work so far, once that has passed. It polls, as a wait in the driver would
    /// never end after a failure inside NCCL.
    pub fn wait(&self) -> Result<Event> {
        let (end, mut state) = (Event::now()?, 0);
        while !end.has_passed()? {
            self.nccl
                .check(unsafe { (self.nccl.0.ncclCommGetAsyncError)(self.handle, &mut state) })?;
            self.nccl.check(state)?;
            std::thread::yield_now();
        }
        Ok(end)
    }

    pub fn leave(self) -> Result<()> {
        self.nccl.check(unsafe { (self.nccl.0.ncclCommDestroy)(self.handle) })
    }
}
