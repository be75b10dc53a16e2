//! Finds cuBLASLt and NCCL: on the loader's path, in a toolkit, or among conda's or pip's packages.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::template::probes::python_package;
use crate::template::software::Software;

const LIMIT: Duration = Duration::from_secs(30);

/// The first that this driver and GPU can use. CUDA 12 needs driver 525, and CUDA 13 needs 580 and sm_75.
pub fn cublaslt(software: &Software, driver: Option<&str>, sm: Option<usize>) -> Option<String> {
    let driver = branch_of(driver?)?;
    let usable = [
        ("libcublasLt.so.13", driver >= 580 && sm >= Some(75)),
        ("libcublasLt.so.12", driver >= 525),
    ];
    let names = Vec::from_iter(usable.into_iter().filter_map(|(name, fits)| fits.then_some(name)));
    find(software, &names, None, || folders_of_wheels(software, "cublas"))
}

/// pip's NCCL for CUDA 13 has the same name and folder as that for CUDA 12.
pub fn nccl(software: &Software, driver: Option<&str>) -> Option<String> {
    let wheels = || {
        let is_old = driver.and_then(branch_of).is_some_and(|driver| driver < 580);
        let is_too_new = is_old
            && python_package(software, "nvidia-nccl-cu13").is_ok_and(|found| !found.is_empty());
        if is_too_new { Vec::new() } else { folders_of_wheels(software, "nccl") }
    };
    find(software, &["libnccl.so.2"], software.variable("NCCL_HOME"), wheels)
}

/// 580 for the driver 580.65.06.
fn branch_of(driver: &str) -> Option<u32> {
    driver.split('.').next()?.parse().ok()
}

/// What the user has chosen comes first, then the system's, then pip's.
fn find(
    software: &Software,
    names: &[&str],
    home: Option<String>,
    wheels: impl FnOnce() -> Vec<PathBuf>,
) -> Option<String> {
    let first_in = |folders: Vec<PathBuf>| {
        let paths = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        software.first_existing(&Vec::from_iter(paths))
    };
    let found = first_in(chosen_folders(software, home))
        .or_else(|| first_in(loaders_folders(software, names)))
        .or_else(|| first_in(wheels()));
    Some(found?.display().to_string())
}

fn chosen_folders(software: &Software, home: Option<String>) -> Vec<PathBuf> {
    let of_prefix = |prefix: PathBuf| [prefix.join("lib64"), prefix.join("lib")];
    let path = software.variable("LD_LIBRARY_PATH").unwrap_or_default();
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].map(|name| software.variable(name));
    let compiler = software.find_program("nvcc");
    let of_compiler =
        compiler.as_deref().and_then(|nvcc| nvcc.ancestors().nth(2)).map(PathBuf::from);
    let toolkits = named.into_iter().flatten().map(PathBuf::from).chain(of_compiler);

    let mut folders = Vec::from_iter(home.map(PathBuf::from).into_iter().flat_map(of_prefix));
    folders.extend(std::env::split_paths(&path));
    folders.extend(toolkits.chain(["/usr/local/cuda".into()]).flat_map(of_prefix));
    folders.retain(|folder| folder.is_absolute());
    folders
}

/// Those in which the loader's cache has one of the names.
fn loaders_folders(software: &Software, names: &[&str]) -> Vec<PathBuf> {
    let cache = software.output("/sbin/ldconfig", &["-p"], LIMIT).unwrap_or_default();
    let files = cache.lines().filter_map(|line| Some(Path::new(line.split_once(" => ")?.1)));
    let wanted = files.filter(|file| names.iter().any(|name| file.ends_with(name)));
    wanted.filter_map(Path::parent).map(PathBuf::from).collect()
}

/// The wheels of CUDA 13 share a folder, and those of CUDA 12 have one each.
fn folders_of_wheels(software: &Software, wheel: &str) -> Vec<PathBuf> {
    let script = "import sys; print(*sys.path, sep='\\n')";
    let path = software.output("python3", &["-B", "-c", script], LIMIT).unwrap_or_default();
    let sites = path.lines().map(Path::new).filter(|site| site.is_absolute());
    sites
        .flat_map(|site| ["cu13", wheel].map(|part| site.join("nvidia").join(part).join("lib")))
        .collect()
}
