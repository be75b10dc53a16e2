//! The least of a container registry that a pull needs.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::sandbox::Sandbox;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub struct Registry {
    pub address: String,
    /// Of the manifest of `served:1`.
    pub digest: String,
}

fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().fold("sha256:".to_owned(), |all, byte| format!("{all}{byte:02x}"))
}

impl Registry {
    /// Serves an image whose one layer is the tar file `layer`, until the tests end.
    pub fn serving(sandbox: &Sandbox, layer: &str) -> Registry {
        let layer = std::fs::read(layer).unwrap();
        let config = json!({
            "os": "linux",
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "config": { "Labels": { "made-for": sandbox.root() } },
            "rootfs": { "type": "layers", "diff_ids": [digest(&layer)] },
        });
        let config = config.to_string().into_bytes();
        let entry = |kind: &str, bytes: &[u8]| json!({ "mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest(bytes), "size": bytes.len() });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": entry("config.v1+json", &config),
            "layers": [entry("layer.v1.tar", &layer)],
        });
        let manifest = manifest.to_string().into_bytes();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry = Registry {
            address: listener.local_addr().unwrap().to_string(),
            digest: digest(&manifest),
        };
        let files = [
            ("/v2/".to_owned(), Vec::new()),
            ("/v2/served/manifests/1".to_owned(), manifest.clone()),
            (format!("/v2/served/manifests/{}", digest(&manifest)), manifest),
            (format!("/v2/served/blobs/{}", digest(&config)), config),
            (format!("/v2/served/blobs/{}", digest(&layer)), layer),
        ];
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|client| drop(answer(client, &files)))
        });
        registry
    }
}

fn answer(mut client: TcpStream, files: &[(String, Vec<u8>)]) -> std::io::Result<()> {
    let mut reader = BufReader::new(&client);
    // A client tries TLS first, and takes an answer in HTTP as a sign to do without.
    let is_tls = reader.fill_buf()?.first() == Some(&0x16);
    let lines = reader.lines().take(if is_tls { 0 } else { 100 }).map_while(Result::ok);
    let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let mut words = request.iter().flat_map(|line| line.split(' '));
    let (method, path) = (words.next(), words.next());
    let (status, body) = match files.iter().find(|(name, _)| Some(name.as_str()) == path) {
        Some((_, body)) => ("200 OK", &body[..]),
        None => (
            "404 Not Found",
            &br#"{"errors":[{"code":"MANIFEST_UNKNOWN","message":"manifest unknown"}]}"#[..],
        ),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {MANIFEST}\r\nContent-Length: {}\r\nDocker-Content-Digest: {}\r\nConnection: close\r\n\r\n",
        body.len(),
        digest(body)
    );
    client.write_all(head.as_bytes())?;
    client.write_all(if method == Some("HEAD") { &[] } else { body })
}
