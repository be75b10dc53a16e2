//! Which of the caller's variables each kind of step sees. `docs/internals/build-cache.md` lists them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::LazyLock;

use indexmap::IndexMap;

use crate::machine::quiet::{HELD_BY_PARENT, Quiet};
use crate::plan::action::Job;
use crate::secrets;

/// What a build sees, and its key covers.
#[rustfmt::skip]
pub const KEYED: [&str; 63] = [
    "AR", "AS", "CC", "CPP", "CXX", "FC", "LD", "CFLAGS", "CPPFLAGS", "CXXFLAGS", "FCFLAGS", "FFLAGS",
    "LDFLAGS", "LDLIBS", "LIBS", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH",
    "LD_LIBRARY_PATH", "LD_RUN_PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "CUDA_HOME",
    "CUDA_PATH", "CUDAARCHS", "CUDACXX", "CUDAFLAGS", "CUDAHOSTCXX", "NVCC_APPEND_FLAGS", "NVCC_CCBIN",
    "NVCC_PREPEND_FLAGS", "HIP_PATH", "HIP_PLATFORM", "ROCM_HOME", "ROCM_PATH", "MPI_HOME",
    "OPAL_PREFIX", "LOADEDMODULES", "CONDA_PREFIX", "VIRTUAL_ENV", "PYTHONPATH", "CARGO_HOME",
    "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "RUSTFLAGS", "CARGO_BUILD_TARGET", "JAVA_HOME", "GOROOT", "GOPATH",
    "GOENV", "GOFLAGS", "GOTOOLCHAIN", "GOEXPERIMENT", "GOAMD64", "GOARM64", "CGO_ENABLED", "CGO_CFLAGS",
    "CGO_LDFLAGS", "CMAKE_GENERATOR", "CMAKE_TOOLCHAIN_FILE", "TORCH_CUDA_ARCH_LIST", "XDG_CONFIG_HOME",
];

/// What a build sees without its key covering it, besides proxies and credentials.
#[rustfmt::skip]
const PASSED: [&str; 18] = [
    "PATH", "HOME", "TMPDIR", "USER", "LOGNAME", "SSH_AUTH_SOCK", "SSL_CERT_FILE", "SSL_CERT_DIR",
    "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NETRC", "PIP_INDEX_URL", "CCACHE_DIR", "PIPE_CACHE",
    "PIPE_LOCK", "GOPROXY", "GOCACHE", "GOMODCACHE",
];

/// The starts of the names that bear on performance, which the record keeps and containers are given.
#[rustfmt::skip]
const PERFORMANCE: [&str; 47] = [
    "NCCL_", "RCCL_", "CUDA_", "CUBLAS", "CUDNN_", "NVIDIA_TF32", "NVSHMEM_", "HIP_", "HIPBLAS", "HSA_",
    "ROCR_", "ROCBLAS_", "GPU_", "OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "UCX_", "UCC_", "FI_",
    "OMPI_MCA_", "I_MPI_", "MPICH_", "PYTORCH_", "TORCH_", "MALLOC_", "GLIBC_TUNABLES",
    "SHARP_", "HCOLL_", "OFI_NCCL_", "PRTE_MCA_", "PMIX_MCA_", "RAYON_", "TOKIO_WORKER", "JULIA_NUM", "NUMBA_",
    "NUMEXPR_", "BLIS_", "XLA_", "JAX_", "TF_XLA", "TF_NUM_", "TRITON_", "VLLM_", "MIMALLOC_", "TCMALLOC_",
];
/// The whole names of those that tune the runtimes of Go, Java, Node, Ruby and Python.
#[rustfmt::skip]
const OF_RUNTIMES: [&str; 17] = [
    "GOMAXPROCS", "GOGC", "GOMEMLIMIT", "GODEBUG", "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS",
    "JAVA_OPTS", "NODE_OPTIONS", "UV_THREADPOOL_SIZE", "RUBYOPT", "RUBY_YJIT_ENABLE", "PYTHONOPTIMIZE",
    "PYTHONMALLOC", "PYTHONDONTWRITEBYTECODE", "PYTHON_GIL", "PYTHON_JIT",
];

/// In these, `C.UTF-8` is like `C`. But each program of a build would load a file for each, and stop for the tracer.
#[rustfmt::skip]
const PLAIN_LOCALE_PARTS: [&str; 11] = [
    "LC_ADDRESS", "LC_COLLATE", "LC_IDENTIFICATION", "LC_MEASUREMENT", "LC_MESSAGES", "LC_MONETARY", "LC_NAME",
    "LC_NUMERIC", "LC_PAPER", "LC_TELEPHONE", "LC_TIME",
];

pub const DEVICE_ORDER: &str = "CUDA_DEVICE_ORDER";

pub type Environment = Vec<(OsString, OsString)>;

static FOR_BUILDS: LazyLock<Environment> = LazyLock::new(|| {
    let is_seen = |name: &str, value: &OsStr| {
        KEYED.contains(&name)
            || PASSED.contains(&name)
            || is_proxy(name)
            || secrets::is_secret(name, &value.to_string_lossy())
    };
    let seen = std::env::vars_os()
        .filter(|(name, value)| name.to_str().is_some_and(|name| is_seen(name, value)));
    seen.chain([("LANG".into(), "C.UTF-8".into())]).collect()
});

fn is_proxy(name: &str) -> bool {
    ["http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy"]
        .iter()
        .any(|proxy| name.eq_ignore_ascii_case(proxy))
}

pub fn is_for_performance(name: &str) -> bool {
    PERFORMANCE.iter().any(|start| name.starts_with(start)) || OF_RUNTIMES.contains(&name)
}

fn callers_text(is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(move |(name, _)| is_wanted(name))
}

pub fn performance_variables() -> IndexMap<String, String> {
    let of_host = ["LD_LIBRARY_PATH", "LD_PRELOAD", "LOADEDMODULES", "PYTHONPATH", "CLASSPATH"];
    for_the_record(|name| is_for_performance(name) || of_host.contains(&name))
}

/// Those that builds on the host see and are keyed by, less the ones that bear on performance.
pub fn build_variables() -> IndexMap<String, String> {
    let others = performance_variables();
    for_the_record(|name| KEYED.contains(&name) && !others.contains_key(name))
}

/// What `pass_env` gives a job.
pub fn passed_variables(job: &Job) -> BTreeMap<String, String> {
    let names = job.pass_env.iter().filter(|name| !is_set_by(job, name));
    names.map(|name| (name.clone(), recorded_value(name))).collect()
}

/// A caller's variable as a record holds it, empty if it is unset.
pub fn recorded_value(name: &str) -> String {
    secrets::mask_value(name, &std::env::var(name).unwrap_or_default())
}

fn for_the_record(is_wanted: impl Fn(&str) -> bool) -> IndexMap<String, String> {
    let masked =
        |(name, value): (String, String)| (name.clone(), secrets::mask_value(&name, &value));
    BTreeMap::from_iter(callers_text(is_wanted).map(masked)).into_iter().collect()
}

fn set<N: AsRef<OsStr> + for<'a> From<&'a str>, V: for<'a> From<&'a str>>(
    all: &mut Vec<(N, V)>,
    changes: &[(String, Option<String>)],
) {
    all.retain(|(name, _)| changes.iter().all(|(changed, _)| name.as_ref() != changed.as_str()));
    for (name, value) in changes {
        all.extend(value.as_deref().map(|value| (name.as_str().into(), value.into())));
    }
}

fn passed(job: &Job) -> Vec<(String, Option<String>)> {
    job.pass_env.iter().map(|name| (name.clone(), std::env::var(name).ok())).collect()
}

pub fn for_build(job: &Job, quiet: &Quiet) -> Environment {
    let mut all = FOR_BUILDS.clone();
    if !is_set_by(job, "LANG") && !job.pass_env.iter().any(|name| name == "LANG") {
        all.extend(PLAIN_LOCALE_PARTS.map(|name| (name.into(), "C".into())));
    }
    set(&mut all, &passed(job));
    set(&mut all, &job.env);
    naming_lock(all, quiet)
}

/// As [`for_run`], for a process that runs while we hold the quiet lock.
pub fn under_lock(changes: &[(String, Option<String>)], quiet: &Quiet) -> Environment {
    naming_lock(for_run(changes), quiet)
}

fn naming_lock(mut all: Environment, quiet: &Quiet) -> Environment {
    all.push((HELD_BY_PARENT.into(), quiet.path.clone().into()));
    all
}

/// Each build has a folder of its own. These variables keep its path out of ccache's keys, unless
/// the recipe sets them itself.
pub fn for_ccache(job: &Job, folder: &Path) -> Vec<(String, String)> {
    // ccache compares the path with the working folder, which has no links in it.
    let real = folder.canonicalize().ok().filter(|_| job.container.is_none());
    let base = real.as_deref().unwrap_or(folder).display().to_string();
    let mut variables =
        vec![("CCACHE_BASEDIR".to_owned(), base), ("CCACHE_NOHASHDIR".to_owned(), "1".to_owned())];
    variables.retain(|(name, _)| !job.pass_env.contains(name) && !is_set_by(job, name));
    variables
}

/// The store or the record may lie in a checkout. `git apply` in a tree would then take it for a part
/// of that checkout, and skip each file of its patch.
pub fn hide_repositories_above(all: &mut Environment, top: &Path) {
    const CEILING: &str = "GIT_CEILING_DIRECTORIES";
    let earlier = all.extract_if(.., |(name, _)| name == CEILING).last();
    let (_, mut value) = earlier.unwrap_or_default();
    value.push(if value.is_empty() { "" } else { ":" });
    value.push(top);
    all.push((CEILING.into(), value));
}

/// Numbers are printed in the C locale. By default CUDA numbers the GPUs in an order of its own, so that
/// facts and telemetry would be of another GPU than the one that is measured.
fn for_measurements() -> [(String, Option<String>); 2] {
    let order = std::env::var(DEVICE_ORDER).unwrap_or("PCI_BUS_ID".to_owned());
    [("LC_NUMERIC".to_owned(), Some("C".to_owned())), (DEVICE_ORDER.to_owned(), Some(order))]
}

/// The caller's whole environment, with numbers in the C locale.
pub fn for_run(changes: &[(String, Option<String>)]) -> Environment {
    let mut all = Vec::from_iter(std::env::vars_os());
    // LC_ALL would override LC_NUMERIC, so its other categories are set one by one.
    let others = ["LANG", "LC_CTYPE", "LC_COLLATE", "LC_MESSAGES", "LC_TIME"];
    if let Some(overall) = std::env::var("LC_ALL").ok().filter(|locale| !locale.is_empty()) {
        set(&mut all, &others.map(|name| (name.to_owned(), Some(overall.clone()))));
    }
    set(&mut all, &[("LC_ALL".to_owned(), None)]);
    set(&mut all, &for_measurements());
    set(&mut all, changes);
    all
}

/// The image has its own paths, so of the caller's variables only proxies and `pass_env` go in, and
/// for a measurement those that bear on performance.
pub fn in_container(
    own: &[(String, Option<String>)],
    job: Option<&Job>,
    is_measurement: bool,
) -> Vec<(String, String)> {
    let of_host = ["_HOME", "_PATH", "_VERSION", "_DIR", "_ROOT"];
    let is_setting =
        |name: &str| is_for_performance(name) && !of_host.iter().any(|end| name.ends_with(end));
    let mut all: Vec<_> =
        callers_text(|name| is_proxy(name) || is_measurement && is_setting(name)).collect();
    if is_measurement {
        set(&mut all, &for_measurements());
    }
    set(&mut all, own);
    if let Some(job) = job {
        set(&mut all, &passed(job));
        set(&mut all, &job.env);
    }
    all
}

/// Whether a job's `env` sets or unsets a variable.
pub fn is_set_by(job: &Job, name: &str) -> bool {
    job.env.iter().any(|(own, _)| own == name)
}

/// The value that a step on the host sees.
pub fn value(job: &Job, name: &str) -> Option<String> {
    match job.env.iter().find(|(own, _)| own == name) {
        Some((_, value)) => value.clone(),
        None => std::env::var(name).ok(),
    }
}
