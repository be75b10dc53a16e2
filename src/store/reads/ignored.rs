//! The paths that a build can use without its result depending on them.
//! `docs/internals/build-cache.md` lists them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::files::{PYTHON_CACHE, normalize};
use crate::process::tracer::{Access, Use, Version};

/// What only describes the host, its users or its network, or lists its packages.
#[rustfmt::skip]
const OF_HOST: [&str; 39] = [
    "/etc/ld.so.cache", "/etc/hosts", "/etc/hostname", "/etc/host.conf", "/etc/hostid", "/etc/resolv.conf",
    "/etc/nsswitch.conf", "/etc/gai.conf", "/etc/services", "/etc/protocols", "/etc/passwd", "/etc/group",
    "/etc/shadow", "/etc/machine-id", "/etc/mtab", "/etc/fstab", "/etc/localtime", "/etc/timezone",
    "/etc/selinux", "/etc/ssh", "/etc/ssl", "/etc/pki", "/usr/lib/ssl", "/usr/share/ca-certificates",
    "/usr/share/zoneinfo", "/usr/share/locale", "/usr/lib/locale", "/run/nscd", "/run/systemd", "/run/utmp",
    "/run/sudo", "/var/log", "/var/cache/ldconfig", "/var/lib/sss", "/var/lib/dpkg", "/var/lib/apt",
    "/var/lib/rpm", "/var/db/nscd", "/var/lib/extrausers",
];

/// A folder that tools keep for themselves: the variable that names it, its place if that is unset,
/// and the caches and logins in it.
type ToolFolder = (&'static str, &'static str, &'static [&'static str]);

#[rustfmt::skip]
const OF_TOOLS: [ToolFolder; 12] = [
    ("HOME", "", &[".ssh", ".netrc", ".git-credentials", ".nv", ".config/go/telemetry"]),
    ("XDG_CONFIG_HOME", ".config", &["go/telemetry"]),
    ("XDG_CACHE_HOME", ".cache", &["ccache", "sccache", "go-build", "pip", "uv"]),
    ("XDG_RUNTIME_DIR", ".cache", &["ccache-tmp"]),
    ("CCACHE_DIR", ".ccache", &[""]),
    ("SCCACHE_DIR", ".cache/sccache", &[""]),
    ("GOCACHE", ".cache/go-build", &[""]),
    ("GOMODCACHE", "go/pkg/mod", &[""]),
    ("GOPATH", "go", &["pkg/mod", "pkg/sumdb"]),
    ("PIP_CACHE_DIR", ".cache/pip", &[""]),
    ("UV_CACHE_DIR", ".cache/uv", &[""]),
    ("CARGO_HOME", ".cargo", &[
        "registry", "git", ".global-cache", ".global-cache-journal", ".global-cache-wal", ".package-cache",
        ".package-cache-mutate", "credentials", "credentials.toml",
    ]),
];

/// The settings that lie in a cache's own folder.
const IN_CACHES: &str = "ccache.conf";

pub struct Ignored {
    /// With all that is in them.
    trees: foldhash::HashSet<PathBuf>,
    /// Folders that differ from one job or login to the next. It does not matter whether these and the
    /// folders above them exist.
    passing: Vec<PathBuf>,
    /// The PATH's folders come and go too. But a folder above one, such as `/usr/local/cuda`, can be a
    /// toolkit that a build looks for, and a link to one can be switched.
    on_path: Vec<PathBuf>,
    temporary: Vec<PathBuf>,
}

impl Ignored {
    /// `variables` are those of the build.
    pub fn new(variables: &BTreeMap<String, String>, store: &[PathBuf]) -> Ignored {
        let value =
            |name: &str| variables.get(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let mut caches = store.to_vec();
        caches.push(format!("/run/user/{}/ccache-tmp", crate::process::caller().0).into());
        for (variable, in_home, names) in OF_TOOLS {
            let folder = value(variable).or_else(|| Some(value("HOME")?.join(in_home)));
            caches.extend(
                folder.iter().flat_map(|folder| names.iter().map(|name| folder.join(name))),
            );
        }
        let temporary =
            Vec::from_iter(value("TMPDIR").into_iter().chain(["/tmp".into(), "/var/tmp".into()]));
        let on_path = variables.get("PATH").into_iter().flat_map(std::env::split_paths).collect();
        let passing = [&temporary[..], &caches].concat();
        let trees = caches.into_iter().chain(OF_HOST.map(PathBuf::from)).collect();
        let with_real = |paths: Vec<PathBuf>| {
            let real = Vec::from_iter(paths.iter().flat_map(|path| path.canonicalize()));
            paths.into_iter().chain(real).collect()
        };
        Ignored { trees: with_real(trees), passing, on_path, temporary }
    }

    pub fn holds(&self, access: &Access) -> bool {
        let path = &*access.path;
        let is_passing = || self.passing.iter().any(|passing| passing.starts_with(path));
        // Programs try random names there until one is free.
        let is_temporary = || self.temporary.iter().any(|folder| path.parent() == Some(folder));
        match access.found {
            Some(Version::Special) => true,
            _ if self.has_tree_of(&normalize(path)) => true,
            // A link that the build has put outside counts, though it leads into the store.
            _ if self.has_tree_of(&access.real) => access.written.is_none(),
            Some(Version::File { .. }) => false,
            Some(Version::Folder { .. }) if access.usage > Use::LookedAt => {
                self.temporary.iter().any(|it| it == path)
            }
            Some(Version::Folder { .. }) => {
                is_passing() || self.leads_to_path(path) && access.real == access.path
            }
            None => is_passing() || is_temporary() || self.on_path.iter().any(|it| it == path),
        }
    }

    /// Whether `folder` is one of the PATH's, or lies above one.
    pub fn leads_to_path(&self, folder: &Path) -> bool {
        self.on_path.iter().any(|it| it.starts_with(folder))
    }

    pub fn has_tree_of(&self, path: &Path) -> bool {
        path.iter().any(|part| part == PYTHON_CACHE)
            || path.ancestors().any(|above| self.trees.contains(above))
                && !path.ends_with(IN_CACHES)
    }
}
