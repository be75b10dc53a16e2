//! The `download` step, from files and from a server on the loopback address.

use std::io::{BufRead, BufReader, Cursor, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use tar::EntryType::{self, Directory, Link, Regular, Symlink};

use crate::sandbox::{Ran, Sandbox};

/// A tar file of entries with any names, each with its content or the target of its link.
fn tar_of(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (kind, name, text) in entries {
        let mut header = tar::Header::new_ustar();
        let content = if *kind == Regular { text.as_bytes() } else { &[] };
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(if *kind == Regular { "" } else { text }).unwrap();
        header.set_entry_type(*kind);
        header.set_mode(0o644);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content).unwrap();
    }
    builder.into_inner().unwrap()
}

fn zip_of(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default();
    for (kind, name, text) in entries {
        if *kind == Symlink {
            writer.add_symlink(name, text, options).unwrap();
        } else {
            writer.start_file(name, options).unwrap();
            writer.write_all(text.as_bytes()).unwrap();
        }
    }
    writer.finish().unwrap().into_inner()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Tar files that try to make a file `planted` elsewhere in the sandbox, or to get at `outside/kept`.
pub fn escapes(sandbox: &Sandbox) -> Vec<Vec<u8>> {
    let outside = format!("{}/outside", sandbox.root());
    let (planted, kept) = (format!("{outside}/planted"), format!("{outside}/kept"));
    vec![
        tar_of(&[(Regular, "../planted", "x")]),
        tar_of(&[(Regular, "a/../../planted", "x")]),
        tar_of(&[(Regular, &planted, "x")]),
        tar_of(&[(Symlink, "door", &outside), (Regular, "door/planted", "x")]),
        tar_of(&[(Symlink, "door", &outside), (Directory, "door/planted", "")]),
        tar_of(&[(Symlink, "up", ".."), (Regular, "./up/planted", "x")]),
        tar_of(&[(Link, "same", &kept), (Regular, "same", "x")]),
        tar_of(&[(Symlink, "door", &outside), (Link, "same", "door/kept")]),
        tar_of(&[(Symlink, "door", &kept), (Link, "same", "door")]),
    ]
}

/// Writes a recipe that downloads `url`, which is to be the sandbox's file `name`, and runs `command`
/// in its tree with the output in the sandbox's file `seen`.
fn write_recipe(sandbox: &Sandbox, url: &str, name: &str, command: &str) {
    let sha256 = sandbox.sh(&format!("sha256sum < '{name}' | cut -d' ' -f1"));
    let steps =
        format!("[step.get]\ndownload = '{url}'\nsha256 = '{sha256}'\n[step.look]\nfrom = 'get'");
    sandbox.write("r.toml", format!("{steps}\nrun = '({command}) > $SANDBOX/seen'"));
}

fn download(sandbox: &Sandbox, name: &str, command: &str) -> Ran {
    write_recipe(sandbox, &format!("file://{}/{name}", sandbox.root()), name, command);
    sandbox.pipe("run r.toml")
}

#[test]
fn an_archive_is_unpacked_and_another_file_keeps_its_name() {
    let sandbox = Sandbox::new();
    sandbox.script("top/go", "echo went");
    sandbox.sh("ln -s go top/soft; ln top/go top/hard; chmod 555 top; tar cf a.tar top; tar czf a.tgz top; chmod 755 top");
    for name in ["a.tar", "a.tgz"] {
        download(&sandbox, name, "top/go; top/soft; top/hard; ls -A").exits(0);
        assert_eq!(sandbox.read("seen"), "went\nwent\nwent\ntop\n");
    }
    sandbox.write("a.zip", zip_of(&[(Regular, "top/text", "zipped\n")]));
    download(&sandbox, "a.zip", "cat top/text; ls -A").exits(0);
    assert_eq!(sandbox.read("seen"), "zipped\ntop\n");
    sandbox.write("plain.txt", "text");
    sandbox.write("table.csv.gz", gzip(b"1,2"));
    sandbox.sh("cp a.zip a.whl");
    for name in ["plain.txt", "table.csv.gz", "a.whl"] {
        download(&sandbox, name, "ls -A").exits(0);
        assert_eq!(sandbox.read("seen").trim(), name);
    }
}

#[test]
#[ignore = "needs xz, bzip2 and zstd"]
fn other_compressions_are_unpacked_by_their_programs() {
    let sandbox = Sandbox::new();
    sandbox.write("a.tar", tar_of(&[(Regular, "text", "inside")]));
    sandbox.write("plain", "no archive");
    for program in ["xz", "bzip2", "zstd"] {
        sandbox.sh(&format!("{program} < a.tar > a.{program}; {program} < plain > p.{program}"));
        download(&sandbox, &format!("a.{program}"), "ls -A; cat text").exits(0);
        assert_eq!(sandbox.read("seen"), "text\ninside");
        download(&sandbox, &format!("p.{program}"), "ls -A").exits(0);
        assert_eq!(sandbox.read("seen"), format!("p.{program}\n"));
    }
}

#[test]
fn a_file_with_another_hash_is_refused_and_not_kept() {
    let sandbox = Sandbox::new();
    sandbox.write("data", "first");
    write_recipe(&sandbox, "data", "data", "cat data");
    sandbox.write("data", "other");
    let found = sandbox.sh("sha256sum < data | cut -d' ' -f1");
    sandbox.pipe("run r.toml").exits(1).says(&format!("has the SHA-256 {found}, not the recipe's"));
    assert_eq!(sandbox.sh("ls -A store/*/trees"), "");
    sandbox.write("data", "first");
    sandbox.pipe("run r.toml").exits(0);
    assert_eq!(sandbox.read("seen"), "first");
}

#[test]
fn an_archive_that_is_cut_off_is_refused_even_with_its_own_hash() {
    let sandbox = Sandbox::new();
    let text: String = (0..20_000).map(|number| number.to_string()).collect();
    let entries = [(Regular, "text", text.as_str())];
    for (name, whole) in [
        ("a.tar", tar_of(&entries)),
        ("a.tgz", gzip(&tar_of(&entries))),
        ("a.zip", zip_of(&entries)),
    ] {
        sandbox.write(name, &whole[..whole.len() / 2]);
        download(&sandbox, name, "true").exits(1).says("cannot unpack");
    }
}

#[test]
fn no_entry_of_an_archive_lands_outside_its_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("outside/kept", "kept");
    let outside = format!("{}/outside", sandbox.root());
    let zips = [
        zip_of(&[(Regular, "../planted", "x")]),
        zip_of(&[(Regular, &format!("{outside}/planted"), "x")]),
        zip_of(&[(Symlink, "door", &outside), (Regular, "door/planted", "x")]),
        zip_of(&[(Symlink, "up", ".."), (Regular, "up/planted", "x")]),
    ];
    for archive in escapes(&sandbox).into_iter().chain(zips) {
        sandbox.write("archive", archive);
        download(&sandbox, "archive", "true").exits(1).says("leads outside its folder");
        assert_eq!(sandbox.sh("find . -name planted; cat outside/kept"), "kept");
    }
    let over_link = [(Symlink, "door", &*format!("{outside}/kept")), (Regular, "./door", "new")];
    for archive in [tar_of(&over_link), zip_of(&over_link)] {
        sandbox.write("archive", archive);
        download(&sandbox, "archive", "cat door").exits(0);
        assert_eq!([sandbox.read("seen"), sandbox.read("outside/kept")], ["new", "kept"]);
    }
}

#[test]
fn a_file_url_may_have_escapes() {
    let sandbox = Sandbox::new();
    sandbox.write("my data/a b", "text");
    let url = format!("file://{}/my%20data/a%20b", sandbox.root());
    write_recipe(&sandbox, &url, "my data/a b", "cat \"a b\"");
    sandbox.pipe("run r.toml").exits(0);
    assert_eq!(sandbox.read("seen"), "text");
}

/// Gives each of `answers` to one request in turn. Its address, and the requests' first lines.
fn serve(answers: &'static [&'static str]) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (sender, requests)) = (listener.local_addr().unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        for (answer, stream) in answers.iter().zip(listener.incoming().map(Result::unwrap)) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            sender.send(head[0].split(" HTTP/").next().unwrap().to_owned()).unwrap();
            write!(&stream, "HTTP/1.0 {answer}").unwrap();
        }
    });
    (address.to_string(), requests)
}

fn served(url: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.set_env("no_proxy", "127.0.0.1");
    sandbox.write("data", "text");
    write_recipe(&sandbox, url, "data", "cat data");
    sandbox
}

#[test]
#[ignore = "needs curl"]
fn a_download_follows_redirects_is_tried_again_and_then_needs_no_network() {
    let (address, requests) = serve(&[
        "200 OK\r\nContent-Length: 4\r\n\r\nte",
        "302 Found\r\nLocation: /moved\r\n\r\n",
        "200 OK\r\nContent-Length: 4\r\n\r\ntext",
    ]);
    let sandbox = served(&format!("http://{address}/data?v=1"));
    sandbox.pipe("run r.toml --offline").exits(1).says("--offline forbids fetching it");
    assert_eq!(requests.try_iter().count(), 0);
    sandbox.pipe("run r.toml").exits(0);
    assert_eq!(Vec::from_iter(requests), ["GET /data?v=1", "GET /data?v=1", "GET /moved"]);
    sandbox.pipe("run r.toml --offline").exits(0);
    sandbox.pipe("bundle r.toml -o b").exits(0);
    let other = super::elsewhere(sandbox);
    other.pipe("run b").exits(0);
    assert_eq!(other.read("seen"), "text");
}

#[test]
#[ignore = "needs curl"]
fn a_missing_file_is_asked_for_once_and_its_login_is_not_shown() {
    let (address, requests) = serve(&["404 Not Found\r\n\r\n", "200 OK\r\n\r\ntext"]);
    let sandbox = served(&format!("http://me:hunter2-pass@{address}/data"));
    sandbox.pipe("run r.toml").exits(1).says("cannot download").says("404").never_says("hunter2");
    assert_eq!(requests.try_iter().count(), 1);
    sandbox.assert_nowhere("hunter2", "results");
}

#[test]
fn a_cut_off_archive_is_not_taken_for_a_plain_file() {
    let sandbox = Sandbox::new();
    sandbox.write("a.tar.gz", &gzip(&tar_of(&[(Regular, "a", "x")]))[..20]);
    download(&sandbox, "a.tar.gz", "ls").exits(1).says("is named like a tar archive");
}
