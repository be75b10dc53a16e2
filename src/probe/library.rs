//! Opens a library by its path. cudarc has the types of cuBLASLt and NCCL, but looks for the libraries
//! only on the loader's path, where pip's are not.

use std::path::Path;

use crate::error::{Error, Result};

/// What the loader has said.
pub fn reason(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

pub fn unusable(path: &Path, error: &libloading::Error) -> Error {
    Error::failed(format!("cannot use {}: {}", path.display(), reason(error)))
}

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// NCCL logs through C's stdout. In a pipe that would hold lines back, and cut ours in two.
pub fn print_whole_lines() {
    // SAFETY: nothing has used that stream yet.
    unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0) };
}

/// It stays open until the process ends.
pub fn open(path: &Path) -> Result<&'static libloading::Library> {
    // SAFETY: the user has named this library, or has installed it.
    let library = unsafe { libloading::Library::new(path) };
    Ok(Box::leak(Box::new(library.map_err(|error| unusable(path, &error))?)))
}

/// Declares a struct of a library's functions, with `open`, which fails if the library lacks one.
macro_rules! functions {
    ($name:ident { $($function:ident($($parameter:ty),*) -> $result:ty;)* }) => {
        #[allow(non_snake_case)]
        #[derive(Clone, Copy)]
        struct $name {
            $($function: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl $name {
            fn open(path: &std::path::Path) -> crate::error::Result<$name> {
                let library = super::library::open(path)?;
                let lacking = |error| super::library::unusable(path, &error);
                // SAFETY: each function is declared as in the library's header.
                Ok($name {
                    $($function: *unsafe { library.get(stringify!($function)) }.map_err(lacking)?,)*
                })
            }
        }
    };
}

pub(super) use functions;
