//! A site's `[mirror]` table: where git repositories, downloads and images are really fetched from.
//! Keys, pins and records keep the recipe's own addresses.

use std::collections::BTreeMap;

/// What to put in place of each prefix.
pub type Redirects = BTreeMap<String, String>;

/// The address of a mirror can hold a password.
pub fn learn_secrets(redirects: &Redirects) {
    redirects.values().for_each(|target| crate::secrets::learn("", target));
}

/// The address at the mirror, if there is one. The longest prefix wins.
pub fn redirect_url(redirects: &Redirects, address: &str) -> Option<String> {
    // Of two prefixes of one text, the longer sorts last.
    let mut longest_first = redirects.iter().rev();
    longest_first
        .find_map(|(prefix, target)| Some(format!("{target}{}", address.strip_prefix(prefix)?)))
}

/// The same for an image. One that names no registry is also tried as Docker Hub's.
pub fn redirect_image(redirects: &Redirects, name: &str) -> Option<String> {
    if name.starts_with('/') || name.starts_with("sha256:") {
        return None;
    }
    redirect_url(redirects, name).or_else(|| match name.split_once('/') {
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => None,
        Some(_) => redirect_url(redirects, &format!("docker.io/{name}")),
        None => redirect_url(redirects, &format!("docker.io/library/{name}")),
    })
}

/// The digest of the image `name`, from the one that it has at a mirror.
pub fn own_digest(name: &str, at_mirror: &str) -> String {
    let name = name.split('@').next().unwrap_or_default();
    let repository = match name.rsplit_once(':') {
        Some((repository, tag)) if !tag.contains('/') => repository,
        _ => name,
    };
    format!("{repository}@{}", at_mirror.rsplit('@').next().unwrap_or_default())
}
